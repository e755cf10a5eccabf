// Keeps a page current, by fetching it again and swapping in the results.

const INTERVAL_MS = 3000;

export function keepCurrent(afterSwap) {
  const main = document.querySelector("main");
  let shown = main.querySelector("#results")?.innerHTML;

  async function refresh() {
    const response = await fetch(location.href);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("main");
    const [results, old] = [fresh, main].map((each) => each.querySelector("#results"));
    if (results && !old) location.reload();
    if (!results || !old || results.innerHTML === shown || isInUse(old)) return;
    shown = results.innerHTML;
    swap(old, results);
    document.title = page.title;
    main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
    await afterSwap();
  }

  async function tick() {
    const started = performance.now();
    const status = document.getElementById("connection");
    try {
      if (!document.hidden) await refresh();
      status.textContent = "";
    } catch {
      status.textContent = "Not updating: the dashboard does not answer.";
    }
    // A large database is asked less often, so that watching it never keeps the server busy.
    if (main.hasAttribute("data-live")) setTimeout(tick, Math.max(INTERVAL_MS, 10 * (performance.now() - started)));
  }

  if (main.hasAttribute("data-live")) setTimeout(tick, INTERVAL_MS);
}

function isInUse(results) {
  const selection = getSelection();
  return !selection.isCollapsed && results.contains(selection.anchorNode);
}

// Keeps what the user has done to the page: open sections, sideways scrolling, a zoomed chart, and focus.
function swap(old, fresh) {
  const pairs = (selector) => {
    const after = fresh.querySelectorAll(selector);
    return [...old.querySelectorAll(selector)].map((each, index) => [each, each.id ? fresh.querySelector(`#${each.id}`) : after[index]]);
  };
  const name = (control) => control.getAttribute("href") ?? control.firstChild?.textContent;
  const active = old.contains(document.activeElement) && name(document.activeElement);
  const focused = [...fresh.querySelectorAll("a, button, summary")].find((control) => name(control) === active);
  const scrolled = pairs(".scroll").map(([before, after]) => [after, before.scrollLeft, before.scrollTop]);
  for (const [before, after] of pairs("details")) if (after) after.open = before.open;
  for (const [before, after] of pairs(".chart")) {
    if (!after) continue;
    before.querySelector("script").textContent = after.querySelector("script").textContent;
    after.replaceWith(before);
  }
  old.replaceWith(fresh);
  for (const [element, left, top] of scrolled) element?.scrollTo(left, top);
  focused?.focus({ preventScroll: true });
}

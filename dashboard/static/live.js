// Keeps a page current, by fetching it again and changing only what differs. An element that stays is never
// replaced, so it keeps its focus, selection, scrolling and zoom, and whatever was typed into it.

const INTERVAL_MS = 3000;
const PATIENCE_MS = 20_000;
// Not the search form: the refresh names a range, which would then confine every search.
const REGIONS = [".top nav", "main", "footer"];

export function keepCurrent(afterChange) {
  const main = document.querySelector("main");
  const status = document.getElementById("connection");
  let updated = new Date();

  async function refresh() {
    // The address names the range that is shown, which the page's own may have left to the server.
    const response = await fetch(main.dataset.live || location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error(`answers HTTP ${response.status}`, { cause: response });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    keepingFocus(() => REGIONS.forEach((region) => patch(document.querySelector(region), page.querySelector(region))));
    document.title = page.title;
    await afterChange();
    updated = new Date();
  }

  async function tick() {
    const started = performance.now();
    let pause = INTERVAL_MS;
    try {
      if (!document.hidden) {
        await refresh();
        status.textContent = "";
      }
      // A large database is asked less often, so that watching it never keeps the server busy.
      pause = Math.min(Math.max(INTERVAL_MS, 10 * (performance.now() - started)), 60_000);
    } catch (error) {
      const why = error.cause instanceof Response ? error.message : "does not answer";
      const text = `Not updated since ${updated.toISOString().slice(11, 19)} UTC: the dashboard ${why}. Still trying.`;
      if (status.textContent !== text) status.textContent = text;
    }
    if ("live" in main.dataset) setTimeout(tick, pause);
  }

  if ("live" in main.dataset) setTimeout(tick, INTERVAL_MS);
}

// If the focused element is gone, the keyboard goes on from what held it, and not from the top of the page.
function keepingFocus(change) {
  const chain = [];
  for (let each = document.activeElement; each && each !== document.body; each = each.parentElement) chain.push(each);
  change();
  const kept = chain.find((each) => each.isConnected);
  if (!kept || kept === document.activeElement) return;
  if (kept !== chain[0]) kept.tabIndex = -1;
  kept.focus({ preventScroll: true });
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
  } else if (old.matches(".chart")) {
    patch(old.querySelector("script"), fresh.querySelector("script"));
  } else {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "tabindex" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function patchChildren(old, fresh) {
  const unused = Map.groupBy(old.childNodes, identity);
  const pairs = [...fresh.childNodes].map((child) => [unused.get(identity(child))?.shift(), child]);
  for (const gone of [...unused.values()].flat()) gone.remove();
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) patch(kept, child);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

// What makes a node the same one after a refresh.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  let name = node.id || node.dataset.figure || node.classList[0];
  if (node.matches("tr, li")) name = node.firstElementChild?.textContent;
  if (node.matches("input")) name = node.getAttribute("name");
  if (node.matches("option")) name = node.value;
  return `${node.nodeName} ${name}`;
}

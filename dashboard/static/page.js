// What every page does. The pages are whole without it, but for the charts and playback.

import { drawCharts } from "./charts.js";
import { keepCurrent } from "./live.js";
import { setUpPlayer } from "./player.js";

function switchTheme() {
  const root = document.documentElement;
  const isDark = (root.dataset.theme || (systemIsDark.matches ? "dark" : "light")) === "dark";
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("wiretape-theme", root.dataset.theme);
  drawCharts();
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  // Plain HTTP off loopback has no clipboard. The command is then left selected.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(code.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function followRow(target) {
  if (target.closest("a, summary") || getSelection().toString()) return;
  target.closest("tr")?.querySelector(".row-link")?.click();
}

function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  const section = target?.closest("details");
  if (!section) return;
  section.open = true;
  target.scrollIntoView({ block: target === section ? "start" : "center" });
}

function setUpFilters() {
  // Arrow keys change a closed menu at each step, so only a choice made by pointer applies at once.
  let byPointer = false;
  addEventListener("pointerdown", () => (byPointer = true));
  addEventListener("keydown", () => (byPointer = false));
  addEventListener("change", ({ target }) => byPointer && target.matches(".filters:not(.compare) select") && target.form.requestSubmit());
  document.addEventListener("formdata", ({ formData, target }) => target.matches(".compare") || addUnapplied(formData), true);
  // Back brings a page as it was left: with the newer choice in a menu, over the older results.
  addEventListener("pageshow", ({ persisted }) => persisted && [...document.forms].forEach((form) => form.reset()));
}

// What was typed or chosen in one form goes with the other too, and an empty field goes with neither.
function addUnapplied(formData) {
  for (const field of document.querySelectorAll(".filters:not(.compare) label > [name], [role=search] [type=search]")) {
    const applied = field.defaultValue ?? field.querySelector("[selected]")?.value ?? "";
    const values = new Set(formData.getAll(field.name));
    if (field.value !== applied) values.add(field.value).delete(applied);
    values.delete("");
    formData.delete(field.name);
    for (const value of values) formData.append(field.name, value);
  }
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
systemIsDark.addEventListener("change", drawCharts);
addEventListener("hashchange", revealTarget);
document.addEventListener("click", ({ target }) => {
  if (target.matches(".theme")) switchTheme();
  else if (target.matches("[data-copy]")) copy(target);
  else followRow(target);
});
setUpFilters();
revealTarget();
setUpPlayer();
drawCharts();
keepCurrent(() => {
  setUpPlayer();
  return drawCharts();
});

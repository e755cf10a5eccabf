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

function setUpFilters(form) {
  // Arrow keys change a closed menu at each step, so only a choice made by pointer applies at once.
  let byPointer = false;
  form.addEventListener("pointerdown", () => (byPointer = true));
  form.addEventListener("keydown", () => (byPointer = false));
  form.addEventListener("change", ({ target }) => byPointer && target.matches("select") && form.requestSubmit());
  form.addEventListener("formdata", ({ formData }) => {
    for (const field of form.querySelectorAll("label > *")) if (!field.value) formData.delete(field.name);
  });
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
systemIsDark.addEventListener("change", drawCharts);
addEventListener("hashchange", revealTarget);
document.addEventListener("click", ({ target }) => {
  if (target.matches(".theme")) switchTheme();
  else if (target.matches("[data-copy]")) copy(target);
  else followRow(target);
});
document.querySelectorAll(".filters").forEach(setUpFilters);
revealTarget();
setUpPlayer();
drawCharts();
keepCurrent(() => {
  setUpPlayer();
  return drawCharts();
});

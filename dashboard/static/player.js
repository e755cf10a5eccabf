// Plays an answer back as the app received it.

import { formatMs, specOf } from "./plotting.js";
import { toPoint } from "./timeline.js";

export function setUpPlayer() {
  const player = document.querySelector(".player");
  if (!player) return;
  const [button, slider, clock, speed] = player.children;
  const show = answerShower(specOf(document.querySelector("#timeline .chart")).points.map(toPoint));
  const end = Number(slider.max);
  let position = end;
  let frame = null;

  function seek(ms) {
    position = Math.min(ms, end);
    slider.value = position;
    clock.value = formatMs(position);
    show(position, position === end);
  }

  function pause() {
    cancelAnimationFrame(frame);
    frame = null;
    button.textContent = "Play";
  }

  function advance(last) {
    frame = requestAnimationFrame(() => {
      const now = performance.now();
      seek(position + (now - last) * speed.value);
      if (position === end) pause();
      else advance(now);
    });
  }

  button.addEventListener("click", () => {
    if (frame !== null) return pause();
    if (position === end) seek(0);
    button.textContent = "Pause";
    advance(performance.now());
  });
  slider.addEventListener("input", () => seek(Number(slider.value)));
}

// Returns a function that shows as much of the answer as had arrived at a moment.
function answerShower(points) {
  const answer = document.querySelector(".answer");
  // The server counts code points, which a string's own indexes do not.
  const parts = [...answer.querySelectorAll("[data-part]")].map((element) => [element, Array.from(element.textContent)]);
  return (ms, hasEnded) => {
    // It keeps the height of the whole answer, or all that is below it would move.
    answer.style.minHeight ||= `${answer.getBoundingClientRect().height}px`;
    const left = { text: 0, reasoning: 0, tools: 0, ...points.findLast((point) => point.ms <= ms) };
    for (const [element, characters] of parts) {
      const kind = element.dataset.part;
      const length = hasEnded ? characters.length : Math.min(left[kind], characters.length);
      left[kind] -= length;
      if (element.dataset.length !== String(length)) element.textContent = characters.slice(0, length).join("");
      element.dataset.length = length;
    }
    for (const element of answer.querySelectorAll("[data-at-end]")) element.hidden = !hasEnded;
    for (const element of answer.querySelectorAll("[data-until-end]")) element.hidden = hasEnded;
    for (const element of answer.querySelectorAll("[data-from]")) element.hidden = !hasEnded && ms < element.dataset.from;
    if (hasEnded) answer.style.minHeight = "";
  };
}

// Draws each .chart from the JSON inside it, and takes a click on it to the calls behind that point.

import { baseLayout, colour, escapeLabel, specOf } from "./plotting.js";
import { timeline } from "./timeline.js";

const PATTERNS = { notice: "/", defective: "+", incomplete: "x", stalled: "-", stream_error: "\\", http_error: ".", unreachable: "|" };
const DASHES = { p95: "dash", p99: "dot" };
const OPTIONS = { displayModeBar: false, responsive: true, showTips: false };

const looks = new WeakMap();
let library;

// It is several megabytes, so a page without charts does not load it.
function loadPlotly() {
  library ??= new Promise((onload, onerror) => {
    const src = new URL("plotly.min.js", import.meta.url);
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  }).catch((error) => {
    library = undefined;
    throw error;
  });
  return library;
}

export async function drawCharts() {
  for (const swatch of document.querySelectorAll(".swatch")) swatch.dataset.pattern = PATTERNS[swatch.dataset.colour] ?? "";
  for (const chart of document.querySelectorAll(".chart")) {
    await loadPlotly();
    const spec = specOf(chart);
    // Drawing it again would take away the label under the pointer.
    const look = JSON.stringify([spec, colour("ink")]);
    if (looks.get(chart) === look) continue;
    looks.set(chart, look);
    const { traces, layout } = spec.kind === "timeline" ? timeline(spec) : columns(spec);
    await Plotly.react(chart, traces, layout, OPTIONS);
    if (!("drawn" in chart.dataset)) listen(chart);
    chart.dataset.drawn = "";
  }
}

function listen(chart) {
  const showCursor = (cursor) => (chart.querySelector(".nsewdrag").style.cursor = cursor);
  chart.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  chart.on("plotly_hover", () => showCursor("pointer"));
  chart.on("plotly_unhover", () => showCursor(""));
}

function columns(spec) {
  const layout = { ...baseLayout(), barmode: "stack", bargap: 0.25, dragmode: false };
  const isTimed = spec.step !== null;
  const x = spec.columns.map((column) => (isTimed ? Date.parse(`${column.x}Z`) : column.x));
  const at = (ms) => new Date(ms).toISOString().slice(0, -1);
  const stepMs = spec.step * 1000;
  const traces = spec.series.map((series) => ({
    // A period's mark is in its middle, so that it lies between the ticks of its start and its end.
    x: isTimed ? x.map((start) => at(start + stepMs / 2)) : x,
    y: series.values,
    customdata: series.links,
    hovertext: spec.columns.map(
      (column, index) => `<b>${escapeLabel(series.texts[index])}</b> ${escapeLabel(series.name)}<br>${column.label}`,
    ),
    hoverinfo: "text",
    ...(spec.kind === "lines" ? line(series) : bars(series, isTimed ? stepMs * 0.78 : undefined)),
  }));
  Object.assign(layout.xaxis, { fixedrange: true, type: isTimed ? "date" : "category" });
  if (isTimed) Object.assign(layout.xaxis, { range: [at(x[0]), at(x.at(-1) + stepMs)], ...timeTicks(spec.step) });
  Object.assign(layout.yaxis, valueTicks(spec));
  return { traces, layout };
}

function bars(series, width) {
  const fill = colour(series.colour);
  const shape = PATTERNS[series.colour];
  const pattern = shape && { shape, bgcolor: fill, fgcolor: colour("card"), fgopacity: 0.6, size: 5, solidity: 0.2 };
  return { type: "bar", width, marker: { color: fill, line: { width: 0 }, pattern } };
}

function line(series) {
  const color = colour(series.colour);
  return { mode: "lines+markers", line: { color, width: 1.6, dash: DASHES[series.colour] }, marker: { color, size: 4 } };
}

function timeTicks(step) {
  const withinADay = { dtickrange: [null, 86_399_999], value: step < 60 ? "%H:%M:%S" : "%H:%M\n%b %-d" };
  return { tickangle: 0, tickformatstops: [withinADay, { dtickrange: [86_400_000, null], value: "%b %-d" }] };
}

function valueTicks({ unit, series }) {
  if (unit === "dollars") return { tickprefix: "$", tickformat: ",~r" };
  // One stall would flatten every other line on a linear scale.
  if (unit === "ms") {
    const tickvals = [1, 3, 10, 30, 100, 300, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5];
    const values = series.flatMap((each) => each.values).filter(Boolean);
    const range = [Math.log10(Math.min(...values)) - 0.3, Math.log10(Math.max(...values)) + 0.3];
    return { type: "log", range, tickvals, ticktext: tickvals.map((ms) => (ms < 1000 ? `${ms} ms` : `${ms / 1000} s`)) };
  }
  const tallest = Math.max(...series[0].values.map((_, index) => series.reduce((sum, each) => sum + each.values[index], 0)));
  return tallest < 6 ? { dtick: 1 } : { tickformat: "~s" };
}

// The bytes of one response over time: a stall is a shaded flat stretch, and the ending a line across.

import { baseLayout, colour, formatMs } from "./plotting.js";

const KINDS = {
  text: ["accent", "circle"],
  reasoning: ["output", "diamond"],
  "tool call": ["series-4", "square"],
  other: ["faint", "circle-open"],
  notice: ["notice", "x"],
};

export const toPoint = ([seq, ms, gap, bytes, kind, text, reasoning, tools]) => ({ seq, ms, gap, bytes, kind, text, reasoning, tools });

export function timeline(spec) {
  const points = spec.points.map(toPoint);
  for (const point of points) {
    if (point.kind === "text" && spec.notice_from >= 0 && point.text > spec.notice_from) point.kind = "notice";
  }
  const total = points.at(-1)?.bytes ?? 0;
  const steps = {
    x: [0, ...points.map((point) => point.ms / 1000), spec.end_ms / 1000],
    y: [0, ...points.map((point) => point.bytes), total],
    mode: "lines",
    line: { shape: "hv", width: 1.2, color: colour("faint") },
    hoverinfo: "skip",
    showlegend: false,
  };
  const marks = Object.keys(KINDS).map((kind) => markers(kind, points.filter((point) => point.kind === kind)));
  const layout = { ...baseLayout(), showlegend: true, shapes: [], annotations: [] };
  layout.margin.t = 22;
  layout.legend = { orientation: "h", x: 0, y: -0.14, yanchor: "top", itemclick: false, itemdoubleclick: false };
  Object.assign(layout.xaxis, { ticksuffix: " s", tickformat: "~r", range: [0, (spec.end_ms || 1) * 0.00102] });
  Object.assign(layout.yaxis, { ticksuffix: "B", tickformat: "~s", range: [-0.03 * total, total * 1.2 || 1], showticklabels: total > 0 });
  annotate(layout, spec);
  return { traces: [steps, ...marks], layout };
}

function markers(kind, points) {
  const [name, symbol] = KINDS[kind];
  const listed = (seq) => document.getElementById(`chunk-${seq}`);
  return {
    name: kind,
    x: points.map((point) => point.ms / 1000),
    y: points.map((point) => point.bytes),
    customdata: points.map(({ seq }) => `${listed(seq) ? "" : `?from=${seq}`}#chunk-${seq}`),
    hovertext: points.map((point) => `<b>Chunk ${point.seq}</b>: ${kind}<br>at ${formatMs(point.ms)}, after ${formatMs(point.gap)}`),
    hoverinfo: "text",
    mode: "markers",
    marker: { color: colour(name), symbol, size: kind === "notice" ? 10 : 5.5 },
  };
}

function annotate({ shapes, annotations }, spec) {
  const label = (ms, text, options) => annotations.push({ x: ms / 1000, yref: "paper", y: 1, text, showarrow: false, ...options });
  const across = (from, to, options) => shapes.push({ x0: from / 1000, x1: to / 1000, yref: "paper", y0: 0, y1: 1, ...options });
  if (spec.gap) {
    const [gapStart, gap] = spec.gap;
    across(gapStart, gapStart + gap, { type: "rect", layer: "below", fillcolor: colour("stalled"), opacity: 0.16, line: { width: 0 } });
    label(gapStart + gap / 2, `${formatMs(gap)} without output`, { y: 0.12, font: { color: colour("ink") } });
  }
  if (spec.first_token_ms !== null) {
    const isLate = spec.first_token_ms > spec.end_ms / 2;
    across(spec.first_token_ms, spec.first_token_ms, { type: "line", line: { color: colour("faint"), width: 1, dash: "dot" } });
    label(spec.first_token_ms, `first token, ${formatMs(spec.first_token_ms)}`, { xanchor: isLate ? "right" : "left", yanchor: "top" });
  }
  across(spec.end_ms, spec.end_ms, { type: "line", line: { color: colour(spec.outcome), width: 2.5 } });
  label(spec.end_ms, `<b>${spec.ending}, ${formatMs(spec.end_ms)}</b>`, { xanchor: "right", yanchor: "bottom", font: { color: colour("ink") } });
}

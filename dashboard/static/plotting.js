// What both kinds of chart share.

// plotly reads tags in any label, and labels hold recorded text. "%{" would start one of its templates.
export const escapeLabel = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

export const formatMs = (ms) => (ms < 1000 ? `${ms.toFixed(0)} ms` : `${(ms / 1000).toFixed(1)} s`);

export const specOf = (chart) => JSON.parse(chart.querySelector("script").textContent);

// The style sheet's colour of this name, in the current theme.
export function colour(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
}

export function baseLayout() {
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("faint") };
  const axis = { automargin: true, zeroline: false, gridcolor: colour("line"), linecolor: colour("line") };
  return {
    font,
    margin: { l: 8, r: 8, t: 8, b: 8, pad: 4 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("faint"), font: { ...font, size: 12, color: colour("ink") } },
    uirevision: "kept",
    xaxis: { ...axis, showgrid: false },
    yaxis: { ...axis, fixedrange: true, rangemode: "tozero", nticks: 6 },
  };
}

// Plotly, in the page's style.

import { h } from "./dom.js";
import { shortened } from "./format.js";

// Okabe and Ito's palette, which colour-blind readers can tell apart, and two darker tones.
const PALETTE = [
  "#0072b2",
  "#e69f00",
  "#009e73",
  "#d55e00",
  "#cc79a7",
  "#56b4e9",
  "#6a3d9a",
  "#555555",
];
export const ALARM = "#c0182b";
export const colour = (at) => PALETTE[at % PALETTE.length];

/** Plotly reads a subset of HTML in every label, so users' text must pass through this. */
export const label = (text) => text.replace(/[&<>%$]/g, (mark) => `&#${mark.charCodeAt(0)};`);

/** Return short labels for names, which differ if the names do. */
export const labels = (names, longest = 24) => shortened(names, longest).map(label);

/** An axis whose positions 0, 1, 2, ... stand for these names. */
export const namedAxis = (names) => ({
  tickvals: names.map((_, at) => at),
  ticktext: labels(names),
  showgrid: false,
});

const AXIS = { gridcolor: "#edf0f4", linecolor: "#b9c2ce", zeroline: false, automargin: true };
const axis = ({ title = "", ...rest } = {}) => ({
  ...AXIS,
  ...(title && { title: { text: labels([title], 60)[0], standoff: 10 } }),
  ...rest,
});

/** Return a chart that draws itself once it is on the page. Its `height` is in lines of text. */
export function chart(description, traces, { x, y, height = 19, ...layout } = {}) {
  const element = h("div.chart", {
    style: { height: `${height}rem` },
    role: "img",
    "aria-label": description,
  });
  const whole = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#3a4554" },
    margin: { t: 8, r: 12, b: 8, l: 8 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    colorway: PALETTE,
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: axis(x),
    yaxis: axis(y),
    ...layout,
  };
  const observer = new ResizeObserver(([{ contentRect }]) => {
    const { width, height } = contentRect;
    if (width) {
      Plotly.react(element, traces, { ...whole, width, height }, { displayModeBar: false });
    } else if (element.layout && !element.isConnected) {
      observer.disconnect();
      Plotly.purge(element);
    }
  });
  observer.observe(element);
  return element;
}

/** Return horizontal bars, one for each name. `bars` are further settings of their trace. */
export function barChart(description, names, values, x, bars = {}) {
  const trace = {
    type: "bar",
    orientation: "h",
    x: values,
    marker: { color: colour(0) },
    hovertext: names.map(label),
    hovertemplate: "%{hovertext}: %{x}<extra></extra>",
    ...bars,
  };
  const y = { ...namedAxis(names), autorange: "reversed", ticklabelstandoff: 6 };
  return chart(description, [trace], { x, y, height: 4 + 1.7 * Math.max(2, names.length) });
}

/** Return a square of cells, one for every two names. `cells` are settings of their trace. */
export function matrixChart(description, names, cells) {
  const isCrowded = names.length > (innerWidth < 600 ? 6 : 20);
  const trace = {
    type: "heatmap",
    textfont: { color: "#1c2430" },
    showscale: false, // Plotly's colour bar sets a style attribute, which the page's policy refuses.
    hovertext: names.map((row) => names.map((column) => `${label(row)} and ${label(column)}`)),
    hovertemplate: "%{hovertext}: %{z:.3f}<extra></extra>",
    xgap: 2,
    ygap: 2,
    ...cells,
    texttemplate: isCrowded ? "" : cells.texttemplate,
  };
  const x = { ...namedAxis(names), ticklabeloverflow: "allow" };
  const longest = Math.max(...x.ticktext.map((text) => text.length));
  if (longest > 16) x.tickangle = -35;
  const height = Math.min(34, 3 + longest / 4 + 2.2 * names.length);
  return chart(description, [trace], {
    x,
    y: { ...namedAxis(names), autorange: "reversed" },
    height,
  });
}

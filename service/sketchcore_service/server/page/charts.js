// Plotly, in the page's style.

import { h } from "./dom.js";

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
export const colour = (at) => PALETTE[at % PALETTE.length];

/** Plotly reads a subset of HTML in every label, so users' text must pass through this. */
export function label(text, longest = 40) {
  const letters = [...text];
  const short = letters.length > longest ? `${letters.slice(0, longest - 1).join("")}…` : text;
  return short.replace(/[&<>%$]/g, (mark) => `&#${mark.charCodeAt(0)};`);
}

/** An axis whose positions 0, 1, 2, ... stand for these names. */
export const namedAxis = (names) => ({
  tickvals: names.map((_, at) => at),
  ticktext: names.map((name) => label(name, 22)),
  showgrid: false,
});

const AXIS = { gridcolor: "#edf0f4", linecolor: "#b9c2ce", zeroline: false, automargin: true };
const axis = ({ title = "", ...rest } = {}) => ({
  ...AXIS,
  title: { text: label(title), standoff: 10 },
  ...rest,
});

/** Return a chart that draws itself once it is on the page, and follows its width. */
export function chart(description, traces, { x, y, tall, ...layout } = {}) {
  const element = h(tall ? "div.chart.tall" : "div.chart", {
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
  const observer = new ResizeObserver(
    ([
      {
        contentRect: { width, height },
      },
    ]) => {
      if (!element.isConnected) {
        observer.disconnect();
        Plotly.purge(element);
      } else if (width) {
        Plotly.react(element, traces, { ...whole, width, height }, { displayModeBar: false });
      }
    },
  );
  // By the next task the caller has put the element in place.
  setTimeout(() => observer.observe(element));
  return element;
}

// An answer over time: a line for each group, in a band that is its interval.

import { chart, colour, label, labels } from "./charts.js";

export const MOST_LINES = 8;

/** Split points at those with no value, so that no line or band crosses one. */
function runs(points) {
  const all = [[]];
  for (const point of points) point.value === null ? all.push([]) : all.at(-1).push(point);
  return all.filter((run) => run.length);
}

const placeOf = ({ x }) => (typeof x === "number" ? x : Date.parse(x));

/** Put points in order, with one of no value wherever a period or more has no group. */
function withGaps(points, step) {
  const sorted = points.toSorted((a, b) => placeOf(a) - placeOf(b));
  const gap = (x) => ({ x, value: null, low: null, high: null, text: "" });
  return sorted.flatMap((one, at) =>
    at && placeOf(one) - placeOf(sorted[at - 1]) > 1.5 * step ? [gap(one.x), one] : [one],
  );
}

function usualStep(points) {
  const places = [...new Set(points.map(placeOf))].sort((a, b) => a - b);
  const steps = places.slice(1).map((place, at) => place - places[at]);
  return steps.sort((a, b) => a - b)[steps.length >> 1];
}

/** Each point has its `x`, its `line`'s name, its `value`, `low` and `high`, and any `doubt`. */
export function seriesChart(name, across, points) {
  const lines = Map.groupBy(points, (point) => point.line);
  const known = points.flatMap((one) => [one.value, one.low, one.high]).filter((y) => y !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const margin = 0.05 * (most - least) || 1;
  const [names, step] = [labels([...lines.keys()]), usualStep(points)];
  const traces = [...lines.values()].flatMap((given, at) => {
    const own = withGaps(given, step);
    const common = { legendgroup: String(at), type: "scatter" };
    // An end with no limit goes off the chart.
    const band = (run) => ({
      ...common,
      x: [...run, ...run.toReversed()].map(({ x }) => x),
      y: [
        ...run.map(({ high }) => high ?? most + margin),
        ...run.map(({ low }) => low ?? least - margin).reverse(),
      ],
      mode: "lines",
      fill: "toself",
      fillcolor: `${colour(at)}30`,
      line: { width: run.length > 1 ? 0 : 6, color: `${colour(at)}30` },
      hoverinfo: "skip",
      showlegend: false,
    });
    const line = {
      ...common,
      name: names[at],
      x: own.map(({ x }) => x),
      y: own.map(({ value }) => value),
      mode: "lines+markers",
      line: { color: colour(at), width: 1.5 },
      marker: {
        size: own.map(({ doubt }) => (doubt ? 9 : own.length > 100 ? 3 : 5)),
        symbol: own.map(({ doubt }) => (doubt ? "circle-open" : "circle")),
        line: { width: 0 },
        opacity: 1,
      },
      hovertext: own.map(({ text }) => label(text)),
      hovertemplate: "%{hovertext}<extra></extra>",
    };
    const isExact = own.every(({ low, high }) => low === high);
    return [...(isExact ? [] : runs(own).map(band)), line];
  });
  return chart(`${name} over ${across}`, traces, {
    showlegend: lines.size > 1,
    x: { title: across },
    y: { title: name, range: [least - margin, most + margin] },
  });
}

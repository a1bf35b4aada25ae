// Drawing what the picture route gives: a density, and a model's marks on it.

import { chart, labels, namedAxis } from "./charts.js";

// Warm and dark colours, which stand out from the blue of the density.
const COLOURS = [
  "#d55e00",
  "#007a58",
  "#a23b80",
  "#3d3d3d",
  "#b07800",
  "#6a3d9a",
  "#c0182b",
  "#5b7f00",
];
const SHADES = [
  [0, "#ffffff"],
  [0.15, "#e3edf8"],
  [0.5, "#8fb4dc"],
  [1, "#123f73"],
];
const CHANGES = [
  [0, "#123f73"],
  [0.25, "#8fb4dc"],
  [0.5, "#ffffff"],
  [0.75, "#f2b46b"],
  [1, "#a84300"],
];
const MANY_CENTRES = 40;

function axisOf({ name, edges, log, levels }) {
  const range = [edges[0], edges.at(-1)].map((end) => (log ? Math.log10(end) : end));
  const scale = log
    ? { type: "log", tickformat: ",~r", dtick: range[1] - range[0] < 3 ? "D2" : undefined }
    : { type: "linear" };
  return {
    title: name,
    ...scale,
    range,
    showgrid: false,
    showline: true,
    ticks: "outside",
    ...(levels && namedAxis(levels)),
  };
}

function traceOf({ shape, label, x, y }, name, color, crowded) {
  const trace = { type: "scatter", x, y, name, legendgroup: label };
  if (shape === "line") return { ...trace, mode: "lines", line: { color, width: 2 } };
  if (shape === "points")
    return { ...trace, mode: "markers", marker: { color, size: 5, opacity: 0.8 } };
  const marker = { color, size: crowded ? 8 : 21, line: { color: "white", width: 1.5 } };
  return {
    ...trace,
    mode: crowded ? "markers" : "markers+text",
    marker,
    text: [trace.name],
    textfont: { color: "white", size: 11, weight: 700 },
  };
}

function heatMap({ x, y, shares, peak, is_change }) {
  // The square root keeps thin parts visible beside the peak.
  const shading = is_change
    ? { z: shares, zmin: -peak, zmax: peak, colorscale: CHANGES }
    : {
        z: shares.map((row) => row.map(Math.sqrt)),
        zmin: 0,
        zmax: Math.sqrt(peak),
        colorscale: SHADES,
      };
  const hovertemplate = `about %{customdata:${is_change ? "+" : ""}.3%} of rows<extra></extra>`;
  // With neither smoothing nor a gap, Plotly sets a style attribute, which the page's policy refuses.
  const cells = x.whole || y.whole ? { xgap: 0.001 } : { zsmooth: "best" };
  return {
    type: "heatmap",
    x: x.edges,
    y: y.edges,
    customdata: shares,
    showscale: false,
    hovertemplate,
    ...shading,
    ...cells,
  };
}

export function densityChart(picture) {
  const { x, y, marks, caption } = picture;
  const names = [...new Set(marks.map((mark) => mark.label))];
  const legend = labels(names, 40);
  const styleOf = (at) => [legend[at], COLOURS[at % COLOURS.length]];
  const centres = marks.filter((mark) => mark.shape === "centre").length;
  // Later traces lie on top, so the largest clusters come last.
  const order = centres ? [...marks.slice(0, -centres), ...marks.slice(-centres).reverse()] : marks;
  const traces = order.map((mark, at) => ({
    ...traceOf(mark, ...styleOf(names.indexOf(mark.label)), centres > MANY_CENTRES),
    showlegend: order.findIndex((other) => other.label === mark.label) === at,
  }));
  const layout = {
    x: axisOf(x),
    y: axisOf(y),
    height: innerWidth < 600 ? 22 : 27,
    showlegend: !centres,
  };
  return chart(`${y.name} against ${x.name}. ${caption}`, [heatMap(picture), ...traces], layout);
}

// The effect size between every two sites, and of each against the rest.

import { chart, label, namedAxis } from "./charts.js";
import { h, muted, numeral, stack, table, warnings } from "./dom.js";
import { chance } from "./format.js";

const MOST_NUMBERED = 10;

export function matrixView({ names, effect_sizes, against_rest, warnings: messages }) {
  const cells = {
    type: "heatmap",
    z: effect_sizes,
    zmin: 0,
    colorscale: [
      [0, "#ffffff"],
      [1, "#7aa7d8"],
    ],
    textfont: { color: "#1c2430" },
    showscale: names.length > MOST_NUMBERED,
    texttemplate: names.length > MOST_NUMBERED ? "" : "%{z:.3f}",
    hovertext: names.map((row) => names.map((column) => `${label(row)} and ${label(column)}`)),
    hovertemplate: "%{hovertext}: %{z:.3f}<extra></extra>",
    xgap: 2,
    ygap: 2,
  };
  const axes = { x: namedAxis(names), y: { ...namedAxis(names), autorange: "reversed" } };
  const drawn = chart("The effect size between every two", [cells], axes);
  drawn.style.height = `${Math.min(32, 5 + 2.4 * names.length)}rem`;
  const rows = against_rest.map((one) => [
    one.name,
    one.effect_size,
    numeral(chance(one.p_value)),
    one.drift ? "yes" : "no",
  ]);
  return [
    h(
      "div.halves",
      {},
      drawn,
      stack(
        table(
          "Each against the rest",
          ["Against the rest", "Effect size", "p-value", "Differs"],
          rows,
        ),
        muted(
          "The effect size is 0 for tables that are alike, and about 1 where they do not overlap. With many rows, even a tiny difference has a small p-value.",
        ),
      ),
    ),
    warnings(messages),
  ];
}

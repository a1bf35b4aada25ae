// The effect size between every two sites, and of each against the rest.

import { matrixChart } from "./charts.js";
import { h, muted, stack, warnings } from "./dom.js";
import { chance } from "./format.js";
import { numeral, table } from "./tables.js";

const SHADES = [
  [0, "#ffffff"],
  [1, "#7aa7d8"],
];

export const oddestFirst = ({ against_rest }) =>
  against_rest.toSorted((a, b) => b.effect_size - a.effect_size);

export function matrixView(matrix) {
  const cells = { z: matrix.effect_sizes, zmin: 0, colorscale: SHADES, texttemplate: "%{z:.3f}" };
  const rows = oddestFirst(matrix).map((one) => [
    one.name,
    one.effect_size,
    numeral(chance(one.p_value)),
    one.drift ? "yes" : "no",
  ]);
  return [
    h(
      "div.halves",
      {},
      matrixChart("The effect size between every two", matrix.names, cells),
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
    warnings(matrix.warnings),
  ];
}

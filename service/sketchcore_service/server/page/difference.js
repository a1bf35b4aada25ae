// Whether two selections differ, by how much, and where.

import { chart, colour, label, namedAxis } from "./charts.js";
import { card, figures, more, muted, numeral, table, warnings } from "./dom.js";
import { chance, number, percent } from "./format.js";
import { picture } from "./picture.js";
import { describe } from "./selection.js";

const MOST_BARS = 12;
const STATISTICS = { mean: "Mean", deviation: "Standard deviation", correlation: "Correlation" };
const DISTANCES = { w1: "W1", w2: "W2", sliced_w1: "Sliced W1" };

export function differenceView(collection, sides, result) {
  const located = result.explanation?.columns.length > 0;
  return [
    card(
      sides.map(describe).join(" against "),
      figures(
        ["Verdict", result.drift ? "They differ" : "No difference found"],
        ["Effect size", result.effect_size],
        ["Chance can give", result.effect_floor],
        ["p-value", chance(result.p_value)],
        ["Rows", result.counts.map(number).join(" and ")],
      ),
      warnings(result.warnings),
      changes(result),
      more("Wasserstein distances", distances(result.wasserstein)),
    ),
    located && card("Where they differ", places(collection, sides, result.explanation)),
  ];
}

function changes({ shifts, missing, groups }) {
  const rates = (subject, all) =>
    all
      .filter((one) => one.changed)
      .map((one) => [`${subject} ${one.name}`, ...one.shares.map(percent).map(numeral)]);
  const rows = [
    ...shifts.map((one) => [
      `${STATISTICS[one.statistic]} of ${one.coordinates.join(" and ")}`,
      ...one.values,
    ]),
    ...rates("Missing values in", missing),
    ...rates("Share of group", groups),
  ];
  return rows.length > 0 && table("What changed", ["What changed", "First", "Second"], rows);
}

function distances(wasserstein) {
  const rows = Object.entries(DISTANCES).map(([key, name]) => {
    const { lower, upper, estimate, noise_floor } = wasserstein[key];
    return [name, lower, estimate, upper, noise_floor];
  });
  return [
    table(
      "Wasserstein distances",
      ["Distance", "At least", "Estimate", "At most", "Noise floor"],
      rows,
    ),
    muted(
      "In the spec's scale. The limits are proved. The noise floor is the estimate that two equal tables would get.",
    ),
  ];
}

function places(collection, [select, against], { columns, regions }) {
  const ranked = columns.slice(0, MOST_BARS);
  const bars = {
    type: "bar",
    orientation: "h",
    x: ranked.map((one) => one.share),
    marker: { color: colour(0) },
    hovertext: ranked.map((one) => `${label(one.column)}: ${label(percent(one.share))}`),
    hoverinfo: "text",
  };
  const shares = chart(
    `Share in the change: ${ranked.map((one) => `${one.column} ${percent(one.share)}`).join(", ")}`,
    [bars],
    {
      x: { title: "estimated share in the change", tickformat: ".0%" },
      y: {
        ...namedAxis(ranked.map((one) => one.column)),
        autorange: "reversed",
        ticklabelstandoff: 6,
      },
    },
  );
  shares.style.height = `${4 + 1.6 * ranked.length}rem`;
  const limits = ([name, [low, high]]) =>
    `${name} ${number(low)}${high > low ? ` to ${number(high)}` : ""}`;
  const rows = regions.map((one) => [
    Object.entries(one.ranges).map(limits).join(", "),
    ...one.shares.map(percent).map(numeral),
  ]);
  return [
    shares,
    picture(collection, collection.columns, {
      select,
      against,
      x: columns[0].column,
      y: columns[1]?.column,
    }),
    rows.length > 0 && table("Regions", ["Estimated share of rows with", "First", "Second"], rows),
  ];
}

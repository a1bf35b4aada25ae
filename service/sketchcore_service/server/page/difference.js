// Whether two selections differ, by how much, and where.

import { ask } from "./api.js";
import { barChart } from "./charts.js";
import { card, figures, later, more, muted, warnings } from "./dom.js";
import { chance, number, percent, spreadOf } from "./format.js";
import { picture } from "./picture.js";
import { describe } from "./selection.js";
import { numeral, table } from "./tables.js";

const MOST_BARS = 12;
const DISTANCES = { w1: "W1", w2: "W2", sliced_w1: "Sliced W1" };

/** Give the verdict at once. Where the sides differ takes a decode of each, and follows. */
export async function difference(collection, address, sides, signal) {
  const [first, second] = sides;
  const compare = (explain) => ask(collection, "compare", { first, second, explain }, signal);
  const result = await compare(false);
  const located = async () => {
    const { explanation, wasserstein } = await compare(true);
    return [
      explanation?.columns.length > 0
        ? places(collection, address, sides, explanation)
        : muted("No column or region stands out."),
      more("Wasserstein distances", distances(wasserstein)),
    ];
  };
  return [
    card(
      sides.map((side) => describe(collection, side)).join(" against "),
      figures([
        ["Verdict", result.drift ? "They differ" : "No difference found"],
        ["Effect size", result.effect_size],
        ["Chance can give", result.effect_floor],
        ["p-value", chance(result.p_value)],
        ["Rows", result.counts.map((rows) => number(rows)).join(" and ")],
      ]),
      warnings(result.warnings),
      changes(result),
      more("Each column", eachColumn(result.columns)),
      !result.drift && more("Wasserstein distances", distances(result.wasserstein)),
    ),
    result.drift && card("Where they differ", later("Decoding both sides…", located)),
  ];
}

const shares = (one) => one.shares.map((share) => numeral(percent(share)));

function changes({ shifts, missing, groups, columns }) {
  const rates = (subject, all) =>
    all.filter((one) => one.changed).map((one) => [`${subject} ${one.name}`, ...shares(one)]);
  const rows = [
    // The share of each category's most changed level is below.
    ...shifts
      .filter(({ subject }) => !subject.startsWith("share"))
      .map(({ subject, values }) => [subject[0].toUpperCase() + subject.slice(1), ...values]),
    ...columns
      .filter((one) => one.changed && one.level !== null)
      .map((one) => [`Share of ${one.level} in ${one.name}`, ...shares(one)]),
    ...rates("Missing values in", missing),
    ...rates("Share of group", groups),
  ];
  return rows.length > 0 && table("What changed", ["What changed", "First", "Second"], rows);
}

function eachColumn(columns) {
  const both = (values, write = (one) => number(one, spreadOf(values))) =>
    values.includes(null) ? null : numeral(values.map((one) => write(one)).join(" → "));
  const rows = columns.map((one) => [
    one.name,
    one.changed ? "yes" : "no",
    one.distance,
    one.level === null ? both(one.mean) : [`${one.level}: `, both(one.shares, percent)],
    both(one.median),
    both(one.missing, percent),
  ]);
  const header = ["Column", "Differs", "Distance", "Mean, or a level's share", "Median", "Missing"];
  return [
    table("Each column", header, rows),
    muted("Arrows go from the first side to the second. The distance is from 0 to 1."),
  ];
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

function places(collection, address, [select, against], { columns, regions }) {
  const ranked = columns.slice(0, MOST_BARS);
  const rows = regions.map((one) => [one.where, ...shares(one)]);
  const plane = { x: columns[0].column, y: columns[1]?.column };
  return [
    barChart(
      `Share in the change: ${ranked.map((one) => `${one.column} ${percent(one.share)}`).join(", ")}`,
      ranked.map((one) => one.column),
      ranked.map((one) => one.share),
      { title: "estimated share in the change", tickformat: ".0%" },
    ),
    picture(collection, address, collection.columns, { select, against, ...plane }),
    rows.length > 0 && table("Regions", ["Estimated share of rows where", "First", "Second"], rows),
  ];
}

// A study's first table: each column's figures in each group, side by side.

import { button } from "./controls.js";
import { h, muted, row } from "./dom.js";
import { saveTable } from "./downloads.js";
import { number, percent } from "./format.js";
import { numeral, table } from "./tables.js";

const FIGURES = ["count", "missing", "share", "mean", "std"];
const FIRST_ROWS = 60;

/** Write one figure and another in brackets. An estimate has its interval below it. */
function cell(first, second, write = number) {
  if (first?.[0] == null) return null;
  const text = ([value, low, high], write) => `${low === high ? "" : "~"}${write(value)}`;
  const [, low, high] = first;
  const ends = [low, high].map((end) => (end === null ? "no limit" : number(end)));
  return numeral(
    text(first, number),
    second?.[0] != null && ` (${text(second, write)})`,
    low !== high && h("small", {}, ends.join(" to ")),
  );
}

/** Return the titles and cells of the lines that one column or level has in one group. */
function linesOf({ column, level, figures: { count, missing, share, mean, std } }) {
  const title = column === null ? "Rows" : level === null ? column : `${column}: ${level}`;
  return [
    mean && [title, cell(mean, std)],
    share && [title, cell(count, share, percent)],
    missing && [`${column}, missing`, cell(missing), missing[2] === 0],
  ].filter(Boolean);
}

export function groupsView({ name }, { by, groups }) {
  const titleOf = ({ group }) => group.map((value) => value ?? "(missing)").join(", ");
  const titles = [...new Set(groups.map(titleOf))];
  const cells = groups.flatMap((one) =>
    linesOf(one).map(([line, cell, isNone]) => ({ line, cell, isNone, title: titleOf(one) })),
  );
  const rows = [...Map.groupBy(cells, (one) => one.line)]
    .filter(([, own]) => !own.every((one) => one.isNone))
    .map(([line, own]) => [
      line,
      ...titles.map((one) => own.find(({ title }) => title === one)?.cell),
    ]);
  function save() {
    const header = FIGURES.flatMap((figure) => [figure, `${figure}_low`, `${figure}_high`]);
    const line = ({ group, column, level, figures }) => [
      ...group,
      column,
      level,
      ...FIGURES.flatMap((figure) => figures[figure] ?? [null, null, null]),
    ];
    saveTable(`${name}.groups.csv`, [[...by, "column", "level", ...header], ...groups.map(line)]);
  }
  return [
    table("Columns by group", [by.join(", "), ...titles], rows, FIRST_ROWS),
    muted(
      "A number has its mean (deviation), and a level its count (share). A figure with ~ is an estimate, with its 90% interval below it. The others are exact.",
    ),
    row(button("Download table", save)),
  ];
}

// Questions in SQL, and their answers: exact, or with an interval.

import { ask } from "./api.js";
import { barChart } from "./charts.js";
import { button, codeEntry, group, submit } from "./controls.js";
import { badge, card, download, empty, h, muted, row, stack, warnings } from "./dom.js";
import { count, listItem, number, spreadOf } from "./format.js";
import { questionForm } from "./forms.js";
import { describe, rowsControl } from "./selection.js";
import { numeral, table } from "./tables.js";

const MOST_BARS = 30;
const KINDS = {
  exact: ["exact", "good", "Every figure is exact."],
  estimate: [
    "estimate",
    "warn",
    "A figure with a 90% interval below it is an estimate. The others are exact.",
  ],
  noisy: [
    "noisy",
    "warn",
    "The sums carry noise that hides single rows. Each figure has its 90% interval below it.",
  ],
};

// Quotes are always safe, where a bare name may be a keyword.
const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

/** Return questions to start from, by title, in the collection's own columns. */
function examples({ kinds: { numbers, categories }, spec, target }) {
  const measured = numbers.includes(target) ? target : numbers.at(-1);
  const other = spec.inputs.find(({ name, levels, knee }) => !levels && !knee && name !== measured);
  const [y, kind] = [measured, categories[0]].map((name) => name && quoted(name));
  const figures = `count(*) AS n${y ? `, avg(${y}) AS mean` : ""}`;
  return [
    kind && ["By category", `SELECT ${kind}, ${figures} FROM t GROUP BY ${kind} ORDER BY n DESC`],
    other && [
      "With a condition",
      `SELECT ${figures} FROM t WHERE ${quoted(other.name)} > ${Number(other.centre.toPrecision(3))}`,
    ],
    y && ["Quantiles", `SELECT median(${y}) AS median, quantile(${y}, 0.9) AS p90 FROM t`],
  ].filter(Boolean);
}

export function queryView(collection, address) {
  const offered = examples(collection);
  const sql = codeEntry("SQL", {
    required: true,
    value: offered[0]?.[1],
    hint: "SELECT count, sum, avg, min, max, stddev, median, quantile or corr, with WHERE, GROUP BY, ORDER BY and LIMIT. Enter runs it, and Shift with Enter starts a new line.",
  });
  const rows = rowsControl(collection);
  const place = stack(empty("Ask a question. It is answered from the sketch alone."));

  async function work(signal) {
    const question = { sql: sql.value(), select: rows.value() };
    return answerView(collection, question, await ask(collection, "query", question, signal));
  }
  const tryOut = (text) => {
    sql.input.value = text;
    sql.input.form.requestSubmit();
  };
  const { numbers, categories } = collection.kinds;
  const listed = (title, names) => names.length > 0 && `${title}: ${names.join(", ")}. `;
  return [
    questionForm(
      "form.card",
      { address, place, activity: "Answering…", work },
      group({ sql }, "div.stack").element,
      muted(listed("Numbers", numbers), listed("Categories", categories)),
      rows.element,
      submit(
        "Run",
        h("span.muted", {}, "or try"),
        offered.map(([title, text]) => button(title, () => tryOut(text))),
      ),
    ),
    place,
  ];
}

function answerView(collection, { select }, answer) {
  const { columns, figures, rows } = answer;
  const ends = figures.flatMap((name) => [`${name}_low`, `${name}_high`]);
  const shown = columns.filter((name) => !ends.includes(name));
  const valuesOf = (name) => rows.map((cells) => cells[columns.indexOf(name)]);
  const figureOf = (name) => ["", "_low", "_high"].map((end) => valuesOf(name + end));
  const cells = shown.map((name) =>
    figures.includes(name) ? figureCells(...figureOf(name)) : valuesOf(name).map(groupName),
  );
  const keys = shown.filter((name) => !figures.includes(name));
  const names = rows.map((_, at) => keys.map((key) => cells[shown.indexOf(key)][at]).join(", "));
  const ranks = answer.certain_ranks ?? rows.length;
  const doubts = [
    answer.maybe_empty.length > 0 &&
      `These groups may be empty: ${answer.maybe_empty.map((at) => names[at]).join("; ")}.`,
    ranks < rows.length && `Only the first ${count(ranks, "rank")} can be proved.`,
  ];
  const [text, tone, meaning] = KINDS[answer.kind];
  const save = () =>
    download(
      `${collection.name}.answer.csv`,
      new Blob([csv([columns, ...rows])], { type: "text/csv" }),
    );
  const isCharted =
    keys.length > 0 &&
    figures.length > 0 &&
    valuesOf(figures.at(-1)).some((value) => typeof value === "number") &&
    rows.length > 1 &&
    rows.length <= MOST_BARS;
  return card(
    [`Answer · ${describe(collection, select)} `, badge(text, tone)],
    warnings(answer.warnings),
    h(
      isCharted ? "div.halves" : "div.stack",
      {},
      table(
        "Answer",
        shown,
        rows.map((_, at) => cells.map((column) => column[at])),
      ),
      isCharted && figureChart(figures.at(-1), names, ...figureOf(figures.at(-1))),
    ),
    muted(`${meaning} The question was asked of ${count(answer.count, "row")}.`),
    ...doubts.filter(Boolean).map((doubt) => muted(doubt)),
    row(button("Download answer", save)),
  );
}

const groupName = (value) => String(value ?? "(missing)");

function figureCells(values, lows, highs) {
  const spread = spreadOf(values);
  return values.map((value, at) => {
    const [low, high] = [lows[at], highs[at]];
    if (value === null) return null;
    const isExact = low === high && low !== null;
    if (typeof value !== "number") {
      const ends = `${low ?? "no limit"} to ${high ?? "no limit"}`;
      return numeral(String(value), !isExact && h("small", {}, ends));
    }
    const gap = isExact ? Math.abs(value) / 1e4 : (high ?? Infinity) - (low ?? -Infinity);
    const write = (one) => (one === null ? "no limit" : number(one, Math.min(spread, gap)));
    return numeral(write(value), !isExact && h("small", {}, `${write(low)} to ${write(high)}`));
  });
}

function figureChart(name, groups, values, lows, highs) {
  const gaps = (ends) => ends.map((end, at) => Math.abs((end ?? values[at]) - values[at]));
  const error_x = { array: gaps(highs), arrayminus: gaps(lows), thickness: 1.2, color: "#1c2430" };
  error_x.visible = error_x.array.some(Boolean);
  return barChart(`${name} of each group`, groups, values, { title: name }, { error_x });
}

function csv(lines) {
  // A spreadsheet would run text that begins like a formula.
  const cell = (value) =>
    typeof value === "string" ? listItem(value.replace(/^[=+\-@\t\r]/, "'$&")) : (value ?? "");
  return lines.map((cells) => `${cells.map(cell).join(",")}\n`).join("");
}

// Questions in SQL, and their answers: exact, or with an interval.

import { ask } from "./api.js";
import { barChart } from "./charts.js";
import { button, codeEntry, group, menu, submit } from "./controls.js";
import { badge, card, empty, fill, h, muted, row, stack, warnings } from "./dom.js";
import { saveTable } from "./downloads.js";
import { count, number, spreadOf } from "./format.js";
import { questionForm } from "./forms.js";
import { describe, rowsControl } from "./selection.js";
import { MOST_LINES, seriesChart } from "./series.js";
import { numeral, table, unbroken } from "./tables.js";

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
function examples({ kinds: { numbers, categories }, spec, target, period, time_column }) {
  const measured = numbers.includes(target) ? target : numbers.at(-1);
  const other = spec.inputs.find(({ name, levels, knee }) => !levels && !knee && name !== measured);
  const [y, kind] = [measured, categories[0]].map((name) => name && quoted(name));
  const figures = `count(*) AS n${y ? `, avg(${y}) AS mean` : ""}`;
  return [
    kind && ["By category", `SELECT ${kind}, ${figures} FROM t GROUP BY ${kind} ORDER BY n DESC`],
    period && [
      "Over time",
      `SELECT date_trunc('${period}', ${quoted(time_column ?? "time")}) AS ${period}, ${figures} FROM t GROUP BY 1`,
    ],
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
    hint: "One SELECT of count, sum, avg, min, max, stddev, median, quantile or corr, with the usual expressions and clauses. Enter runs it, and Shift with Enter starts a new line.",
  });
  const rows = rowsControl(collection);
  const place = stack(empty("Ask a question. It is answered from the sketch alone."));

  async function work(signal) {
    const question = { sql: sql.value(), select: rows.value() };
    const answer = await ask(collection, "query", question, signal);
    return answerView(collection, address, question, answer);
  }
  const tryOut = (text) => {
    sql.input.value = text;
    sql.input.form.requestSubmit();
  };
  const { numbers, categories } = collection.kinds;
  const added = ["site", collection.period && (collection.time_column ?? "time")].filter(
    (name) => name && !collection.columns.includes(name),
  );
  const listed = (title, names) => names.length > 0 && `${title}: ${names.join(", ")}. `;
  return [
    questionForm(
      "form.card",
      { address, place, activity: "Answering…", work },
      group({ sql }, "div.stack").element,
      muted(listed("Numbers", numbers), listed("Categories", categories), listed("Also", added)),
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

function answerView(collection, address, { select }, answer) {
  const { columns, figures, rows, maybe_empty: doubtful } = answer;
  const ends = figures.flatMap((name) => [`${name}_low`, `${name}_high`]);
  const shown = columns.filter((name) => !ends.includes(name));
  const keys = shown.filter((name) => !figures.includes(name));
  const ranks = answer.certain_ranks ?? rows.length;
  const marks = rows.map((_, at) => [
    doubtful.includes(at) && [" ", badge("may be empty", "warn")],
    at >= ranks && [" ", badge("rank not proved")],
  ]);
  const cells = shown.map((name) =>
    figures.includes(name)
      ? figureCells(...figureOf(answer, name))
      : groupNames(answer, name).map((one) => (isDate(one) ? unbroken(one) : one)),
  );
  const [text, tone, meaning] = KINDS[answer.kind];
  const save = () => saveTable(`${collection.name}.answer.csv`, [columns, ...rows]);
  const across = axisOf(answer, keys);
  const hasBars = keys.length > 0 && rows.length > 1 && rows.length <= MOST_BARS;
  const drawn = chosenChart(address, answer, (name) =>
    across ? lineChart(answer, keys, across, name) : hasBars && barsOf(answer, keys, name),
  );
  const listed = table(
    "Answer",
    shown,
    rows.map((_, at) =>
      cells.map((column, place) =>
        place === shown.indexOf(keys[0]) ? [column[at], marks[at]] : column[at],
      ),
    ),
  );
  return card(
    [`Answer · ${describe(collection, select)} `, badge(text, tone)],
    warnings(answer.warnings),
    across ? [drawn, listed] : h(drawn ? "div.halves" : "div.stack", {}, listed, drawn),
    muted(
      `${meaning} The question was asked of ${count(answer.count, "row")}. `,
      doubtful.length > 0 && "The sums do not prove that a group marked “may be empty” has a row. ",
      ranks < rows.length && "A row marked “rank not proved” may belong in another place.",
    ),
    row(button("Download answer", save)),
  );
}

const valuesOf = ({ columns, rows }, name) => rows.map((cells) => cells[columns.indexOf(name)]);
const figureOf = (answer, name) => ["", "_low", "_high"].map((end) => valuesOf(answer, name + end));
const isNumber = (value) => typeof value === "number";
const isDate = (value) => /^\d{4}-\d\d(-\d\d\b|$)/.test(value);

/** Write a key's values. Times that are all at midnight are days. */
function groupNames(answer, key) {
  const values = valuesOf(answer, key);
  const areDays =
    answer.times.includes(key) && values.every((one) => !one || /^\S+ 00:00:00\b/.test(one));
  return values.map((one) =>
    one === null ? "(missing)" : String(areDays ? one.slice(0, 10) : one),
  );
}

function rowNames(answer, keys) {
  const names = keys.map((key) => groupNames(answer, key));
  return answer.rows.map((_, at) => names.map((column) => column[at]).join(", "));
}

/** Return the key along which lines go: a time, or else a number such as the month. */
function axisOf(answer, keys) {
  if (answer.certain_ranks !== null) return; // The rows are a ranking.
  const fits = (test) => (key) => {
    const values = valuesOf(answer, key).filter((one) => one !== null);
    const lines = new Set(
      rowNames(
        answer,
        keys.filter((one) => one !== key),
      ),
    );
    return new Set(values).size > 1 && values.every(test) && lines.size <= MOST_LINES;
  };
  return keys.find(fits(isDate)) ?? keys.find(fits(isNumber));
}

/** Return the chart that `draw` makes of a figure, with a menu if there are several. */
function chosenChart(address, answer, draw) {
  const names = answer.figures.filter((name) => valuesOf(answer, name).some(isNumber));
  const chosen = names.find((name) => name === address.get("figure")) ?? names.at(-1);
  const first = chosen && draw(chosen);
  if (!first) return;
  const place = stack(first);
  function onchange() {
    address.choose({ figure: figure.value() }, { minor: true });
    fill(place, draw(figure.value()));
  }
  const figure = menu("Chart of", names, { chosen, onchange });
  return stack(names.length > 1 && h("div.inline", {}, figure.element), place);
}

function lineChart(answer, keys, across, name) {
  const [values, lows, highs] = figureOf(answer, name);
  const lines = rowNames(
    answer,
    keys.filter((key) => key !== across),
  );
  const [names, cells] = [rowNames(answer, keys), figureCells(values, lows, highs)];
  const points = valuesOf(answer, across).map((x, at) => ({
    x,
    line: lines[at],
    value: values[at],
    low: lows[at],
    high: highs[at],
    doubt: answer.maybe_empty.includes(at),
    text: [names[at], ...[...(cells[at]?.childNodes ?? [])].map((one) => one.textContent)].join(
      " · ",
    ),
  }));
  const placed = points.filter(({ x }) => x !== null);
  return [
    seriesChart(name, across, placed),
    muted(
      placed.some(({ low, high }) => low !== high) && "The band is each figure's 90% interval. ",
      placed.some(({ doubt }) => doubt) && "A ring marks a group that may be empty. ",
      placed.length < points.length && `Rows with no ${across} are only in the table.`,
    ),
  ];
}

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

function barsOf(answer, keys, name) {
  const [groups, [values, lows, highs]] = [rowNames(answer, keys), figureOf(answer, name)];
  const gaps = (ends) => ends.map((end, at) => Math.abs((end ?? values[at]) - values[at]));
  const error_x = { array: gaps(highs), arrayminus: gaps(lows), thickness: 1.2, color: "#1c2430" };
  error_x.visible = error_x.array.some(Boolean);
  return barChart(`${name} of each group`, groups, values, { title: name }, { error_x });
}

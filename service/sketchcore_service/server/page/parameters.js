// What every view says of a model: its task, its risk and its parameters.

import { send } from "./api.js";
import { figures, later, more } from "./dom.js";
import { chance, number, percent, range, words } from "./format.js";
import { numeral, table } from "./tables.js";
import { importanceChart } from "./trees.js";

export const TASK_NAMES = {
  kmeans: "k-means",
  kmedians: "k-medians",
  gmm: "Gaussian mixture",
  boosted: "Boosted trees",
  glm: "Generalised linear model",
  linear: "Linear regression",
  classifier: "Linear classifier",
  mlp: "Neural network",
  pca: "Principal components",
  nmf: "Non-negative factors",
  dictionary: "Sparse dictionary",
  quantiles: "Quantiles",
};

export function riskFigures(risk) {
  const { estimate, low, high } = risk;
  const isExact = risk.kind === "exact";
  return figures([
    [`Risk: ${words(risk.loss).toLowerCase()}`, number(estimate, isExact ? Infinity : high - low)],
    isExact ? ["Interval", "exact"] : ["90% interval", range(low, high)],
    risk.accuracy != null && ["Accuracy", percent(risk.accuracy)],
    ["Rows", risk.count],
  ]);
}

const MOST_ACROSS = 10;
const HEADINGS = {
  term: "Term",
  coef: "Coefficient",
  std_error: "Standard error",
  low: "95% from",
  high: "to",
  p_value: "p-value",
};

const transposed = (rows) => rows[0].map((_, at) => rows.map((cells) => cells[at]));

function laidOut(rows) {
  const columns = transposed(rows);
  const isWide = columns.length > Math.max(MOST_ACROSS, columns[0].length);
  if (!isWide) return rows;
  const [[kind, ...numbers], ...rest] = columns;
  return [["", ...numbers.map((number) => `${kind} ${number}`)], ...rest];
}

/** Where there are ratios they come first, and the interval is theirs. */
function termTable([header, ...rows]) {
  const ratio = header.find((name) => name.endsWith("_ratio"));
  const shown = ratio
    ? ["term", ratio, "ratio_low", "ratio_high", "p_value", "coef", "std_error"]
    : header;
  function cell(cells, name) {
    const value = cells[header.indexOf(name)];
    return name === "p_value" && value !== null ? numeral(chance(value)) : value;
  }
  return table(
    "Parameters",
    shown.map((name) => HEADINGS[name.replace("ratio_", "")] ?? words(name)),
    rows.map((cells) => shown.map((name) => cell(cells, name))),
  );
}

export const parameters = (model) =>
  later("Reading the parameters…", async () => {
    const report = await (await send("POST", ["reports"], { body: { model } })).json();
    const [header, ...rows] = report.parameters.length ? laidOut(report.parameters) : [];
    const facts = Object.entries(report.facts).map(([name, text]) => [words(name), text]);
    const numbers =
      header && (model.terms ? termTable(report.parameters) : table("Parameters", header, rows));
    return [
      facts.length > 0 && figures(facts, "dl.notes"),
      model.importances ? [importanceChart(model), more("As a table", numbers)] : numbers,
    ];
  });

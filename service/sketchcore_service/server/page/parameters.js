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

function termTable([header, ...rows]) {
  const withChance = (cells) =>
    cells.map((cell, at) =>
      header[at] === "p_value" && cell !== null ? numeral(chance(cell)) : cell,
    );
  return table(
    "Parameters",
    header.map((name) => HEADINGS[name] ?? name),
    rows.map(withChance),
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

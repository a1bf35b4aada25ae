// A decoded model: its risk and warnings, its picture, its parameters and its files.

import { card, figures, muted, warnings } from "./dom.js";
import { downloads, saveModel } from "./downloads.js";
import { number, percent, range, words } from "./format.js";
import { parameters } from "./parameters.js";
import { picture } from "./picture.js";
import { describe } from "./selection.js";
import { treesCard } from "./trees.js";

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

export function modelView(collection, address, question, model) {
  const { task, k, target, select, seed } = question;
  const what = [TASK_NAMES[task] ?? task, k && `k = ${k}`, target && `predicting ${target}`];
  // A site may fit the whole pool, but gets the coreset of its own rows only.
  const own = {
    ...select,
    ...collection.ownSelection,
    ...(collection.site && { exclude_sites: undefined }),
  };
  const names = [...model.columns, model.target ?? []]
    .flat()
    .filter((name) => collection.columns.includes(name));
  return [
    card(
      `${what.filter(Boolean).join(", ")} · ${describe(collection, select)}`,
      riskFigures(model.risk),
      warnings([...model.verdict.warnings, ...model.risk.warnings]),
      picture(collection, address, names, { model, select, seed }),
    ),
    card(
      "Parameters",
      parameters(model),
      downloads(collection, own, ["csv", "parquet"], saveModel(collection, model)),
      collection.site && muted("The coreset is of your own rows."),
    ),
    model.trees && treesCard(model, address),
  ];
}

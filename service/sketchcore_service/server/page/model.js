// A decoded model: its risk and warnings, its picture, its parameters and its files.

import { card, muted, warnings } from "./dom.js";
import { downloads } from "./downloads.js";
import { parameters, riskFigures, TASK_NAMES } from "./parameters.js";
import { picture } from "./picture.js";
import { describe } from "./selection.js";
import { modelActions } from "./shipping.js";
import { treesCard } from "./trees.js";

export function modelView(collection, address, question, model) {
  const { task, k, target, select, seed } = question;
  const what = [TASK_NAMES[task] ?? task, k && `k = ${k}`, target && `predicting ${target}`];
  const names = [...model.columns, model.target ?? []]
    .flat()
    .filter((name) => collection.columns.includes(name));
  return [
    card(
      `${what.filter(Boolean).join(", ")} · ${describe(collection, select)}`,
      riskFigures(model.risk),
      warnings([...model.verdict.warnings, ...model.risk.warnings]),
      modelActions(collection, model, { select }),
      model.holdout &&
        muted(
          "This risk is of the rows that it was fitted to. For scores on the held-out rows, score it at the sites, or store it and drop the table under Predict.",
        ),
      picture(collection, address, names, { model, select, seed }),
    ),
    card(
      "Parameters",
      parameters(model),
      downloads(collection, select, ["csv", "parquet"]),
      muted("A coreset is a set of weighted points that stand in for the rows."),
    ),
    model.trees && treesCard(model, address),
  ];
}

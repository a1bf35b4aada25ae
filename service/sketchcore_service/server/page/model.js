// A decoded model: its risk and warnings, its picture, its parameters and its files.

import { button } from "./controls.js";
import { card, download, figures, fill, stack, table, warnings } from "./dom.js";
import { downloads } from "./downloads.js";
import { number, percent, words } from "./format.js";
import { picture } from "./picture.js";
import { describe } from "./selection.js";

export function modelView(collection, title, question, model) {
  const { risk } = model;
  const estimated = risk.kind === "estimate";
  const file = new Blob([JSON.stringify(model, null, 1)], { type: "application/json" });
  const save = button("Download model", () =>
    download(`${collection.name}.${model.task}.json`, file),
  );
  // A site may fit the whole pool, but sees the density and coreset of its own rows only.
  const select = { ...question.select, ...collection.ownSelection };
  const parameters = stack();
  const showParameters = ({ parameters: [header, ...rows] }) =>
    fill(parameters, header && table("Parameters", header, rows));
  return [
    card(
      `${title}${question.k ? `, k = ${question.k}` : ""} · ${describe(question.select)}`,
      figures(
        [`Risk: ${words(risk.loss).toLowerCase()}`, risk.estimate],
        estimated
          ? ["90% interval", `${number(risk.low)} to ${number(risk.high)}`]
          : ["Interval", "exact"],
        risk.accuracy != null && ["Accuracy", percent(risk.accuracy)],
        ["Rows", risk.count],
      ),
      warnings([...model.verdict.warnings, ...risk.warnings]),
      picture(
        collection,
        [...model.columns, model.target ?? []].flat(),
        { model, select, seed: question.seed },
        showParameters,
      ),
    ),
    card("Parameters", parameters, downloads(collection, select, ["csv", "parquet"], save)),
  ];
}

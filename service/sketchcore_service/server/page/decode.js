// The decode form: a task, its options, and the rows to fit.

import { ask } from "./api.js";
import { choices, form, group, menu, submit } from "./controls.js";
import { empty, fill, h, more, stack } from "./dom.js";
import { modelView } from "./model.js";
import { optionControl, optionGroup, taskSchemas } from "./options.js";
import { selectionControl } from "./selection.js";
import { sweepCard } from "./sweep.js";

const TASK_NAMES = {
  kmeans: "k-means",
  kmedians: "k-medians",
  gmm: "Gaussian mixture",
  pca: "Principal components",
  nmf: "Non-negative factors",
  dictionary: "Sparse dictionary",
  linear: "Linear regression",
  mlp: "Neural regression",
  classifier: "Linear classifier",
  quantiles: "Quantiles",
};
const USUAL_K = 5;
const SET_ELSEWHERE = ["task", "select", "groups", "columns", "k", "target"];

function taskOptions(collection, { properties, required }) {
  const needsK = required.includes("k");
  const main = group({
    k:
      properties.k &&
      optionControl("k", properties.k, needsK ? { required: true, value: USUAL_K } : {}),
    target:
      required.includes("target") &&
      menu("Target", collection.columns, {
        chosen: collection.columns.at(-1),
        hint: "The column to predict.",
      }),
  });
  const columns = choices("Columns", collection.columns, collection.columns, "columns");
  const rest = optionGroup(
    properties,
    Object.keys(properties).filter((name) => !SET_ELSEWHERE.includes(name)),
  );
  function value() {
    const chosen = main.value();
    return {
      ...chosen,
      ...rest.value(),
      columns: columns.value()?.filter((name) => name !== chosen.target),
    };
  }
  return { value, element: [main.element, columns.element, more("More options", rest.element)] };
}

export function decodeView(collection) {
  const [schemas, sweeps] = ["decode", "sweep"].map((route) => taskSchemas(collection.api, route));
  const tasks = Object.keys(schemas).filter((name) => name !== "classifier" || collection.by);
  const task = menu(
    "Task",
    tasks.map((name) => [name, TASK_NAMES[name] ?? name]),
    { onchange: showOptions },
  );
  const selection = selectionControl(collection);
  const [optionsPlace, place] = [
    stack(),
    stack(empty("Choose a task, and decode. The model is fitted from the sketch alone.")),
  ];
  let options;

  function showOptions() {
    options = taskOptions(collection, schemas[task.value()]);
    fill(optionsPlace, options.element);
  }

  async function work() {
    // A site may fit the whole pool, but select only among its own rows.
    const chosen = selection.value();
    const select = Object.keys(chosen).length ? { ...chosen, ...collection.ownSelection } : {};
    const question = { task: task.value(), ...options.value(), select };
    const title = TASK_NAMES[question.task] ?? question.task;
    const model = await ask(collection, "decode", question);
    return [
      modelView(collection, title, question, model),
      question.task in sweeps && sweepCard(collection, question, model),
    ];
  }

  showOptions();
  return h(
    "div.sided",
    {},
    form(
      "form.card",
      { place, activity: "Decoding…", work },
      task.element,
      optionsPlace,
      selection.element.hasChildNodes() && more("Rows to use", selection.element),
      submit("Decode"),
    ),
    place,
  );
}

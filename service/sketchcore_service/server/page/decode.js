// The decode form: a task, its options, and the rows to fit.

import { ask } from "./api.js";
import { choices, entry, group, menu, submit } from "./controls.js";
import { empty, fill, h, more, stack } from "./dom.js";
import { questionForm } from "./forms.js";
import { modelView } from "./model.js";
import { allBut, optionControl, optionGroup, taskSchemas } from "./options.js";
import { TASK_NAMES } from "./parameters.js";
import { rowsControl } from "./selection.js";
import { sweepCard } from "./sweep.js";

const USUAL_K = 5;
const SET_ELSEWHERE = ["task", "select", "groups", "columns", "k", "target", "terms"];
// The kinds of column that a task can predict, where that is not both.
const TARGET_KINDS = { linear: "numbers", classifier: "categories" };

function targetControl({ kinds, target }, task) {
  const offered = kinds[TARGET_KINDS[task]] ?? [...kinds.numbers, ...kinds.categories];
  const ofItsKind = task === "classifier" ? offered.at(-1) : kinds.numbers.at(-1);
  const usual = offered.includes(target) ? target : ofItsKind;
  if (task === "linear")
    return menu("Target", offered, { chosen: usual, required: true, hint: "A number to predict." });
  const hint = `A ${task === "classifier" ? "category" : "column"}, or a condition such as price > 100.`;
  return entry("Target", { value: usual, suggestions: offered, required: true, hint });
}

function taskOptions(collection, task, { properties, required }) {
  const k = required.includes("k") ? { required: true, value: USUAL_K } : {};
  // A task with no target measures distances, in the numbers and the categories that were named.
  const usual = collection.spec.inputs
    .filter(({ levels, named }) => properties.target || !levels || named !== false)
    .map(({ name }) => name);
  const main = group(
    {
      k: properties.k && optionControl("k", properties.k, k),
      target: properties.target && targetControl(collection, task),
      terms: properties.terms && optionControl("terms", properties.terms),
      columns: choices("Columns", collection.columns, usual),
    },
    "div.stack",
  );
  // Terms name their own columns.
  const { terms, columns: ticks } = main.controls;
  for (const kind of ["input", "change"])
    terms?.element.addEventListener(kind, () => (ticks.element.hidden = Boolean(terms.value())));
  const rest = optionGroup(properties, allBut(properties, SET_ELSEWHERE));
  function value() {
    const { columns = collection.columns, ...chosen } = main.value();
    const isUsual = chosen.terms || JSON.stringify(columns) === JSON.stringify(usual);
    return {
      ...chosen,
      ...rest.value(),
      columns: isUsual ? undefined : columns.filter((name) => name !== chosen.target),
    };
  }
  return { value, element: [main.element, more("More options", rest.element)] };
}

export function decodeView(collection, address) {
  const [schemas, sweeps] = ["decode", "sweep"].map((route) => taskSchemas(collection.api, route));
  const tasks = [...new Set([...Object.keys(TASK_NAMES), ...Object.keys(schemas)])];
  const task = menu(
    "Task",
    tasks.filter((name) => name in schemas).map((name) => [name, TASK_NAMES[name] ?? name]),
    { onchange: showOptions },
  );
  const [rows, optionsPlace] = [rowsControl(collection), stack()];
  const place = stack(
    empty("Choose a task, and decode. The model is fitted from the sketch alone."),
  );
  let options;

  function showOptions() {
    options = taskOptions(collection, task.value(), schemas[task.value()]);
    fill(optionsPlace, options.element);
  }

  async function work(signal) {
    const question = { task: task.value(), ...options.value(), select: rows.value() };
    const model = await ask(collection, "decode", question, signal);
    return [
      modelView(collection, address, question, model),
      question.task in sweeps && sweepCard(collection, address, question, model),
    ];
  }

  showOptions();
  const form = questionForm(
    "form.card",
    { address, place, activity: "Decoding…", work },
    group({ task }, "div.stack").element,
    optionsPlace,
    rows.element,
    submit("Decode"),
  );
  return h("div.sided", {}, form, place);
}

// The models that a collection stores: their predictions, and their scores on a table.

import { get, send, warningsOf } from "./api.js";
import { button, entry, group, menu, submit } from "./controls.js";
import {
  card,
  download,
  empty,
  figures,
  following,
  h,
  link,
  more,
  muted,
  named,
  notice,
  stack,
  unknown,
  warnings,
} from "./dom.js";
import { dropZone, stem } from "./files.js";
import { words } from "./format.js";
import { actionForm, confirmation } from "./forms.js";
import { optionControl, optionGroup } from "./options.js";
import { parameters, TASK_NAMES } from "./parameters.js";
import { routeTo } from "./router.js";
import { scoresView } from "./scores.js";
import { modelActions } from "./shipping.js";
import { table, unbroken } from "./tables.js";
import { minute } from "./time.js";

export function predictView(collection, address) {
  const chosenOf = (all) => named(all, "name", address.get("model"));
  return following(
    async () => (await get([...collection.route, "models"])).models,
    [(all) => all, (all, update) => listing(collection, all, chosenOf(all), update)],
    [
      chosenOf,
      (one) => (one ? storedView(collection, one) : unknown("stored model", address.get("model"))),
    ],
  );
}

function listing({ name, route, role, zone }, all, chosen, update) {
  if (!all.length) {
    const fit = [
      "Fit one under ",
      link(routeTo(name, "model"), "Model"),
      ", and press “Store model”.",
    ];
    return empty("No model is stored yet. ", role === "admin" ? fit : "An admin can store one.");
  }
  function confirmDeletion(model) {
    async function work() {
      await send("DELETE", [...route, "models", model]);
      location.hash = routeTo(name, "predict");
      await update();
    }
    confirmation(
      { title: `Delete ${model}?`, verb: "Delete", activity: "Deleting…", work },
      h("p", {}, "Programs that ask it for predictions will get none."),
    );
  }
  const rows = all.map((one) => [
    one === chosen
      ? h("strong", {}, one.name)
      : link(routeTo(name, "predict", { model: one.name }), one.name),
    TASK_NAMES[one.task] ?? one.task,
    unbroken(minute(one.saved, zone)),
    role === "admin" ? button("Delete", () => confirmDeletion(one.name), `Delete ${one.name}`) : "",
  ]);
  const header = ["Name", "Task", `Stored (${zone})`, role === "admin" ? "Actions" : ""];
  return card("Stored models", table("Stored models", header, rows));
}

async function storedView(collection, { name, columns }) {
  const route = [...collection.route, "models", name];
  const model = await get(route);
  const [heldOut, target] = [model.refinement?.held_out, model.target ?? model.label];
  return [
    card(
      `${name} · ${TASK_NAMES[model.task] ?? model.task}${target ? `, predicting ${target}` : ""}`,
      modelActions(collection, model, { stored: name }),
      heldOut && scoresView(heldOut, true),
      more("Parameters", parameters(model)),
    ),
    collection.policy.private
      ? muted("This collection takes no rows. To predict, download or export the model.")
      : stack(
          card("Predict one row", rowForm(route, model, columns)),
          card("Predict or score a table", tableForm(collection, route, model)),
        ),
  ];
}

function rowForm(route, model, columns) {
  function control(name) {
    const { levels, time } = model.encodings?.find((one) => one.name === name) ?? {};
    if (levels) return menu(name, [...levels, [undefined, "(missing)"]]);
    return entry(name, time ? {} : { type: "number", step: "any", parse: Number });
  }
  const controls = columns.map(control);
  async function work() {
    const body = [
      Object.fromEntries(columns.map((name, at) => [name, controls[at].value() ?? null])),
    ];
    const answer = await (await send("POST", [...route, "predict"], { body })).json();
    const shown = ([name, value]) => [
      words(name),
      typeof value === "boolean" ? String(value) : value,
    ];
    return [
      answer.unscored > 0
        ? notice("warning", "The model has no rule for this row. Fill in each field.")
        : figures(Object.entries(answer.predictions[0]).map(shown)),
      warnings(answer.warnings),
    ];
  }
  const url = new URL(`v1/${route.map(encodeURIComponent).join("/")}/predict`, location);
  return [
    actionForm(
      "Predicting…",
      work,
      h(
        "div.fields",
        {},
        controls.map((one) => one.element),
      ),
      submit("Predict"),
    ),
    muted("A program can POST rows as JSON, CSV or Parquet to ", h("code", {}, url.href), "."),
  ];
}

function tableForm({ api, zone }, route, model) {
  const optionsOf = (action, ...names) => {
    const all = api.paths[`/v1/collections/{name}/models/{model}/${action}`].post.parameters;
    const control = (one) => [one.name, optionControl(one.name, one.schema)];
    return group(Object.fromEntries(all.filter((one) => names.includes(one.name)).map(control)));
  };
  const [kept, by] = [optionsOf("predict", "keep"), optionsOf("risk", "by", "period")];
  const rows = group({
    held_out:
      model.holdout &&
      menu("Rows to score", [
        [true, "those that were held out"],
        [false, "all"],
      ]),
  });
  const chosen = dropZone("Drop a CSV, Parquet or JSON file here", {
    note: "The service keeps none of its rows.",
  });
  const read = optionGroup(api.components.schemas.ReadOptions.properties);

  async function work(_, action) {
    const [body] = await chosen.files();
    const post = (last, query) =>
      send("POST", [...route, last], {
        query: { ...read.value(), ...query, source: body.name },
        body,
      });
    if (action === "score") {
      const query = { ...by.value(), ...rows.value(), zone };
      return scoresView(await (await post("risk", query)).json(), query.held_out);
    }
    const response = await post("predict", { ...kept.value(), output: "csv" });
    download(`${stem(body)}.predictions.csv`, await response.blob());
    return [
      notice("done", "Downloaded a prediction for each row, in order."),
      warnings(warningsOf(response)),
    ];
  }
  return actionForm(
    "Reading the rows…",
    work,
    chosen.element,
    rows.element,
    more("More options", kept.element, by.element),
    more("How to read the file", read.element),
    submit("Download predictions", h("button", { name: "score" }, "Score")),
  );
}

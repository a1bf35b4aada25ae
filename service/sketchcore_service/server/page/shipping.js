// What can be done with a model: saving, exporting and storing it, and rounds at the sites.

import { get, send } from "./api.js";
import { button, group } from "./controls.js";
import { download, fill, h, notice, row, show, stack } from "./dom.js";
import { nameControl } from "./files.js";
import { confirmation } from "./forms.js";
import { optionGroup } from "./options.js";
import { routeTo } from "./router.js";
import { minute } from "./time.js";

const REFINABLE = ["kmeans", "gmm", "linear", "classifier", "glm", "mlp", "boosted"];
// Each format's name, the end of its file's, and the tasks that it can hold.
const FORMATS = {
  onnx: ["ONNX", "onnx", [...REFINABLE, "kmedians", "pca"]],
  lightgbm: ["LightGBM", "txt", ["boosted"]],
};
const ROUNDS = {
  refine: {
    title: "Refine this model?",
    text: "In each round, every site reads its rows once more and sends masked sums, of which the service learns only the total. A few rounds bring the model close to one fitted on all the rows.",
    options: ["passes", "wait_seconds", "check", "by", "period", "any_count"],
  },
  score: {
    title: "Score this model?",
    text: "Every site scores the model on its held-out rows, or on all if the spec holds none out. It sends masked sums, of which the service learns only the total.",
    options: ["by", "period", "wait_seconds", "any_count"],
    fixed: { passes: 0 },
  },
};

/** Return a model's buttons. One that is `stored` has that name. */
export function modelActions(collection, model, { select, stored } = {}) {
  const [place, stem] = [stack(), stored ?? `${collection.name}.${model.task}`];
  const save = () => download(`${stem}.json`, new Blob([JSON.stringify(model, null, 1)]));
  const exporter = ([format, [title, ending, tasks]]) => {
    async function work() {
      const response = await send("POST", ["exports"], { body: { model, format } });
      download(`${stem}.${ending}`, await response.blob());
    }
    return (
      tasks.includes(model.task) &&
      button(`Export to ${title}`, () => show(place, "Exporting…", work))
    );
  };
  const isAdmin = collection.role === "admin";
  const starter = (text, kind) => button(text, () => askToStart(collection, model, select, kind));
  return [
    row(
      button("Download model", save),
      Object.entries(FORMATS).map(exporter),
      isAdmin && !stored && button("Store model", () => askToStore(collection, model)),
      isAdmin &&
        !collection.policy.private &&
        REFINABLE.includes(model.task) && [
          starter("Refine with the sites", "refine"),
          starter("Score at the sites", "score"),
        ],
    ),
    place,
  ];
}

async function askToStore({ name, route }, model) {
  const taken = (await get([...route, "models"])).models.map((one) => one.name);
  const warning = stack();
  function oninput() {
    const text = "It takes the place of the model of this name, in its monitors too.";
    fill(warning, taken.includes(field.value()) && notice("warning", text));
  }
  const field = nameControl("Name", { value: model.task, suggestions: taken, oninput });
  async function work() {
    await send("PUT", [...route, "models", field.value()], { body: model });
    location.hash = routeTo(name, "predict", { model: field.value() });
  }
  oninput();
  confirmation(
    { title: "Store this model?", verb: "Store", activity: "Storing…", work, harmless: true },
    h("p", {}, "The service then predicts with it, and a monitor can follow its risk."),
    group({ name: field }).element,
    warning,
  );
}

function askToStart({ name, route, api }, model, select, kind) {
  const { title, text, options, fixed } = ROUNDS[kind];
  const id = nameControl("Name", {
    value: `${kind}-${model.task}-${minute(Date.now(), "UTC").replace(/\D/g, "")}`,
  });
  const plan = optionGroup(api.components.schemas.StartRequest.properties, options);
  async function work() {
    await send("PUT", [...route, "refinements", id.value()], {
      body: { ...plan.value(), ...fixed, model, select },
    });
    location.hash = routeTo(name, "refine", { id: id.value() });
  }
  confirmation(
    { title, verb: "Start", activity: "Starting…", work, harmless: true },
    h("p", {}, text),
    group({ id }).element,
    plan.element,
  );
}

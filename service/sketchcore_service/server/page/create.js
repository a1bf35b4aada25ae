// Starting a collection: its spec, from tables or a spec file or a sketch, and its first rows.

import { get, Refusal, send, warningsOf } from "./api.js";
import { choices, group, menu, submit } from "./controls.js";
import { fill, link, more, muted, notice, show, stack, warnings } from "./dom.js";
import { isSketch, isSpec, nameControl, sitedFiles, stem } from "./files.js";
import { percent } from "./format.js";
import { actionForm } from "./forms.js";
import { allBut, optionControl, optionGroup } from "./options.js";
import { routeTo } from "./router.js";
import { contributeAll, rowOptions } from "./upload.js";

const SET_ELSEWHERE = ["target", "holdout", "source", "read", "ranges", "levels", "summaries"];
const NO_TARGET = [undefined, "none"];
const PROMPT = "Drop CSV, Parquet, JSON or sketch files here, or a spec file to start empty";

/** Return a spec's file and its warnings. One that `isGiven` takes no options. */
async function makeSpec(files, read, options) {
  const post = (route, body, query) =>
    send("POST", [route], { query: { ...query, source: body.name }, body });
  const made = async (response, messages = []) => ({
    file: await response.blob(),
    messages: [...messages, ...warningsOf(response)],
  });
  for (const file of files) if (await isSpec(file)) return { file, messages: [], isGiven: true };
  const sketch = files.find(isSketch);
  if (sketch) return { ...(await made(await post("specs", sketch))), isGiven: true };
  if (files.length === 1) return made(await post("specs", files[0], { ...read, ...options }));
  // Each file may have levels and ranges of its own, so the spec must hear of them all.
  const [summaries, messages] = [[], []];
  for (const file of files) {
    const response = await post("summaries", file, read);
    summaries.push(await response.json());
    messages.push(...warningsOf(response));
  }
  return made(await send("POST", ["specs"], { body: { ...options, summaries } }), messages);
}

export function newCollectionForm(api) {
  const { properties } = api.components.schemas.SpecRequest;
  const design = optionGroup(properties, allBut(properties, SET_ELSEWHERE));
  const [chosen, options, preview] = [
    sitedFiles(PROMPT, undefined, picked),
    rowOptions({ api }, {}, { withIds: false }),
    stack(),
  ];
  const name = nameControl("Collection name");
  const target = menu("Target", [NO_TARGET], {
    hint: "The column that models will predict. Naming it makes them more accurate.",
  });
  const holdout = optionControl("holdout", properties.holdout, {
    placeholder: "such as 0.2",
    hint: "The share of rows to keep out of every sketch and answer, to score models on.",
  });
  let ticks, previewed, inspection;

  /** Name the ticked columns, and keep what taking all of them had settled. */
  function tickedOptions() {
    const columns = ticks?.element.isConnected && ticks.value();
    if (!columns) return {};
    const isCategory = ({ name, levels }) => levels && columns.includes(name);
    const categories = previewed.inputs.filter(isCategory).map((input) => input.name);
    return { columns, categories };
  }

  async function readColumns(signal) {
    const { file, messages, isGiven } = await makeSpec(await chosen.files(), options.read.value(), {
      ...design.value(),
      holdout: holdout.value(),
    });
    const spec = JSON.parse(await file.text());
    if (signal.aborted) return;
    const names = spec.inputs.map((input) => input.name);
    previewed = spec;
    holdout.element.hidden = Boolean(isGiven);
    target.offer([NO_TARGET, ...(isGiven ? [] : [...names, spec.by ?? []].flat())]);
    if (isGiven || design.value().columns)
      return [muted(`Columns: ${names.join(", ")}.`), warnings(messages)];
    const kept = names.filter((one) => !ticks?.unticked().includes(one));
    ticks = choices("Columns to sketch", names, kept.length ? kept : names);
    return [ticks.element, warnings(messages)];
  }

  function inspect() {
    inspection = show(preview, "Reading the columns…", readColumns);
  }

  function picked([first]) {
    name.input.value ||= stem(first);
    inspect();
  }

  /** Say whether a collection holds only these files, as one whose creation was cut off does. */
  async function holdsOnly(files, title) {
    const query = { limit: 10_000 };
    const { contributions } = await get(["collections", title, "contributions"], query);
    return contributions.every(({ site, source }) =>
      files.some((file) => file.name === source && chosen.siteOf(file) === site),
    );
  }

  async function create(files, title) {
    const taken = new Refusal(
      `There is already a collection named “${title}”. Choose another name, or open it and add data.`,
    );
    const exists = (await get(["collections"])).some((one) => one.name === title);
    if (exists && !(await holdsOnly(files, title))) throw taken;
    const wanted = {
      ...design.value(),
      ...tickedOptions(),
      target: target.value(),
      holdout: holdout.value(),
    };
    const { file } = await makeSpec(files, options.read.value(), wanted);
    const { status } = await send("PUT", ["collections", title], { body: file }).catch((error) => {
      throw error.status === 409 ? taken : error;
    });
    return status === 201;
  }

  async function work(place) {
    await inspection;
    if (preview.querySelector("[role=alert]")) fill(preview); // It is about to recur.
    const title = name.value();
    const isNew = await create(await chosen.files(), title);
    const { content, allRefused, isCutOff } = await contributeAll(title, chosen, options, place);
    // An empty collection left behind would refuse the next try.
    if (allRefused && isNew) await send("DELETE", ["collections", title]);
    if (isCutOff)
      return [content, notice("warning", "Press “Create” again to finish. No row counts twice.")];
    const opener = link(routeTo(title), `Open ${title}`);
    const held = previewed?.holdout && `It holds out ${percent(previewed.holdout)} of each table. `;
    return [content, !allRefused && notice("done", "Created the collection. ", held, opener)];
  }

  for (const { element } of [design, holdout, options.read])
    element.addEventListener("change", () => inspection && inspect());
  const form = actionForm(
    "Sketching…",
    work,
    chosen.element,
    preview,
    group({ name, target, holdout }).element,
    more("What to sketch", design.element),
    options.element,
    submit("Create"),
  );
  form.dataset.new = true;
  return form;
}

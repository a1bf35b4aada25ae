// A collection's spec: its columns and levels, what each version added, and extending it.

import { get, Refusal, send } from "./api.js";
import { button, group, submit } from "./controls.js";
import { badge, card, following, h, more, muted, notice, row, show, stack } from "./dom.js";
import { downloads } from "./downloads.js";
import { dropZone } from "./files.js";
import { count } from "./format.js";
import { actionForm } from "./forms.js";
import { optionControl, optionGroup } from "./options.js";
import { table } from "./tables.js";

const MOST_LEVELS = 12;

/** List a category's first levels, and then those that came with later versions. */
function levelsText({ levels, added_levels: added = 0 }) {
  const listed = (some) =>
    some.slice(0, MOST_LEVELS).join(", ") +
    (some.length > MOST_LEVELS ? ` and ${some.length - MOST_LEVELS} more` : "");
  const [first, later] = [
    levels.slice(0, levels.length - added),
    levels.slice(levels.length - added),
  ];
  return [listed(first), added > 0 && h("div", {}, badge("added", "good"), " ", listed(later))];
}

function columnRows({ inputs, counted = [], by, left_out: leftOut = {} }) {
  const line = (column, kind, detail) => [
    [column.name, column.added && [" ", badge("added", "good")]],
    kind,
    [
      detail,
      column.former_names?.length > 0 && h("small", {}, `Was ${column.former_names.join(", ")}.`),
      column.optional && h("small", {}, "A table may lack it."),
    ],
  ];
  const sketched = (one) =>
    one.levels
      ? line(one, "category", levelsText(one))
      : line(one, one.time ? "time" : "number", one.knee && "On a log scale.");
  return [
    ...inputs.filter((one) => !one.part).map(sketched),
    ...(by ? [line({ name: by }, "groups", "Each value has sums of its own.")] : []),
    ...counted.map((one) => line(one, "many values", "Only the commonest are kept.")),
    ...Object.entries(leftOut).map(([name, why]) => line({ name }, "left out", `Since ${why}.`)),
  ];
}

export function specView(collection) {
  const { route, role } = collection;
  async function read() {
    await collection.refresh();
    return role === "admin" ? Object.keys(await get([...route, "summaries"])) : [];
  }
  const version = () => collection.fingerprint;
  const [[columns, versions, waiting], loading] = following(
    read,
    [version, () => columnsCard(collection)],
    [version, () => versionsCard(collection)],
    [
      (sites) => sites,
      (sites, update) => sites.length > 0 && waitingCard(collection, sites, update),
    ],
  );
  const change = role === "admin" && card("Change the columns", extensionForm(collection));
  return [loading, waiting, h("div.halves", {}, columns, stack(versions, change))];
}

const columnsCard = (collection) =>
  card(
    "Columns",
    table(
      "Columns of the spec",
      ["Column", "Kind", "Levels and notes"],
      columnRows(collection.spec),
    ),
    downloads(collection, {}, ["spec"]),
  );

async function versionsCard({ route }) {
  const gains = (await get([...route, "spec", "versions"])).map(({ added }, at) => [
    String(at + 1),
    at ? added.map((phrase) => h("div", {}, phrase)) : "the first columns",
  ]);
  return card(
    "Versions",
    table("Versions", ["Version", "Added"], gains.reverse(), 5),
    muted(
      "Earlier rows have no value in a later column, and count as (other) where their level came later.",
    ),
  );
}

async function extend(collection, body) {
  const { added } = await (await send("POST", [...collection.route, "spec"], { body })).json();
  const text = added.length ? `The spec gained ${added.join("; ")}.` : "The spec needed no change.";
  await collection.announce(notice("done", text));
}

function waitingCard(collection, sites, update) {
  const place = stack();
  const work = () => extend(collection, {}).then(update);
  return card(
    "Sites ask for more",
    h("p", {}, `Summaries of ${count(sites.length, "site")} wait: ${sites.join(", ")}.`),
    row(button("Add their columns and levels", () => show(place, "Extending…", work))),
    place,
  );
}

function extensionForm(collection) {
  const { ExtensionRequest, ReadOptions } = collection.api.components.schemas;
  const rename = optionControl("rename", ExtensionRequest.properties.rename, {
    placeholder: "old=new, old=new",
    hint: "Tables may then use either name.",
  });
  const zone = dropZone("Drop a table to take its new columns and levels, and none of its rows", {
    required: false,
    note: "The service keeps only what the spec gains.",
  });
  const read = optionGroup(ReadOptions.properties);
  async function work() {
    const summarised = async (body) => {
      const query = { ...read.value(), source: body.name };
      return (await send("POST", ["summaries"], { query, body })).json();
    };
    const summaries = await Promise.all((await zone.files()).map(summarised));
    if (!summaries.length && !rename.value()) throw new Refusal("Give a new name, or a table.");
    await extend(collection, { rename: rename.value(), summaries });
  }
  return actionForm(
    "Extending…",
    work,
    group({ rename }, "div.stack").element,
    zone.element,
    more("How to read the file", read.element),
    submit("Change"),
  );
}

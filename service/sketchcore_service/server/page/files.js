// Choosing files, and the site that each comes from.

import { Refusal } from "./api.js";
import { entry } from "./controls.js";
import { fill, h, muted, stack } from "./dom.js";

const MOST_NAMED_SITES = 8;
const KEPT = "The service keeps the sketch, and not the rows.";

export const isSketch = (file) => /\.(sketch|zarr\.zip)$/i.test(file.name);
export const stem = (file) => file.name.replace(/(?<=.)\..*/, "");

export async function isSpec(file) {
  const head = /\.json$/i.test(file.name) ? await file.slice(0, 200).text() : "";
  return /^\s*\{\s*"version":\s*\d+,\s*"inputs":/.test(head);
}

/** A name that fits in one segment of a URL. */
export const nameControl = (label, attributes) =>
  entry(label, {
    required: true,
    maxlength: 200,
    pattern: "(?! *\\.+ *$)[^\\/]+",
    title: "Any text without /",
    ...attributes,
  });

/** A site's name. It offers the known ones, and takes "South" for a known "south". */
export function siteControl(collection, label = "Site", value = undefined) {
  const known = () => Object.keys(collection?.sites ?? {});
  const parse = (text) =>
    known().find((name) => name === text) ??
    known().find((name) => name.toLowerCase() === text.toLowerCase()) ??
    text;
  const control = nameControl(label, {
    value: collection?.site ?? (value && parse(value)),
    readonly: Boolean(collection?.site),
    hint: "Who the rows come from.",
    autocomplete: "off",
    suggestions: [],
    parse,
  });
  function offerKnown() {
    const named = known().slice(0, MOST_NAMED_SITES);
    if (named.length < known().length) named.push("…");
    control.suggest(known());
    if (named.length && !collection.site) fill(control.help, `Known sites: ${named.join(", ")}.`);
  }
  offerKnown();
  collection?.watchers.add(offerKnown);
  return control;
}

/** A place to drop files. `files()` refuses one that has changed since it was chosen. */
export function dropZone(
  prompt,
  { multiple = false, required = true, note = KEPT, onpick = () => {} } = {},
) {
  const input = h("input", {
    type: "file",
    required,
    multiple,
    "aria-label": multiple ? "Files" : "File",
    onchange: () => input.files.length && onpick([...input.files]),
  });
  const element = h(
    "div.drop",
    {
      ondragover: () => element.classList.add("over"),
      ondragleave: () => element.classList.remove("over"),
      ondrop({ dataTransfer: { files } }) {
        element.classList.remove("over");
        if (!files.length) return;
        input.files = files;
        onpick([...files]);
      },
    },
    h("p", {}, prompt),
    input,
    muted(note),
  );

  async function files() {
    if (input.files.length > 1 && !multiple) throw new Refusal("Choose one file here.");
    for (const file of input.files) {
      await file
        .slice(0, 1)
        .arrayBuffer()
        .catch(() => {
          input.value = "";
          throw new Refusal(`${file.name} has changed since it was chosen. Choose it again.`);
        });
    }
    return [...input.files];
  }
  return { element, files };
}

/** Files, each with its site. One file takes the field "Site"; several each get their own. */
export function sitedFiles(prompt, collection, onpick = () => {}) {
  const single = siteControl(collection, "Site", collection ? undefined : "default");
  const fields = h("div.fields", {}, single.element);
  let sites = new Map();

  async function picked(files) {
    const specs = await Promise.all(files.map(isSpec));
    const tables = files.filter((_, at) => collection || !specs[at]);
    const own = (file) => siteControl(collection, `Site of ${file.name}`, stem(file));
    sites = new Map(tables.map((file) => [file, tables.length > 1 ? own(file) : single]));
    fill(
      fields,
      [...sites.values()].map((site) => site.element),
    );
    onpick(files);
  }

  const zone = dropZone(prompt, { multiple: true, onpick: picked });
  return {
    files: zone.files,
    siteOf: (file) => sites.get(file)?.value(),
    element: stack(zone.element, fields),
  };
}

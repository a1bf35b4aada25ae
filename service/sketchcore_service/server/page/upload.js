// Sending a dropped file to a collection.

import { send } from "./api.js";
import { entry, form, group, submit } from "./controls.js";
import { h, more, muted, notice, stack, warnings } from "./dom.js";
import { count } from "./format.js";
import { optionGroup } from "./options.js";
import { routeTo } from "./router.js";

export const isSketch = (file) => /\.(sketch|zarr\.zip)$/i.test(file.name);

/** A name that fits in one segment of a URL. */
export const nameControl = (label, attributes) =>
  entry(label, {
    required: true,
    maxlength: 200,
    pattern: "(?! *\\.+ *$)[^\\/]+",
    title: "Any text without /",
    ...attributes,
  });

export function dropZone(onpick = () => {}) {
  const input = h("input", {
    type: "file",
    required: true,
    "aria-label": "Table or sketch file",
    onchange: onpick,
  });
  const element = h(
    "div.drop",
    {
      ondragover: () => element.classList.add("over"),
      ondragleave: () => element.classList.remove("over"),
      ondrop(event) {
        element.classList.remove("over");
        if (!event.dataTransfer.files.length) return;
        const first = new DataTransfer();
        first.items.add(event.dataTransfer.files[0]);
        input.files = first.files;
        onpick();
      },
    },
    h("p", {}, "Drop a CSV, Parquet, JSON or sketch file here"),
    input,
    muted("The service keeps the sketch, and not the rows."),
  );
  return { element, value: () => input.files[0] };
}

/** The options for rows: how to read them, and how to split them by time. */
export function rowOptions(api) {
  const { ReadOptions, JobRequest } = api.components.schemas;
  const forFiles = Object.keys(ReadOptions.properties).filter((name) => name !== "sql");
  const read = optionGroup(ReadOptions.properties, forFiles);
  const split = optionGroup(JobRequest.properties, ["time_column", "period", "zone"]);
  return {
    read,
    split,
    element: [more("Split by time", split.element), more("How to read the file", read.element)],
  };
}

export async function contribute(name, site, file, { read, split }) {
  const [route, query] = isSketch(file)
    ? ["contributions", {}]
    : ["rows", { ...read.value(), ...split.value(), source: file.name.slice(-200) }];
  const response = await send("POST", ["collections", name, "sites", site, route], {
    query,
    body: file,
  });
  const { outcome, count: rows, new: added, skipped, warnings: messages } = await response.json();
  const told =
    outcome === "replayed"
      ? `These ${count(rows, "row")} were already counted, so nothing changed.`
      : `Added ${count(added, "row")} to site ${site}${skipped ? `, and skipped ${count(skipped, "row")}` : ""}.`;
  return [
    notice("done", told, " ", h("a", { href: routeTo(name) }, `Open ${name}`)),
    warnings(messages),
  ];
}

export function addFileForm({ name, site: tokenSite, api, refresh }) {
  const [file, options, place] = [dropZone(), rowOptions(api), stack()];
  const site = nameControl("Site", {
    value: tokenSite,
    readonly: Boolean(tokenSite),
    hint: "Who the rows come from.",
  });
  async function work() {
    const receipt = await contribute(name, site.value(), file.value(), options);
    await refresh();
    return receipt;
  }
  return form(
    "form.stack",
    { place, activity: "Sketching…", work },
    file.element,
    group({ site }).element,
    options.element,
    submit("Add"),
    place,
  );
}

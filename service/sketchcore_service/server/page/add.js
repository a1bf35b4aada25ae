// The three ways to add rows to a collection.

import { send } from "./api.js";
import { entry, form, group, submit } from "./controls.js";
import { card, h, muted, notice, stack } from "./dom.js";
import { routeTo } from "./router.js";
import { addFileForm, nameControl, rowOptions } from "./upload.js";

export function addView(collection) {
  return h(
    "div.halves",
    {},
    card(
      "Send a file",
      muted(
        `It needs these columns: ${[...collection.columns, collection.by].filter(Boolean).join(", ")}.`,
      ),
      addFileForm(collection),
    ),
    stack(
      card("Keep the rows where they are", pushCommand(collection)),
      collection.role === "admin" && card("Sketch a table on the server", jobForm(collection)),
    ),
  );
}

function pushCommand({ name }) {
  // With its apostrophes encoded too, any name is safe inside a shell's single quotes.
  const url = new URL(
    `v1/collections/${encodeURIComponent(name).replaceAll("'", "%27")}`,
    location,
  );
  return [
    muted("This sketches a table on the site's own machine, and sends only the sketch."),
    h("pre", {}, h("code", {}, `sketchcore push table.csv '${url}' --site SITE`)),
  ];
}

function jobForm({ name, api, refresh }) {
  const source = entry("Source", {
    required: true,
    hint: "A file, folder or glob under --data-root.",
  });
  const fields = group({ source, site: nameControl("For site", { value: "default" }) });
  const [options, place] = [rowOptions(api), stack()];
  async function work() {
    const body = { ...fields.value(), ...options.split.value(), read: options.read.value() };
    await send("POST", ["collections", name, "jobs"], { body });
    await refresh();
    location.hash = routeTo(name);
    return notice("done", "The job was started. The overview shows its progress.");
  }
  return form(
    "form.stack",
    { place, activity: "Starting…", work },
    fields.element,
    options.element,
    submit("Start job"),
    place,
  );
}

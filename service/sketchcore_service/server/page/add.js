// The three ways to add rows to a collection.

import { send } from "./api.js";
import { entry, group, submit } from "./controls.js";
import { card, h, muted, notice, stack } from "./dom.js";
import { siteControl, sitedFiles } from "./files.js";
import { actionForm, previewButton } from "./forms.js";
import { contributeAll, rowOptions } from "./upload.js";

export function addView(collection) {
  return h(
    "div.halves",
    {},
    card(
      "Send files",
      muted(`They need these columns: ${collection.needed.join(", ")}.`),
      filesForm(collection),
    ),
    stack(
      card(
        "Keep the rows where they are",
        muted(
          "This sketches a table on the site's own machine, and sends only the sketch. Under a site's token, that is a private release.",
        ),
        command(collection, (url) => `push table.csv ${url} --site SITE`),
      ),
      collection.role === "admin" && card("Sketch a table on the server", jobForm(collection)),
    ),
  );
}

/** Show a command, which `write` makes from the collection's URL. */
export function command({ name }, write) {
  // With its apostrophes encoded too, any name is safe inside a shell's single quotes.
  const url = new URL(
    `v1/collections/${encodeURIComponent(name).replaceAll("'", "%27")}`,
    location,
  );
  return h("pre", {}, h("code", {}, `sketchcore ${write(`'${url}'`)}`));
}

function filesForm(collection) {
  const chosen = sitedFiles("Drop CSV, Parquet, JSON or sketch files here", collection);
  const options = rowOptions(collection);
  options.timing.open = Boolean(collection.period);
  options.time.time_column.input.placeholder = collection.time_column ?? "";
  async function work(place, isPreview) {
    const { content } = await contributeAll(collection.name, chosen, options, place, !!isPreview);
    await collection.refresh();
    return content;
  }
  const buttons = submit("Add", previewButton());
  return actionForm("Sketching…", work, chosen.element, options.element, buttons);
}

function jobForm(collection) {
  const source = entry("Source", {
    required: true,
    hint: "A file, folder or glob under --data-root.",
  });
  const fields = group({ source, site: siteControl(collection, "For site", "default") });
  const options = rowOptions(collection);
  async function work(_, isPreview) {
    const body = {
      ...fields.value(),
      ...options.placement(),
      read: options.read.value(),
      dry_run: !!isPreview,
    };
    await send("POST", [...collection.route, "jobs"], { body });
    return notice("done", "The job was started. Its progress is shown at the top of this view.");
  }
  const buttons = submit("Start job", previewButton());
  return actionForm("Starting…", work, fields.element, options.element, buttons);
}

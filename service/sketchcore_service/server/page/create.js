// Starting a collection from a file: its spec, the collection, and its first contribution.

import { send } from "./api.js";
import { choices, form, group, submit } from "./controls.js";
import { more, muted, show, stack, warnings } from "./dom.js";
import { warningsOf } from "./downloads.js";
import { optionGroup } from "./options.js";
import { contribute, dropZone, isSketch, nameControl, rowOptions } from "./upload.js";

const SPEC_OPTIONS = ["by", "categories", "log", "missing", "size", "extremes"];

export function newCollectionForm(api, refresh) {
  const [file, options, preview, place] = [dropZone(inspect), rowOptions(api), stack(), stack()];
  const design = optionGroup(api.components.schemas.SpecRequest.properties, SPEC_OPTIONS);
  const name = nameControl("Collection name");
  const site = nameControl("Site", { value: "default", hint: "Who the rows come from." });
  let [columns, inspection, inspections] = [undefined, undefined, 0];

  function makeSpec(chosen) {
    const query = { ...options.read.value(), ...design.value(), columns: chosen };
    return send("POST", ["specs"], {
      query: isSketch(file.value()) ? {} : query,
      body: file.value(),
    });
  }

  async function readColumns() {
    const turn = ++inspections;
    const response = await makeSpec();
    const names = (await response.json()).inputs.map((column) => column.name);
    if (isSketch(file.value())) return muted(`Columns: ${names.join(", ")}.`);
    if (turn !== inspections) return;
    const kept = names.filter((one) => !columns?.unticked().includes(one));
    columns = choices("Columns to sketch", names, kept.length ? kept : names, "columns");
    return [columns.element, warnings(warningsOf(response))];
  }

  function inspect() {
    if (!file.value()) return;
    name.input.value ||= file.value().name.replace(/\..*/, "");
    inspection = show(preview, "Reading the columns…", readColumns);
  }

  async function work() {
    await inspection;
    if (preview.querySelector("[role=alert]")) preview.replaceChildren(); // It is about to recur.
    const spec = await (
      await makeSpec(columns?.element.isConnected ? columns.value() : undefined)
    ).blob();
    const route = ["collections", name.value()];
    const created = (await send("PUT", route, { body: spec })).status === 201;
    const receipt = await contribute(name.value(), site.value(), file.value(), options).catch(
      async (error) => {
        // An empty collection left behind would refuse the next try, whose spec may differ.
        if (created && error.status === 422) await send("DELETE", route);
        throw error;
      },
    );
    await refresh();
    return receipt;
  }

  for (const { element } of [design, options.read]) element.addEventListener("change", inspect);
  return form(
    "form.stack",
    { place, activity: "Sketching…", work },
    file.element,
    preview,
    group({ name, site }).element,
    options.element,
    more("What to sketch", design.element),
    submit("Create"),
    place,
  );
}

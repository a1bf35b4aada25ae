// Controls made from the OpenAPI document, so that a new task or option needs no change here.

import { entry, group, menu } from "./controls.js";
import { words } from "./format.js";

const choiceText = (value) => ({ true: "yes", false: "no" })[value] ?? words(value).toLowerCase();

/** Write one part of a refusal. An option that it advises is named by its field on this page. */
export function spell(part) {
  if (typeof part === "string") return part;
  const { option, value } = part;
  const field = document.querySelector(`[data-option="${CSS.escape(option)}"]`);
  if (!field) {
    const setting = value == null ? "" : ` as “${value}”`;
    return `the option “${option}”${setting} (this page has no field for it, but the command line and Python do)`;
  }
  const label = field.querySelector("label, legend").textContent;
  const section = field.closest("details")?.querySelector("summary").textContent;
  const place = `the field “${label}”${section ? ` (under “${section}”)` : ""}`;
  if (value == null) return place;
  return `“${field.querySelector("select") ? choiceText(value) : value}” in ${place}`;
}

/** Return each task's schema by name, for a route such as "decode". */
export function taskSchemas(api, question) {
  const body = api.paths[`/v1/collections/{name}/${question}`].post.requestBody;
  const { mapping } = body.content["application/json"].schema.discriminator;
  const schemaAt = (path) => api.components.schemas[path.split("/").at(-1)];
  return Object.fromEntries(Object.entries(mapping).map(([task, path]) => [task, schemaAt(path)]));
}

/** Return one control for several properties of a schema. */
export function optionGroup(properties, names = Object.keys(properties)) {
  return group(
    Object.fromEntries(names.map((name) => [name, optionControl(name, properties[name])])),
  );
}

export function optionControl(name, schema, attributes = {}) {
  const kinds = (schema.anyOf ?? [schema]).filter((kind) => kind.type !== "null");
  const [label, hint, usual] = [words(name), schema.description, schema.default];
  const listed = kinds.flatMap(
    (kind) => kind.enum ?? kind.const ?? (kind.type === "boolean" ? [true, false] : []),
  );
  if (listed.length) {
    const others = listed.filter((one) => one !== usual).map((one) => [one, choiceText(one)]);
    const unset = [undefined, usual == null ? "default" : choiceText(usual)];
    return menu(label, [unset, ...others], { hint });
  }
  const [{ type, items, minimum: min, maximum: max }] = kinds;
  const common = { hint, placeholder: usual == null ? undefined : String(usual), ...attributes };
  if (type === "integer" || type === "number") {
    const step = type === "integer" ? 1 : "any";
    return entry(label, { type: "number", parse: Number, min, max, step, ...common });
  }
  if (type !== "array") return entry(label, common);
  const item = items.type === "string" ? (text) => text.trim() : Number;
  const parse = (text) => text.split(",").map(item);
  return entry(label, { ...common, parse, hint: `${hint} Separate several with commas.` });
}

// Controls made from the OpenAPI document, so that a new task or option needs no change here.

import { entry, group, menu } from "./controls.js";
import { words } from "./format.js";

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
    const text = (value) => ({ true: "yes", false: "no" })[value] ?? words(value).toLowerCase();
    const others = listed.filter((value) => value !== usual).map((value) => [value, text(value)]);
    return menu(label, [[undefined, usual == null ? "default" : text(usual)], ...others], { hint });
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

// Controls made from the OpenAPI document, so that a new task or option needs no change here.

import { entry, group, linesEntry, menu } from "./controls.js";
import { choiceText, listItems, words } from "./format.js";

// Lists whose items have commas of their own.
const IN_SQL = ["questions", "terms"];

/** Return each task's schema by name, for a route such as "decode". */
export function taskSchemas(api, question) {
  const body = api.paths[`/v1/collections/{name}/${question}`].post.requestBody;
  const { mapping } = body.content["application/json"].schema.discriminator;
  const schemaAt = (path) => api.components.schemas[path.split("/").at(-1)];
  return Object.fromEntries(Object.entries(mapping).map(([task, path]) => [task, schemaAt(path)]));
}

export const allBut = (properties, names) =>
  Object.keys(properties).filter((name) => !names.includes(name));

/** Return one control for several properties of a schema. They start with the given `values`. */
export function optionGroup(properties, names = Object.keys(properties), values = {}) {
  const control = (name) => optionControl(name, properties[name], { value: values[name] });
  return group(Object.fromEntries(names.map((name) => [name, control(name)])));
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
    return menu(label, [unset, ...others], { hint, chosen: attributes.value });
  }
  const [{ type, items, format, minimum: min, maximum: max }] = kinds;
  const example = format === "date-time" ? "2025-03-01T00:00:00Z" : usual;
  const common = {
    hint,
    placeholder: example == null ? undefined : String(example),
    ...attributes,
  };
  if (type === "integer" || type === "number") {
    const step = type === "integer" ? 1 : "any";
    return entry(label, { type: "number", parse: Number, min, max, step, ...common });
  }
  if (type === "object") {
    const pair = (text) => text.split(/=(.*)/s, 2).map((part) => part.trim());
    const parse = (text) =>
      Object.fromEntries(listItems(text).map((item) => [...pair(item), null]));
    return entry(label, {
      ...common,
      parse,
      placeholder: "column=level, column=level",
      ...attributes,
    });
  }
  if (type !== "array") return entry(label, common);
  if (IN_SQL.includes(name))
    return linesEntry(label, `${hint ?? ""} Put each on a line of its own.`);
  // What is not a number is sent as it is, for the service to say so.
  const item = (text) => (items.type === "string" || isNaN(text) ? text : Number(text));
  return entry(label, {
    ...common,
    "data-list": true,
    parse: (text) => listItems(text).map(item),
    hint: `${hint ?? ""} Separate several with commas.`,
  });
}

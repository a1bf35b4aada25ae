// Messages in the page's words: an option that one advises is named by its field.

import { choiceText, listItem, words } from "./format.js";

// Where an option's field is, if the view that shows the message has none.
const HOMES = {
  SpecRequest: "of a new collection",
  Policy: "under Settings",
  ReadOptions: "under Add data",
  JobRequest: "under Add data",
};
const homes = new Map();
// Advice for the shell that the page has a place for.
const PLACES = [
  [
    /`sketchcore collection extend URL`(, or `collection.extend`)?/g,
    "“Change the columns” (under Spec)",
  ],
  [/--rename '(.+?)'(?= if)/g, "“$1” in the field “Rename”"],
  [/: `sketchcore collection create .*/g, " under Collections."],
];
const placed = (text) => PLACES.reduce((all, pair) => all.replace(...pair), text);

export function learnOptions({ components: { schemas } }) {
  for (const [schema, home] of Object.entries(HOMES))
    for (const option of Object.keys(schemas[schema].properties)) homes.set(option, home);
}

function fieldNear(place, option) {
  for (let scope = place; scope && scope.tagName !== "MAIN"; scope = scope.parentElement) {
    const fields = scope.querySelectorAll(`[data-option="${CSS.escape(option)}"]`);
    const field = [...fields].find((one) => !one.closest("[hidden]"));
    if (field) return field;
  }
}

function spell({ option, value }, place, before = "") {
  // A view may have a field of its own by the name of one of the spec's.
  const isOfSpec = /\bspec (made )?with\b[^.]*$/.test(before) && !place?.closest("[data-new]");
  const field = isOfSpec ? undefined : fieldNear(place, option);
  if (!field && option === "last") return "“the windows before” in the field “Held against”";
  if (!field && !homes.has(option)) {
    const flag = `--${option.replaceAll("_", "-")}`;
    return `${value == null ? flag : `${flag} ${value}`} to the sketchcore command`;
  }
  const section = field?.closest("details");
  if (section) section.open = true;
  const label = field?.querySelector("label, legend").textContent ?? words(option);
  const where = section ? `under “${section.firstChild.textContent}”` : !field && homes.get(option);
  const named = `“${label}”${where ? ` (${where})` : ""}`;
  if (value == null) return named;
  const isChoice = typeof value === "boolean" || field?.querySelector("select");
  const typed = field?.querySelector("[data-list]") ? listItem(String(value)) : value;
  return `“${isChoice ? choiceText(value) : typed}” in the field ${named}`;
}

/** Write a refusal that is shown in `place`, and open the sections that it points to. */
export const spelled = (parts, place) =>
  parts.reduce(
    (text, part) => text + (typeof part === "string" ? placed(part) : spell(part, place, text)),
    "",
  );

// A warning comes as text, with its options as a query string or JSON would have them.
const IN_QUERY = /(?<=\b(?:[Pp]ass|[Uu]se|with|in|or|as) )([a-z_]+)=(\.\.\.|\S*[^\s.,;])/g;
const IN_JSON = /(?:"read": \{)?"([a-z_]+)": (\.\.\.|"(?:[^"\\]|\\.)*"|[\w-]+)\}?/g;

export function inPlainWords(message) {
  const named = (decode) => (whole, option, text) =>
    homes.has(option) ? spell({ option, value: text === "..." ? null : decode(text) }) : whole;
  const flag = (text) => ({ true: true, false: false })[text];
  const unescaped = (text) => new URLSearchParams(`value=${text}`).get("value");
  return placed(message)
    .replace(
      IN_QUERY,
      named((text) => flag(text) ?? unescaped(text)),
    )
    .replace(
      IN_JSON,
      named((text) => flag(text) ?? text.replace(/^"|"$/g, "")),
    );
}

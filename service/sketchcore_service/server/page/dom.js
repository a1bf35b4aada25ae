// Building elements. Text only ever becomes a text node, so users' names cannot become markup.

import { number } from "./format.js";

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Make an element from "tag.class.class", its attributes and `on...` listeners, and children. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

export const stack = (...children) => h("div.stack", {}, children);
export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), children);
export const muted = (...text) => h("p.muted", {}, text);
export const empty = (...text) => h("p.empty", {}, text);
export const notice = (kind, ...text) =>
  h(`p.notice.${kind}`, { role: kind === "error" ? "alert" : "status" }, text);
export const warnings = (messages) => [...new Set(messages)].map((text) => notice("warning", text));
export const more = (title, ...children) =>
  h("details", {}, h("summary", {}, title), stack(children));

const shown = (value) => (typeof value === "number" ? number(value) : (value ?? "–"));

/** Show headline figures, given as [name, value] pairs. */
export const figures = (...pairs) =>
  h(
    "dl.figures",
    {},
    pairs
      .filter(Boolean)
      .map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, shown(value)))),
  );

/** Mark text, such as a percentage, to be aligned in a table as numbers are. */
export const numeral = (text) => h("data", {}, text);
const isNumber = (cell) => typeof cell === "number" || cell instanceof HTMLDataElement;

export function table(title, header, rows) {
  const kinds = header.map((_, at) => (rows.some((row) => isNumber(row[at])) ? ".number" : ""));
  const line = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell, at) => h(tag + kinds[at], {}, shown(cell))),
    );
  const content = h(
    "table",
    {},
    h("thead", {}, line("th", header)),
    h(
      "tbody",
      {},
      rows.map((row) => line("td", row)),
    ),
  );
  return h("div.scroller", { tabindex: 0, role: "group", "aria-label": title }, content);
}

const latest = new WeakMap();

/** Fill `place` with what `work` gives, or with its error. A later call supersedes an earlier. */
export async function show(place, activity, work) {
  const busy = h("p.busy", { role: "status" }, h("progress", { "aria-label": activity }), activity);
  latest.set(place, busy);
  fill(place, busy);
  const content = await (async () => work())().catch((error) => {
    // Refusals are the user's to read. Anything else is a fault of the page.
    if (error.status === undefined) console.error(error);
    return notice("error", error.message);
  });
  if (latest.get(place) === busy) fill(place, content);
}

/** Return a place that fills itself once `work` is done. */
export function later(activity, work) {
  const place = stack();
  show(place, activity, work);
  return place;
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

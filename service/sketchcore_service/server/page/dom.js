// Building elements. Text only ever becomes a text node, so users' names cannot become markup.

import { inPlainWords, spelled } from "./advice.js";
import { number } from "./format.js";

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Make an element from "tag.class.class", its attributes and `on...` listeners, and children. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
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
export const row = (...children) => h("div.row", {}, children);
export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), children);
export const muted = (...text) => h("p.muted", {}, text);
export const empty = (...text) => h("p.empty", {}, text);
export const link = (href, ...text) => h("a", { href }, text);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, {}, text);
export const notice = (kind, ...text) =>
  h(`p.notice.${kind}`, { role: kind === "error" ? "alert" : "status" }, text);
export const warnings = (messages) =>
  [...new Set(messages)].map((text) => notice("warning", inPlainWords(text)));
export const more = (title, ...children) =>
  h("details", {}, h("summary", {}, title), stack(children));

/** Show figures, given as [name, value] pairs. */
export function figures(pairs, selector = "dl.figures") {
  const shown = (value) => (typeof value === "number" ? number(value) : (value ?? "–"));
  const figure = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, shown(value)));
  return h(selector, {}, pairs.filter(Boolean).map(figure));
}

/** Return the notice of a failure that will be shown in `place`. */
export function failure(error, place, subject = "") {
  // Refusals are the user's to read. Anything else is a fault of the page.
  if (!error.parts) console.error(error);
  return notice("error", subject, error.parts ? spelled(error.parts, place) : error.message);
}

const latest = new WeakMap();

/**
 * Fill `place` with what `work` gives, or with its error. A later call supersedes an earlier one,
 * and aborts the signal that its work was given. With no `activity`, the old content stays until
 * the new is ready.
 */
export async function show(place, activity, work) {
  latest.get(place)?.abort();
  const { signal } = latest.set(place, new AbortController()).get(place);
  if (activity) {
    const bar = h("progress", { "aria-label": activity });
    fill(place, h("p.busy", { role: "status" }, bar, activity));
  }
  const content = await (async () => work(signal))().catch(
    (error) => signal.aborted || failure(error, place),
  );
  if (!signal.aborted) keepingPlace(place, () => fill(place, content));
}

/** Keep the keyboard's focus, and the open sections, while content is swapped for its like. */
function keepingPlace(place, swap) {
  const all = (selector) => [...place.querySelectorAll(selector)];
  const nameOf = (one) => one.labels?.[0]?.textContent ?? one.ariaLabel ?? one.textContent;
  const opened = all("details[open] > summary").map(nameOf);
  const focused = place.contains(document.activeElement) && document.activeElement;
  const name = focused && nameOf(focused);
  swap();
  for (const one of all("summary")) one.parentElement.open ||= opened.includes(nameOf(one));
  if (!focused || focused.isConnected) return;
  const twin = all(focused.tagName).find((one) => nameOf(one) === name);
  twin?.focus({ preventScroll: true });
}

/** Return a place that fills itself once `work` is done. */
export function later(activity, work) {
  const place = stack();
  show(place, activity, work);
  return place;
}

/** Show in `place` what the user has just asked for, and scroll to it if it is out of sight. */
export async function reveal(place, activity, work) {
  function bringIntoView() {
    const { top, bottom } = place.getBoundingClientRect();
    if (top < 0 || (top > 0.6 * innerHeight && bottom > innerHeight)) place.scrollIntoView();
  }
  const shown = show(place, activity, work);
  bringIntoView();
  const from = scrollY;
  await shown;
  if (scrollY === from) bringIntoView();
}

/** Do `work` again and again, for as long as `element` is on the page and can be seen. */
export function keepDoing(element, work, pause = () => 2000) {
  setTimeout(async () => {
    if (!element.isConnected) return;
    if (!document.hidden && !element.parentElement.closest("[hidden]")) await work();
    keepDoing(element, work, pause);
  }, pause());
}

/**
 * Return places that follow what `read` gives. Each is given as [pick, draw], and is drawn again
 * when the part that it picks has changed. `draw` also gets a function that reads again at once.
 */
export function following(read, ...parts) {
  const [places, drawn] = [parts.map(() => stack()), []];
  async function update() {
    const whole = await read();
    const drawings = parts.map(([pick, draw], at) => {
      const [part, before] = [pick(whole), drawn[at]];
      drawn[at] = JSON.stringify(part ?? null);
      if (drawn[at] !== before)
        return show(places[at], !before && "Loading…", () => draw(part, update));
    });
    await Promise.all(drawings);
  }
  keepDoing(places[0], () => update().catch(() => {}));
  return [places, later(null, update)];
}

/** Return the one of `all` that an address names, or the first if it names none. */
export const named = (all, key, name) => all.find((one) => !name || one[key] === name);

export const unknown = (what, name) =>
  name && notice("error", `There is no ${what} “${name}”. It may have been deleted.`);

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

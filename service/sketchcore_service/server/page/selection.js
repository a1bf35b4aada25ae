// Choosing a part of a collection: its sites, groups and times.

import { choices, entry, group } from "./controls.js";
import { more } from "./dom.js";
import { DAY, day, minute, momentOf, spanText } from "./time.js";

/** Return the first and last moments that some contributions or sites cover, in milliseconds. */
export const timeSpan = (parts) => [
  parts.reduce((first, { start }) => Math.min(first, Date.parse(start)), Infinity),
  parts.reduce((last, { end }) => Math.max(last, Date.parse(end)), -Infinity),
];

/** Controls for a start and an end: whole days with the last included, or else minutes. */
export function timeControls({ sites, period, zone }, usual = {}) {
  const [first, last] = timeSpan(Object.values(sites));
  const byDay = period ? period !== "hour" : last - first > 3 * DAY;
  const control = (label, moment, isEnd) =>
    entry(`${label} (${zone})`, {
      type: byDay ? "date" : "datetime-local",
      value:
        moment &&
        (byDay ? day(new Date(moment) - isEnd, zone) : minute(moment, zone).replace(" ", "T")),
      max: byDay ? "9999-12-30" : "9999-12-30T00:00",
      parse: (text) => new Date(momentOf(text, zone, byDay ? isEnd : 0)).toISOString(),
    });
  return {
    start: control("From", usual.start, 0),
    end: control(byDay ? "To" : "Before", usual.end, 1),
  };
}

export function selectionControl(collection, usual = {}, { timed = true } = {}) {
  const [sites, { groups }] = [Object.keys(collection.sites), collection];
  const controls = {
    sites: sites.length > 1 && choices("Sites", sites, usual.sites),
    groups: groups.length > 1 && choices(collection.by, groups, usual.groups),
    ...(timed && collection.contributions > 1 && timeControls(collection, usual)),
  };
  const { element, value: chosen } = group(controls, "div.stack");

  function value() {
    const { sites: ticked, ...rest } = chosen();
    const others = controls.sites ? controls.sites.unticked() : [];
    if (ticked?.length > 2 && others.length === 1) return { ...rest, exclude_sites: others };
    return chosen();
  }
  return { element, value, isEmpty: !element.hasChildNodes() };
}

/** The rows for a question. To a site's token, all other sites are one. */
export function rowsControl(collection) {
  const { site, ownSelection, allRows } = collection;
  const selection = selectionControl(collection);
  const hasBoth = site && site in collection.sites && !allRows.sites;
  const whose = group({ rows: hasBoth && choices("Rows", ["yours", "other sites'"]) }, "div.stack");

  function value() {
    const [only] = whose.value().rows ?? [];
    const sites = !only ? allRows : only === "yours" ? ownSelection : { exclude_sites: [site] };
    return { ...selection.value(), ...sites };
  }
  const isEmpty = selection.isEmpty && !whose.controls.rows;
  return { value, element: !isEmpty && more("Rows to use", whose.element, selection.element) };
}

/** Name a selection in a few words. */
export function describe({ zone }, selection) {
  const { sites, exclude_sites: excluded, groups, start, end, windows = [] } = selection;
  const times = [windows.length > 1 && `${windows.length} spans`, spanText(start, end, zone)];
  const others = excluded && `all but ${excluded.join(", ")}`;
  const parts = [sites?.join(", "), others, groups?.join(", "), ...times];
  return parts.filter(Boolean).join(", ") || "all rows";
}

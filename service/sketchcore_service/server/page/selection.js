// Choosing a part of a collection: its sites, groups and times.

import { choices, entry, group } from "./controls.js";
import { day } from "./format.js";

export const DAY = 86_400_000;

/** Return the first and last moments that the collection covers, in milliseconds. */
export function timeSpan(collection) {
  const sites = Object.values(collection.sites);
  return [
    Math.min(...sites.map((site) => Date.parse(site.start))),
    Math.max(...sites.map((site) => Date.parse(site.end))),
  ];
}

/** A day, or a minute if the collection is short. `moment` is in milliseconds. */
export function timeControl(collection, label, moment) {
  const [first, last] = timeSpan(collection);
  const byDay = last - first > 3 * DAY;
  const time = moment && new Date(moment).toISOString();
  return entry(`${label} (UTC)`, {
    type: byDay ? "date" : "datetime-local",
    value: time && (byDay ? day(time) : time.slice(0, 16)),
    parse: (text) => `${text}${byDay ? "T00:00" : ""}:00Z`,
  });
}

export function selectionControl(collection, usual = {}, { timed = true } = {}) {
  const [sites, groups] = [Object.keys(collection.sites), Object.keys(collection.info.groups)];
  const controls = {
    sites: sites.length > 1 && choices("Sites", sites, usual.sites),
    groups: groups.length > 1 && choices(collection.by, groups, usual.groups),
    start: timed && collection.contributions > 1 && timeControl(collection, "From", usual.start),
    end: timed && collection.contributions > 1 && timeControl(collection, "Before", usual.end),
  };
  return group(controls, "div.stack");
}

/** Name a selection in a few words. */
export function describe({ sites, exclude_sites: excluded, groups, start, end }) {
  const time = (text) => text.replace(/(T00:00)?:00(Z|\+00:00)$/, "").replace("T", " ");
  const times =
    start && end
      ? `${time(start)} until ${time(end)}`
      : (start && `from ${time(start)}`) || (end && `before ${time(end)}`);
  const others = excluded && `all but ${excluded.join(", ")}`;
  const parts = [sites?.join(", "), others, groups?.join(", "), times];
  return parts.filter(Boolean).join(", ") || "all rows";
}

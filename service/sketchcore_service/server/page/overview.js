// What a collection holds: rows by site and over time, its columns, and its jobs.

import { chart, colour, label, namedAxis } from "./charts.js";
import { card, empty, h, later, muted, notice, table, warnings } from "./dom.js";
import { downloads } from "./downloads.js";
import { day, number } from "./format.js";
import { jobsCard } from "./jobs.js";
import { routeTo } from "./router.js";
import { timeline } from "./timeline.js";

const CHARTED_SITES = 12;

export function noRows({ name, role, columns }) {
  const add = role !== "reader" && [
    " ",
    h("a", { href: routeTo(name, "add") }, "Add a table or a sketch"),
    ".",
  ];
  return empty(`No rows yet. They need these columns: ${columns.join(", ")}.`, add);
}

export function overview(collection) {
  const jobs = collection.role !== "site" && jobsCard(collection);
  if (!Object.keys(collection.sites).length) return [jobs, noRows(collection)];
  return [
    jobs,
    h(
      "div.halves",
      {},
      card("Rows by site", sites(collection)),
      card(
        "Rows over time",
        later("Counting…", () => timeline(collection)),
      ),
    ),
    card("Columns", columns(collection), downloads(collection, collection.ownSelection, ["spec", "sketch"])),
    warnings(collection.warnings),
  ];
}

function sites({ sites }) {
  const bySize = Object.entries(sites).sort(([, a], [, b]) => b.count - a.count);
  const charted = bySize.slice(0, CHARTED_SITES);
  const bars = {
    type: "bar",
    orientation: "h",
    x: charted.map(([, site]) => site.count),
    marker: { color: charted.map((_, at) => colour(at)) },
    hovertext: charted.map(([name, site]) => `${label(name)}: ${number(site.count)} rows`),
    hoverinfo: "text",
  };
  const y = {
    ...namedAxis(charted.map(([name]) => name)),
    autorange: "reversed",
    ticklabelstandoff: 6,
  };
  const drawn = chart("Rows by site", [bars], { x: { title: "rows" }, y });
  drawn.style.height = `${4 + 1.8 * charted.length}rem`;
  const date = (time) => h("time", {}, day(time));
  const rows = bySize.map(([name, site]) => [
    name,
    site.count,
    site.skipped,
    date(site.start),
    date(site.end),
  ]);
  return [drawn, table("Sites", ["Site", "Rows", "Skipped", "From", "To"], rows)];
}

function columns({ info, by, skipped }) {
  if (info.refusal) return notice("warning", info.refusal);
  const mark = (at, names, text) => (names.includes(info.coordinates[at]) ? ` (${text})` : "");
  const rows = info.mean.map((mean, at) => [
    info.coordinates[at] + mark(at, info.log, "log scale") + mark(at, info.filled, "filled in"),
    mean,
    Math.sqrt(Math.max(0, info.covariance[at][at])),
    info.minimum?.[at],
    info.maximum?.[at],
    info.missing[info.coordinates[at]] ?? 0,
  ]);
  return [
    table("Columns", ["Column", "Mean", "Deviation", "Least", "Greatest", "Missing"], rows),
    skipped > 0 && muted(`${number(skipped)} rows lacked a value, and are left out of the sketch.`),
    info.kind === "noisy" && muted("These figures carry noise, added for privacy."),
    by && table("Groups", [by, "Rows"], Object.entries(info.groups)),
  ];
}

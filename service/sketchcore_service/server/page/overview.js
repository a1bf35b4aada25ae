// What a collection holds: rows by site and over time, a profile of its columns, and its files.

import { barChart, colour } from "./charts.js";
import { card, empty, h, link, show, stack, warnings } from "./dom.js";
import { downloads, syntheticRows } from "./downloads.js";
import { profile } from "./profile.js";
import { routeTo } from "./router.js";
import { table, unbroken } from "./tables.js";
import { day } from "./time.js";
import { timeline } from "./timeline.js";

const CHARTED_SITES = 12;

export function noRows({ name, role, needed }) {
  const add = role !== "reader" && [
    " ",
    link(routeTo(name, "add"), "Add a table or a sketch"),
    ".",
  ];
  return empty(`No rows yet. They need these columns: ${needed.join(", ")}.`, add);
}

/** Each card shows when it is ready. One that is drawn `again` keeps the old until all are. */
export async function overview(collection, address, again) {
  const hasOwn = Object.keys(collection.sites).length > 0;
  if (!hasOwn && !collection.count) return [noRows(collection), warnings(collection.warnings)];
  const [times, columns] = [stack(), stack()];
  const drawn = [
    hasOwn && show(times, "Counting the rows…", () => timeline(collection, address)),
    show(columns, "Describing the columns…", () => profile(collection, address)),
  ];
  if (again) await Promise.all(drawn);
  const { allRows } = collection;
  return [
    hasOwn
      ? h("div.halves", {}, card("Rows by site", sites(collection)), card("Rows over time", times))
      : noRows(collection),
    columns,
    card(
      allRows.sites ? "Downloads of your rows" : "Downloads",
      downloads(collection, allRows, ["spec", "sketch"]),
      syntheticRows(collection, allRows),
    ),
    warnings(collection.warnings),
  ];
}

function sites({ sites, zone }) {
  const bySize = Object.entries(sites).sort(([, a], [, b]) => b.count - a.count);
  const charted = bySize.slice(0, CHARTED_SITES);
  const rows = bySize.map(([name, { count, skipped, start, end }]) => [
    name,
    count,
    skipped,
    unbroken(day(start, zone)),
    // A span ends just before its end.
    unbroken(day(Math.max(Date.parse(start), Date.parse(end) - 1), zone)),
  ]);
  return [
    charted.length > 1 &&
      barChart(
        "Rows by site",
        charted.map(([name]) => name),
        charted.map(([, site]) => site.count),
        { title: "rows", hoverformat: "," },
        { marker: { color: charted.map((_, at) => colour(at)) } },
      ),
    table("Sites", ["Site", "Rows", "Skipped", "From", "To"], rows),
  ];
}

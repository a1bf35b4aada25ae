// Rows over time, as bars stacked by site.

import { get } from "./api.js";
import { chart, label } from "./charts.js";
import { muted } from "./dom.js";
import { DAY, timeSpan } from "./selection.js";

const PAGE = 10_000;
const MOST_BARS = 400;
const MOST_SITES = 7;
// Each period's name, its length, and how many characters of an ISO time name one.
const PERIODS = [
  ["minute", 60_000, 16],
  ["hour", 3_600_000, 13],
  ["day", DAY, 10],
  ["week", 7 * DAY, 10],
  ["month", 31 * DAY, 7],
  ["year", 366 * DAY, 4],
];

async function allContributions({ name, ownSelection }) {
  let contributions = [];
  for (;;) {
    const page = await get(["collections", name, "contributions"], {
      ...ownSelection,
      offset: contributions.length,
      limit: PAGE,
    });
    contributions = contributions.concat(page.contributions);
    if (page.contributions.length < PAGE) return contributions;
  }
}

/** Return the shortest period that gives few enough bars and holds the usual contribution. */
function periodFor(collection, spans) {
  const [first, last] = timeSpan(collection);
  const usual = spans.map(({ start, end }) => end - start).sort((a, b) => a - b)[spans.length >> 1];
  return (
    PERIODS.find(([, length]) => length >= 0.9 * usual && last - first <= MOST_BARS * length) ??
    PERIODS.at(-1)
  );
}

export async function timeline(collection) {
  const spans = (await allContributions(collection)).map((one) => ({
    ...one,
    start: Date.parse(one.start),
    end: Date.parse(one.end),
  }));
  const [period, length, characters] = periodFor(collection, spans);
  const ranked = Object.entries(collection.sites)
    .sort(([, a], [, b]) => b.count - a.count)
    .map(([name]) => name);
  const series = ranked.slice(0, MOST_SITES + 1).map((name, at) => ({
    name: at === MOST_SITES && ranked.length > at + 1 ? "other sites" : name,
    rows: new Map(),
  }));
  const places = new Map(ranked.map((name, at) => [name, Math.min(at, MOST_SITES)]));
  for (const { site, start, end, count } of spans) {
    // A span's middle falls in the right day or month, whatever zone it was cut in.
    const middle = new Date((start + end) / 2);
    const sinceMonday = period === "week" ? (middle.getUTCDay() + 6) % 7 : 0;
    const when = new Date(middle - sinceMonday * DAY).toISOString().slice(0, characters);
    const { rows } = series[places.get(site) ?? series.length - 1];
    rows.set(when, (rows.get(when) ?? 0) + count);
  }
  const traces = series.map(({ name, rows }) => ({
    type: "bar",
    name: label(name, 22),
    x: [...rows.keys()],
    y: [...rows.values()],
    marker: { line: { width: 0 } },
  }));
  const [first, last] = timeSpan(collection);
  const bars = (last - first) / length;
  const range =
    bars < 6
      ? [first - 4 * length, last + 4 * length].map((time) => new Date(time).toISOString())
      : undefined;
  for (const trace of traces) trace.width = (bars > 60 ? 1 : 0.8) * length;
  const layout = { barmode: "stack", showlegend: true, hovermode: "x unified" };
  return [
    chart("Rows over time", traces, {
      ...layout,
      x: { type: "date", range },
      y: { title: `rows per ${period}` },
    }),
    spans.some(({ start, end }) => start === end) &&
      muted("Rows sent without a time count from when they arrived (UTC)."),
  ];
}

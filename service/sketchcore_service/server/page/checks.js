// A chart for each column, and for the whole window: a check's value over time, within its limits.

import { ALARM, chart, colour } from "./charts.js";
import { button, menu } from "./controls.js";
import { badge, fill, h, muted, row, stack } from "./dom.js";
import { count, words } from "./format.js";

const FIRST_TILES = 8;
const CHECKS = {
  volume: "rows",
  joint: "effect size of all columns",
  distribution: "change in distribution",
  missing: "missing share",
  auc: "AUC",
  implied_auc: "implied AUC",
};
const LIMIT = { color: "#c9837f", width: 1, dash: "dash", shape: "hvh" };

const nameOf = ({ check, other }) =>
  [CHECKS[check] ?? check.replaceAll("_", " "), other].filter(Boolean).join(": ");

const isOutside = ({ values, low, high }, at) =>
  values[at] !== null &&
  (values[at] < (low?.[at] ?? -Infinity) || values[at] > (high?.[at] ?? Infinity));

/** A window with no rows has no value beyond a limit, and is marked on the chart of rows. */
const fails = (one, { alarm, reasons }, at) =>
  alarm && (isOutside(one, at) || (one.check === "volume" && reasons[0].check === "empty"));

export function checksCard(address, { windows, series }, timeOf) {
  const members = [...new Set(windows.map((window) => window.member))];
  const latest = windows.findLast((window) => window.alarm) ?? windows[0];
  function onchange() {
    address.choose({ member: member.value() }, { minor: true });
    draw(FIRST_TILES);
  }
  const member = menu("Of", members, { chosen: address.get("member") ?? latest.member, onchange });
  const place = stack();

  function draw(most) {
    const shown = [...windows.keys()].filter((at) => windows[at].member === member.value());
    const subjects = subjectsOf(series, windows, shown);
    const tiles = subjects
      .slice(0, most)
      .map((subject) =>
        tile(address, subject, (one) => checkChart(subject.title, one, windows, shown, timeOf)),
      );
    fill(
      place,
      h("div.tiles.wide", {}, tiles),
      subjects.length > most &&
        row(button(`Show all ${subjects.length} charts`, () => draw(Infinity))),
    );
  }
  draw(FIRST_TILES);
  return h(
    "section.card",
    {},
    h(
      "div.row.ends",
      {},
      h("h2", {}, "Each column over time"),
      members.length > 1 && h("div.inline", {}, member.element),
    ),
    muted(
      "Dashed lines are the limits learnt from the reference, and each point beyond them is an alarm. A window of few rows has wider limits.",
    ),
    place,
  );
}

/** Return each column with its checks, and each check of whole windows. The worst come first. */
function subjectsOf(series, windows, shown) {
  const subjects = new Map();
  for (const one of series.filter(({ values }) => shown.some((at) => values[at] !== null))) {
    const key = one.column ?? `(${one.check})`;
    const title = one.column ?? words(nameOf(one));
    subjects
      .set(key, subjects.get(key) ?? { key, title, checks: [] })
      .get(key)
      .checks.push(one);
  }
  for (const subject of subjects.values()) {
    const failed = (one) => shown.filter((at) => fails(one, windows[at], at));
    const isMain = (one) => ["distribution", "mean"].includes(one.check) / 2;
    const [worst] = subject.checks.toSorted(
      (a, b) => failed(b).length + isMain(b) - failed(a).length - isMain(a),
    );
    Object.assign(subject, { worst, alarms: new Set(subject.checks.flatMap(failed)).size });
  }
  return [...subjects.values()].sort((a, b) => b.alarms - a.alarms);
}

function tile(address, { key, title, checks, worst, alarms }, chartOf) {
  const place = stack();
  const draw = () => fill(place, chartOf(checks.find((one) => nameOf(one) === check.value())));
  const check = menu("Check", checks.map(nameOf), {
    chosen: address.get(`check.${key}`) ?? nameOf(worst),
    "aria-label": `Check of ${title}`,
    onchange: () => (address.choose({ [`check.${key}`]: check.value() }, { minor: true }), draw()),
  });
  draw();
  const heading = h("h3", {}, title, alarms > 0 && [" ", badge(count(alarms, "alarm"), "bad")]);
  return h(
    "section.tile",
    { "aria-label": title },
    h("div.row.ends", {}, heading, checks.length > 1 && check.input),
    place,
  );
}

function checkChart(title, one, windows, shown, timeOf) {
  const trace = (name, values, positions, style) => ({
    name,
    x: positions.map((at) => timeOf(windows[at])),
    y: positions.map((at) => values[at]),
    ...style,
  });
  const outside = shown.filter((at) => fails(one, windows[at], at));
  const limits = [one.low, one.high].filter(Boolean);
  const traces = [
    ...limits.map((limit) => trace("limit", limit, shown, { mode: "lines", line: LIMIT })),
    trace("value", one.values, shown, {
      mode: shown.length > 60 ? "lines" : "lines+markers",
      line: { color: colour(0), width: 1.5 },
      marker: { size: 4 },
    }),
    trace("alarm", one.values, outside, {
      mode: "markers",
      marker: { color: ALARM, size: 7, symbol: "diamond" },
    }),
  ];
  return chart(`${title} over time: ${nameOf(one)}`, traces, {
    x: { type: "date", nticks: 5 },
    showlegend: false,
    hovermode: "x unified",
    height: 10,
  });
}

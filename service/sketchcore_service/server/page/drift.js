// Drift over time: each window against a reference, and what set off an alarm.

import { ask } from "./api.js";
import { chart, colour } from "./charts.js";
import { button, entry, form, group, menu, submit } from "./controls.js";
import { differenceView } from "./difference.js";
import { card, empty, figures, h, more, muted, show, stack, table, warnings } from "./dom.js";
import { count } from "./format.js";
import { DAY, selectionControl, timeControl, timeSpan } from "./selection.js";

const MOST_WINDOWS = 1000;
const PERIODS = { hour: DAY / 24, day: DAY, week: 7 * DAY, month: 31 * DAY };
const ALARM = "#c0182b";

/** Return the shortest period that is no shorter than the contributions, and gives few enough. */
function usualPeriod(collection) {
  const [first, last] = timeSpan(collection);
  const busiest = Math.max(...Object.values(collection.sites).map((site) => site.contributions));
  const least = Math.max((last - first) / busiest / 4, (last - first) / MOST_WINDOWS);
  return Object.keys(PERIODS).find((period) => PERIODS[period] >= least) ?? "month";
}

export function driftView(collection) {
  const [first, last] = timeSpan(collection);
  if (collection.contributions < 2 || last - first < PERIODS.hour) {
    return empty(
      "Drift needs rows from several hours, days, weeks or months. When adding a table, open “Split by time” and name its time column.",
    );
  }
  const period = usualPeriod(collection);
  const windows = group({
    period: menu("Window", Object.keys(PERIODS), { chosen: period }),
    zone: entry("Time zone", {
      value: collection.zone ?? "",
      placeholder: "UTC",
      hint: "Where windows begin, such as Asia/Tokyo.",
    }),
  });
  const usualEnd =
    first + Math.min(last - first, Math.max((last - first) / 4, 6 * PERIODS[period]));
  const times = group(
    {
      start: timeControl(collection, "From", first),
      end: timeControl(collection, "Before", usualEnd),
    },
    "div.stack",
  );
  const rows = selectionControl(collection, {}, { timed: false });
  const place = stack();

  async function work() {
    const select = { ...rows.value(), ...collection.ownSelection };
    const question = { ...windows.value(), select, reference: { ...select, ...times.value() } };
    return historyView(collection, question, await ask(collection, "drift", question));
  }

  show(place, "Comparing each window…", work);
  return h(
    "div.sided",
    {},
    form(
      "form.card",
      { place, activity: "Comparing each window…", work },
      windows.element,
      h("fieldset.side", {}, h("legend", {}, "Reference"), times.element),
      rows.element,
      submit("Show drift"),
    ),
    place,
  );
}

/** Write a window's start as the calendar of its own zone has it. */
function namer({ period, zone = "UTC" }) {
  const clock = new Intl.DateTimeFormat("sv", {
    timeZone: zone,
    dateStyle: "short",
    timeStyle: "short",
  });
  return (window) =>
    clock.format(new Date(window.start)).slice(0, { hour: 16, day: 10, month: 7 }[period]);
}

function historyView(collection, question, history) {
  const name = namer(question);
  const alarms = history.windows
    .filter((window) => window.alarm)
    .sort((a, b) => b.effect_size - a.effect_size);
  const detail = stack();

  function explain({ start, end }) {
    const [first, second] = [question.reference, { ...question.select, start, end }];
    show(detail, "Comparing…", async () =>
      differenceView(
        collection,
        [first, second],
        await ask(collection, "compare", { first, second, explain: true }),
      ),
    );
    detail.scrollIntoView({ block: "nearest" });
  }

  const list = (title, windows) =>
    table(
      title,
      ["Window", "Rows", "Effect size", "Detail"],
      windows.map((window) => [
        name(window),
        window.count,
        window.effect_size,
        button("Explain", () => explain(window)),
      ]),
    );
  return [
    card(
      `Drift by ${question.period}`,
      figures(
        ["Alarms", `${alarms.length} of ${count(history.windows.length, question.period)}`],
        ["Threshold", history.threshold],
        ["Reference", count(history.reference_windows, question.period)],
      ),
      warnings(history.warnings),
      historyChart(history, name),
      muted(
        "A window raises an alarm if it differs from the reference by more than the reference's own windows do.",
      ),
      alarms.length > 0 && list("Alarms, largest first", alarms),
      more("Every window", list("Every window", history.windows)),
    ),
    detail,
  ];
}

function historyChart({ windows, threshold }, name) {
  const series = (title, chosen, style) => ({
    name: title,
    x: chosen.map(name),
    y: chosen.map((one) => one.effect_size),
    ...style,
  });
  const dots = (color, size, symbol) => ({ mode: "markers", marker: { color, size, symbol } });
  const traces = [
    series("each window", windows, {
      mode: windows.length > 60 ? "lines" : "lines+markers",
      line: { color: colour(0), width: 1.5 },
    }),
    series(
      "in the reference",
      windows.filter((one) => one.in_reference),
      dots("#7d8896", 6, "circle"),
    ),
    series(
      "alarm",
      windows.filter((one) => one.alarm),
      dots(ALARM, 9, "diamond"),
    ),
  ];
  const line = { color: ALARM, width: 1, dash: "dash" };
  const shapes =
    threshold === null
      ? []
      : [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: threshold, y1: threshold, line }];
  return chart("Effect size over time", traces, {
    x: { type: "date" },
    y: { title: "effect size", rangemode: "tozero" },
    shapes,
    showlegend: true,
  });
}

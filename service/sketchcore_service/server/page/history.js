// Each window against its reference: the alarms, and what lay behind each.

import { ALARM, chart, colour } from "./charts.js";
import { button } from "./controls.js";
import { difference } from "./difference.js";
import { card, figures, h, more, muted, reveal, show, warnings } from "./dom.js";
import { count } from "./format.js";
import { table, unbroken } from "./tables.js";
import { periodName } from "./time.js";

export function historyView(collection, address, question, history) {
  const name = (window) => periodName(window.start, question.period, question.zone);
  const alarms = history.windows.filter((window) => window.alarm).reverse();
  const detail = h("div.stack", { tabindex: -1 });

  const explanation =
    ({ start, end }) =>
    (signal) =>
      difference(
        collection,
        address,
        [question.reference, { ...question.select, start, end }],
        signal,
      );

  function explain(window) {
    address.choose({ window: name(window) });
    reveal(detail, "Comparing…", explanation(window));
    detail.focus({ preventScroll: true });
  }

  const list = (title, windows) =>
    table(
      title,
      ["Window", "Rows", "Effect size", "Detail"],
      windows.map((window) => [
        unbroken(name(window)),
        window.count,
        window.effect_size,
        button("Explain", () => explain(window), `Explain ${name(window)}`),
      ]),
    );
  const asked = history.windows.find((window) => name(window) === address.get("window"));
  if (asked) show(detail, "Comparing…", explanation(asked));
  return [
    card(
      `Drift by ${question.period}`,
      figures([
        ["Alarms", `${alarms.length} of ${count(history.windows.length, question.period)}`],
        ["Threshold", history.threshold],
        ["Reference", count(history.reference_windows, question.period)],
      ]),
      warnings(history.warnings),
      historyChart(history, name),
      muted(
        "A window raises an alarm if it differs from the reference by more than the reference's own windows do. One above the line has no alarm if it has so few rows that chance could put it there.",
      ),
      alarms.length > 0 && list("Alarms", alarms),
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

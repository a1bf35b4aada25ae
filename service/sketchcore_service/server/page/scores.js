// A model's exact scores on rows: its metrics, its calibration, and both by group.

import { chart, labels } from "./charts.js";
import { figures, h, more, muted, stack, warnings } from "./dom.js";
import { percent, words } from "./format.js";
import { numeral, table } from "./tables.js";

const METRICS = {
  auc: "AUC",
  log_loss: "Log loss",
  brier: "Brier score",
  rmse: "RMSE",
  mae: "MAE",
  r2: "R²",
};

/** Return a risk's figures as [name, value] pairs. A model with no metrics has its mean loss. */
function scoresOf({ metrics = {}, accuracy, loss, estimate, count }) {
  const own = Object.entries(metrics).map(([key, value]) => [METRICS[key] ?? words(key), value]);
  return new Map([
    ...(own.length ? own : [[words(loss), estimate]]),
    ...(accuracy == null ? [] : [["Accuracy", numeral(percent(accuracy))]]),
    ["Rows", count],
  ]);
}

export function scoresView(risk, isHeldOut) {
  const scores = scoresOf(risk);
  const groups = Object.entries(risk.groups ?? {}).map(([label, own]) => [
    label,
    ...[...scores.keys()].map((name) => scoresOf(own).get(name)),
  ]);
  const parts = [
    groups.length > 0 && table("Scores by group", [risk.by, ...scores.keys()], groups),
    risk.calibration?.length > 0 && calibration(risk.calibration),
  ].filter(Boolean);
  return [
    h("h2", {}, isHeldOut ? "Scores on held-out rows" : "Scores on all rows"),
    figures([...scores, risk.skipped > 0 && ["Rows not scored", risk.skipped]]),
    !isHeldOut && muted("Scores on rows that the model was fitted to are better than on new ones."),
    warnings(risk.warnings),
    parts.length > 0 && h("div.halves", {}, parts),
  ];
}

function calibration(bins) {
  const classes = Map.groupBy(bins, (bin) => bin.label);
  const names = labels([...classes.keys()]);
  const top = Math.min(1, 1.1 * Math.max(...bins.flatMap((bin) => [bin.predicted, bin.observed])));
  const traces = [...classes.values()].map((own, at) => ({
    name: names[at],
    x: own.map((bin) => bin.predicted),
    y: own.map((bin) => bin.observed),
    mode: "lines+markers",
  }));
  const line = { color: "#8793a3", dash: "dash", width: 1 };
  const diagonal = { type: "line", x0: 0, y0: 0, x1: top, y1: top, line, layer: "below" };
  const rows = bins.map(({ label, count, predicted, observed }) => [
    label,
    count,
    ...[predicted, observed].map((share) => numeral(percent(share))),
  ]);
  return stack(
    chart("Calibration", traces, {
      shapes: [diagonal],
      showlegend: true,
      x: { title: "predicted probability", tickformat: ".0%" },
      y: { title: "observed share", tickformat: ".0%" },
    }),
    muted("A model whose probabilities can be taken at their word follows the dashed line."),
    more(
      "Calibration as a table",
      table("Calibration", ["Class", "Rows", "Predicted", "Observed"], rows),
    ),
  );
}

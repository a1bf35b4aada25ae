// The curve of the risk over k.

import { ask } from "./api.js";
import { chart } from "./charts.js";
import { entry, form, group, submit } from "./controls.js";
import { card, more, muted, stack, table, warnings } from "./dom.js";
import { words } from "./format.js";

const MOST_FITS = 16;

/** Return at most MOST_FITS whole numbers, evenly spaced over a range. */
function spaced(from, to) {
  const length = Math.min(MOST_FITS, Math.abs(to - from) + 1);
  const step = Math.abs(to - from) / Math.max(1, length - 1);
  return Array.from({ length }, (_, at) => Math.round(Math.min(from, to) + at * step));
}

export function sweepCard(collection, question, model) {
  const largest = model.task === "pca" ? model.mean.length : Math.max(8, 2 * question.k);
  const whole = (value) => ({ type: "number", min: 1, required: true, parse: Number, value });
  const range = group(
    { from: entry("Smallest k", whole(1)), to: entry("Largest k", whole(largest)) },
    "div.pair",
  );
  const place = stack();

  async function work() {
    const k = spaced(range.value().from, range.value().to);
    const { models } = await ask(collection, "sweep", { ...question, k });
    const risks = models.map(({ risk }) => risk);
    const curve = {
      x: k,
      y: risks.map((risk) => risk.estimate),
      mode: "lines+markers",
      error_y: {
        array: risks.map((risk) => risk.high - risk.estimate),
        arrayminus: risks.map((risk) => risk.estimate - risk.low),
        thickness: 1,
      },
    };
    const rows = risks.map((risk, at) => [k[at], risk.estimate, risk.low, risk.high]);
    return [
      chart("Risk over k", [curve], {
        x: { title: "k", tickvals: k },
        y: { title: words(risks[0].loss).toLowerCase() },
      }),
      muted("Bars are 90% intervals. Look for the k after which the curve flattens."),
      warnings(models.flatMap(({ verdict }) => verdict.warnings)),
      more("As a table", table("Risk over k", ["k", "Risk", "Low", "High"], rows)),
    ];
  }

  return card(
    "Choosing k",
    form(
      "form.stack",
      { place, activity: "Fitting each k…", work },
      range.element,
      submit("Draw the curve"),
    ),
    place,
  );
}

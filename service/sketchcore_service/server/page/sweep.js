// The curve of the risk over k.

import { ask, Refusal } from "./api.js";
import { chart } from "./charts.js";
import { entry, group, submit } from "./controls.js";
import { card, more, muted, stack, warnings } from "./dom.js";
import { words } from "./format.js";
import { questionForm } from "./forms.js";
import { taskSchemas } from "./options.js";
import { table } from "./tables.js";

const MOST_TICKS = 24;

export function sweepCard(collection, address, question, model) {
  const most = taskSchemas(collection.api, "sweep")[model.task].properties.k.maxItems;
  const largest = model.task === "pca" ? model.mean.length : Math.max(10, 2 * question.k);
  const whole = (label, value) =>
    entry(label, { type: "number", min: 1, required: true, parse: Number, value });
  const range = group(
    {
      from: whole("Smallest k", 1),
      to: whole("Largest k", largest),
      step: whole("In steps of", Math.ceil(largest / most)),
    },
    "div.fields.short",
  );
  const place = stack();

  async function work(signal) {
    const { from, to, step } = range.value();
    const length = Math.floor(Math.abs(to - from) / step) + 1;
    if (length > most)
      throw new Refusal(
        `That is ${length} values of k, and a curve has at most ${most}. Narrow the range, or take larger steps.`,
      );
    const k = Array.from({ length }, (_, at) => Math.min(from, to) + at * step);
    const { models } = await ask(collection, "sweep", { ...question, k }, signal);
    return curve(k, models, step);
  }

  const settings = { address, place, activity: "Fitting each k…", work, scope: "curve" };
  return card(
    "Choosing k",
    questionForm("form.stack", settings, range.element, submit("Draw the curve")),
    place,
  );
}

function curve(k, models, step) {
  const risks = models.map(({ risk }) => risk);
  const line = {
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
    chart("Risk over k", [line], {
      x: { title: "k", tickvals: k.length > MOST_TICKS ? undefined : k },
      y: { title: words(risks[0].loss).toLowerCase() },
    }),
    muted(
      "Bars are 90% intervals. Look for the k after which the curve flattens.",
      step > 1 && ` The values between these steps of ${step} were not fitted.`,
    ),
    warnings(models.flatMap(({ verdict }) => verdict.warnings)),
    more("As a table", table("Risk over k", ["k", "Risk", "Low", "High"], rows)),
  ];
}

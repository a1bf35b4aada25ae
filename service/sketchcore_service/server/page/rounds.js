// Refining a model over the sites: starting the rounds, following them, and the model they give.

import { command } from "./add.js";
import { get, send } from "./api.js";
import { chart } from "./charts.js";
import { button } from "./controls.js";
import {
  badge,
  card,
  empty,
  figures,
  following,
  h,
  later,
  link,
  muted,
  named,
  notice,
  row,
  unknown,
  warnings,
} from "./dom.js";
import { count, number, spreadOf } from "./format.js";
import { confirmation } from "./forms.js";
import { parameters, riskFigures, TASK_NAMES } from "./parameters.js";
import { routeTo } from "./router.js";
import { scoresView } from "./scores.js";
import { modelActions } from "./shipping.js";
import { table, unbroken } from "./tables.js";
import { minute } from "./time.js";
import { treesCard } from "./trees.js";

const TONES = { done: "good", sent: "good", waiting: "warn", failed: "bad", dropped: "bad" };

const isRunning = ({ state }) => state === "waiting" || state === "stepping";
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const stateBadge = ({ state }) => badge(state, TONES[state]);

export function roundsView(collection, address) {
  const chosenOf = (all) => named(all, "id", address.get("id"));
  return following(
    () => get([...collection.route, "refinements"]),
    [(all) => all, (all) => listing(collection, all, chosenOf(all))],
    [
      chosenOf,
      (status, update) =>
        status
          ? progress(collection, address, status, update)
          : unknown("refinement", address.get("id")),
    ],
  );
}

function listing({ name, role, zone }, all, chosen) {
  if (!all.length) {
    const how =
      role === "admin"
        ? [
            "Fit one under ",
            link(routeTo(name, "model"), "Model"),
            ", and press “Refine with the sites”.",
          ]
        : "An admin can start that.";
    return empty(
      "No model has been refined yet. Refining improves a model with a few more passes over the sites' rows. ",
      how,
    );
  }
  const rows = all.map((one) => [
    one === chosen
      ? h("strong", {}, one.id)
      : link(routeTo(name, "refine", { id: one.id }), one.id),
    [TASK_NAMES[one.task] ?? one.task, one.plan.passes === 0 && ", scored"],
    unbroken(minute(one.started, zone)),
    one.round,
    stateBadge(one),
  ]);
  return (
    (all.length > 1 || !chosen) &&
    card(
      "Refinements",
      table("Refinements", ["Name", "Task", `Started (${zone})`, "Round", "State"], rows),
    )
  );
}

function progress(collection, address, status, update) {
  const { id, task, round, missing, losses, error } = status;
  const steers = collection.role === "admin" && isRunning(status);
  const end = (path, title, verb, text) => () =>
    confirmation(
      {
        title,
        verb,
        activity: "Sending…",
        work: () => send("DELETE", [...collection.route, "refinements", id, ...path]).then(update),
      },
      h("p", {}, text),
    );
  const drop = (site) =>
    end(
      ["sites", site],
      `Go on without ${site}?`,
      "Drop",
      status.sites[site].private
        ? "If its rows are in no sum yet, the rounds go on with the other sites. Otherwise a sum without it would show its own, so the refinement ends with the model so far."
        : "The model will be refined on the other sites' rows alone, and will say so.",
    );
  const sites = Object.entries(status.sites).map(([site, one]) => [
    site,
    isRunning(status) || one.state === "dropped" ? stateBadge(one) : "took part",
    ["none", "1"][one.rounds] ?? `1 to ${one.rounds}`,
    steers && one.state === "waiting" ? button("Drop", drop(site), `Drop ${site}`) : "",
  ]);
  return [
    card(
      [`${id} · ${TASK_NAMES[task] ?? task} `, stateBadge(status)],
      figures([
        ["Round", round],
        isRunning(status)
          ? ["Waiting for", count(missing, "site")]
          : status.plan.passes !== 0 && ["Converged", status.converged ? "yes" : "no"],
        isRunning(status) && ["Adding", `masked ${status.asks}`],
        status.min_pooled_rows > 1 && ["Fewest rows in a part", status.min_pooled_rows],
        losses.length > 0 && ["Exact risk at first", number(losses[0], spreadOf(losses))],
        losses.length > 1 && [
          "Lowest since",
          number(Math.min(...losses.slice(1)), spreadOf(losses)),
        ],
      ]),
      error && notice("error", error),
      Object.values(status.sites).some(({ rounds }) => rounds > 0 && rounds < losses.length) &&
        muted("A site was dropped on the way, so earlier risks are of more rows than later ones."),
      h(
        "div.halves",
        {},
        table(
          "Sites of the refinement",
          ["Site", "State", "In the sums of rounds", steers ? "Actions" : ""],
          sites,
        ),
        losses.length > 1 && lossChart(losses, status.held_out_losses ?? []),
      ),
      isRunning(status) && [
        muted(
          "Each site runs this on the rows that it pushed, at the same time as the others. It says what is asked, answers every round, and then stops.",
        ),
        command(
          collection,
          (url) => `update table.csv ${url} --site SITE --refinement ${quoted(id)}`,
        ),
      ],
      steers &&
        row(
          button(
            "Cancel refinement",
            end([], `Cancel ${id}?`, "Stop refining", "The rounds end where they stand."),
          ),
        ),
    ),
    status.risk && h("section.card", {}, scoresView(status.risk, collection.spec.holdout)),
    status.state === "done" &&
      later("Reading the model…", () => result(collection, address, status)),
  ];
}

function lossChart(losses, heldOut) {
  const x = losses.map((_, at) => at + 1);
  const traces = Object.entries({ "fitted rows": losses, "held-out rows": heldOut })
    .filter(([, y]) => y.length)
    .map(([name, y]) => ({ name, x, y, mode: "lines+markers" }));
  return chart("Exact risk in each round", traces, {
    x: { title: "round", dtick: Math.ceil(x.length / 10) },
    y: { title: "exact risk" },
    height: 13,
  });
}

async function result(collection, address, { id, plan }) {
  const model = await get([...collection.route, "refinements", id, "model"]);
  const leaves = model.refinement?.merged?.leaves;
  return [
    card(
      plan.passes === 0 ? "The model" : "The refined model",
      model.risk && riskFigures(model.risk),
      warnings([...model.verdict.warnings, ...(model.risk?.warnings ?? [])]),
      leaves > 0 && muted(`Leaves merged for having too few rows in the pool: ${number(leaves)}.`),
      parameters(model),
      modelActions(collection, model, { select: plan.select }),
    ),
    model.trees && treesCard(model, address),
  ];
}

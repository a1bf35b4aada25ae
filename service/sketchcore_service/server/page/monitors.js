// Saved monitors, which the service evaluates as each window closes, and their alarms.

import { get, send } from "./api.js";
import { button, group } from "./controls.js";
import {
  badge,
  card,
  empty,
  figures,
  fill,
  following,
  h,
  later,
  link,
  muted,
  named,
  notice,
  row,
  show,
  stack,
  unknown,
  warnings,
} from "./dom.js";
import { askToEdit, saving, settingsText } from "./drift.js";
import { count, words } from "./format.js";
import { confirmation } from "./forms.js";
import { FIRST_ALARMS, historyView, mainReason } from "./history.js";
import { routeTo } from "./router.js";
import { timeControls } from "./selection.js";
import { table, unbroken } from "./tables.js";
import { spanText } from "./time.js";

const MOST_ALARMS = 10_000;
const STATES = ["open", "acknowledged", "resolved"];
const TONES = { open: "bad", resolved: "good" };

const openAlarms = (name) => get(["collections", name, "alarms"], { state: "open", limit: 1 });
const linkTo = (name, { total, alarms: [latest] }) =>
  link(routeTo(name, "monitors", { monitor: latest.monitor }), count(total, "open alarm"));

/** A link to a collection's open alarms, if it has any. */
export const alarmsLink = (name) =>
  later(null, () => openAlarms(name).then((open) => open.total > 0 && linkTo(name, open)));

export const alarmsNotice = ({ name }) =>
  following(
    () => openAlarms(name).catch(() => ({})),
    [
      (open) => open,
      (open) =>
        open.total > 0 && notice("warning", "This collection has ", linkTo(name, open), "."),
    ],
  );

export function monitorsView(collection, address) {
  const chosenOf = ({ monitors }) => named(monitors, "name", address.get("monitor"));
  // A change of counts alone leaves the list of alarms, and the focus in it, where they are.
  const uncounted = (one) => one && { ...one, open_alarms: 0, unsent: 0 };
  const counted = { recount() {} };
  return following(
    () => get([...collection.route, "monitors"]),
    [(all) => all, (all, update) => listing(collection, all, chosenOf(all), update)],
    [(all) => chosenOf(all)?.open_alarms, () => counted.recount()],
    [
      (all) => uncounted(chosenOf(all)),
      (monitor, update) =>
        monitor
          ? monitorView(collection, address, monitor, counted, update)
          : unknown("monitor", address.get("monitor")),
    ],
  );
}

function state({ open_alarms: open, can_fire, checked_until, settings: { select } }) {
  const hasEnded = select.end && Date.parse(select.end) < Date.now();
  const why = hasEnded ? "its end has passed" : !checked_until && "no window has closed";
  return row(
    (can_fire || open > 0) && badge(count(open, "open alarm"), open ? "bad" : "good"),
    !can_fire && [badge("cannot fire", "warn"), why && h("small", {}, why)],
  );
}

function listing(collection, { monitors, webhooks, gone }, chosen, update) {
  const { name, role, zone } = collection;
  const start =
    role === "admin"
      ? [
          "To make one, choose what to check under ",
          link(routeTo(name, "drift"), "Drift"),
          ", and save it.",
        ]
      : "An admin can make one.";
  if (!monitors.length)
    return empty(
      "There is no monitor yet. A monitor checks each new window, and keeps its alarms. ",
      start,
    );
  const actions = (one) =>
    Object.entries({
      Edit: () =>
        askToEdit(collection, one.name, withDefaults(collection, one.settings), webhooks, update),
      "New normal":
        !one.settings.peers && one.checked_until && (() => askForNormal(collection, one, update)),
      Delete: () => confirmDeletion(collection, one, update),
    }).map(([verb, act]) => act && button(verb, act, `${verb} ${one.name}`));
  const rows = monitors.map((one) => [
    one === chosen
      ? h("strong", {}, one.name)
      : link(routeTo(name, "monitors", { monitor: one.name }), one.name),
    settingsText(collection, withDefaults(collection, one.settings)),
    unbroken(spanText(null, one.checked_until, one.settings.zone ?? zone) ?? "nothing yet"),
    state(one),
    role === "admin" ? h("div.actions", {}, actions(one)) : "",
  ]);
  const unsent = monitors.reduce((sum, one) => sum + one.unsent, 0);
  const stopped = (one) =>
    `The webhook “${one}” answered 410 Gone, and is sent nothing more until the service is started again.`;
  return card(
    "Monitors",
    table(
      "Monitors",
      ["Name", "Checks", "Checked", "State", role === "admin" ? "Actions" : ""],
      rows,
    ),
    warnings(gone.map(stopped)),
    unsent > 0 && notice("warning", `No webhook has yet accepted ${count(unsent, "notice")}.`),
    muted(start),
  );
}

const withDefaults = ({ period, zone }, settings) => ({
  ...settings,
  period: settings.period ?? (period && period !== "hour" ? period : "day"),
  zone: settings.zone ?? zone,
});

async function monitorView(collection, address, monitor, counted, update) {
  const { route, role } = collection;
  if (!monitor.checked_until)
    return [warnings(monitor.warnings), empty("No window has closed yet.")];
  const [history, alarms] = await Promise.all([
    get([...route, "monitors", monitor.name, "history"]),
    alarmsOf(collection, monitor),
  ]);
  alarms.sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  const [counts, all, status] = [stack(), row(), stack()];
  const cells = alarms.map(() => [h("span"), h("div.actions", { tabindex: -1 })]);

  function alarmsTable(nameOf, explainer) {
    const acknowledge = (chosen, at) => () =>
      show(status, "Acknowledging…", async () => {
        for (const { id } of chosen) await send("POST", [...route, "alarms", id, "acknowledge"]);
        // The button goes, and the next Tab leads on from its row.
        cells[at][1].focus({ preventScroll: true });
        await update();
      });

    function paint(latest) {
      const states = new Map(latest.map(({ id, state }) => [id, state]));
      const having = (state) => latest.filter((one) => one.state === state);
      const open = role === "admin" ? having("open") : [];
      for (const [at, alarm] of alarms.entries()) {
        const [[place, actions], state] = [cells[at], states.get(alarm.id) ?? alarm.state];
        const [name, isOpen] = [nameOf(alarm), state === "open" && role === "admin"];
        if (place.textContent === state) continue;
        fill(place, badge(state, TONES[state]));
        const act = button("Acknowledge", acknowledge([alarm], at), `Acknowledge ${name}`);
        fill(actions, explainer(name), isOpen && act);
      }
      fill(counts, figures(STATES.map((state) => [words(state), having(state).length])));
      fill(all, open.length > 1 && button(`Acknowledge all ${open.length}`, acknowledge(open, 0)));
    }
    counted.recount = () => alarmsOf(collection, monitor).then(paint);
    paint(alarms);
    const rows = alarms.map((alarm, at) => [
      unbroken(nameOf(alarm)),
      cells[at][0],
      mainReason(alarm.reasons),
      cells[at][1],
    ]);
    const header = ["Window", "State", "Reason", "Actions"];
    return [counts, rows.length > 0 && table("Alarms", header, rows, FIRST_ALARMS), all, status];
  }
  const warned = { ...history, warnings: [...monitor.warnings, ...history.warnings] };
  const settings = withDefaults(collection, monitor.settings);
  return historyView(collection, address, settings, warned, alarmsTable);
}

const alarmsOf = async ({ route }, { name }) =>
  (await get([...route, "alarms"], { monitor: name, limit: MOST_ALARMS })).alarms;

/** Ask from when a change is meant. The first of the latest run of alarms is offered. */
async function askForNormal(collection, monitor, update) {
  const alarms = (await alarmsOf(collection, monitor)).filter(
    ({ state, reasons }) => state !== "resolved" && reasons[0].check !== "empty",
  );
  const first = alarms.reduce((run, one) => (one.end >= run.start ? one : run), alarms[0]);
  const { period, zone, reference } = withDefaults(collection, monitor.settings);
  const { start } = timeControls({ ...collection, period, zone }, first);
  start.input.required = true;
  const route = [...collection.route, "monitors", monitor.name, "normal"];
  const effect = reference
    ? "The windows from then on become the reference."
    : "Earlier windows leave the reference.";
  saving(
    "This is the new normal",
    () => send("POST", route, { body: { start: start.value() } }).then(update),
    h(
      "p",
      {},
      `Say when the change began. ${effect} The monitor can fire once that has five windows.`,
    ),
    group({ start }).element,
  );
}

function confirmDeletion({ route }, { name }, update) {
  const work = () => send("DELETE", [...route, "monitors", name]).then(update);
  confirmation(
    { title: `Delete the monitor ${name}?`, verb: "Delete", activity: "Deleting…", work },
    h("p", {}, "Its alarms go with it. The collection's rows stay."),
  );
}

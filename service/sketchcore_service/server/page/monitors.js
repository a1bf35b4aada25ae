// Saved monitors, which the service evaluates as each window closes, and their alarms.

import { get, Refusal, send } from "./api.js";
import { button, entry, group, menu } from "./controls.js";
import {
  badge,
  card,
  empty,
  following,
  h,
  link,
  muted,
  notice,
  row,
  show,
  stack,
  warnings,
} from "./dom.js";
import { nameControl } from "./files.js";
import { count } from "./format.js";
import { confirmation } from "./forms.js";
import { FIRST_ALARMS, historyView, mainReason } from "./history.js";
import { routeTo } from "./router.js";
import { describe } from "./selection.js";
import { table, unbroken } from "./tables.js";
import { spanText } from "./time.js";

const MOST_ALARMS = 10_000;
const TONES = { open: "bad", resolved: "good" };

function settingsText(collection, { period, select, reference, last, same, peers, by }) {
  const earlier = [last ? `the last ${last}` : "earlier ones", same && `of the same ${same}`];
  const against = reference
    ? `a reference (${describe(collection, reference)})`
    : peers
      ? `the other ${by ?? "site"}s`
      : earlier.filter(Boolean).join(" ");
  return `Each ${period}${by ? ` of each ${by}` : ""} (${describe(collection, select)}), against ${against}`;
}

/** Ask for the name under which a question about drift is saved. */
export async function askToSave(collection, question) {
  const { monitors, webhooks } = await get([...collection.route, "monitors"]);
  const fields = group({
    name: nameControl("Name"),
    delay_seconds: entry("Delay in seconds", {
      type: "number",
      min: 0,
      parse: Number,
      placeholder: 900,
      hint: "How long to wait for late rows before a window is checked.",
    }),
    notify:
      webhooks.length > 0 &&
      menu("Notify", [
        [undefined, "every webhook"],
        ...webhooks.map((one) => [[one], one]),
        [[], "nobody"],
      ]),
  });
  async function work() {
    const { name, ...delivery } = fields.value();
    if (monitors.some((one) => one.name === name))
      throw new Refusal(
        `There is already a monitor named “${name}”. Choose another name, or delete that one.`,
      );
    await send("PUT", [...collection.route, "monitors", name], {
      body: { ...question, ...delivery },
    });
    location.hash = routeTo(collection.name, "monitors", { monitor: name });
  }
  confirmation(
    {
      title: "Save as a monitor",
      verb: "Save",
      activity: "Checking each window…",
      work,
      harmless: true,
    },
    h(
      "p",
      {},
      `${settingsText(collection, question)}. The service checks each new window, and keeps its alarms.`,
    ),
    fields.element,
    !webhooks.length &&
      muted("Nobody is notified, since the service was started with no --webhook."),
  );
}

export function monitorsView(collection, address) {
  const chosenOf = (all) => all.find(({ name }) => name === address.get("monitor")) ?? all[0];
  return following(
    async () => (await get([...collection.route, "monitors"])).monitors,
    [(all) => all, (all, update) => listing(collection, all, chosenOf(all), update)],
    [chosenOf, (monitor, update) => monitor && monitorView(collection, address, monitor, update)],
  );
}

function listing(collection, monitors, chosen, update) {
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
  const rows = monitors.map((one) => [
    one === chosen
      ? h("strong", {}, one.name)
      : link(routeTo(name, "monitors", { monitor: one.name }), one.name),
    settingsText(collection, withDefaults(collection, one.settings)),
    unbroken(spanText(null, one.checked_until, one.settings.zone ?? zone) ?? "nothing yet"),
    badge(count(one.open_alarms, "open alarm"), one.open_alarms ? "bad" : "good"),
    role === "admin"
      ? button("Delete", () => confirmDeletion(collection, one, update), `Delete ${one.name}`)
      : "",
  ]);
  return card(
    "Monitors",
    table(
      "Monitors",
      ["Name", "Checks", "Checked", "State", role === "admin" ? "Actions" : ""],
      rows,
    ),
    muted(start),
  );
}

const withDefaults = ({ period, zone }, settings) => ({
  ...settings,
  period: settings.period ?? (period && period !== "hour" ? period : "day"),
  zone: settings.zone ?? zone,
});

async function monitorView(collection, address, monitor, update) {
  const { route, role } = collection;
  const unsent =
    monitor.unsent > 0 &&
    notice(
      "warning",
      `No webhook has yet accepted ${count(monitor.unsent, "notice")}. The service keeps trying.`,
    );
  if (!monitor.checked_until)
    return [warnings(monitor.warnings), empty("No window has closed yet.")];
  const [history, { alarms }] = await Promise.all([
    get([...route, "monitors", monitor.name, "history"]),
    get([...route, "alarms"], { monitor: monitor.name, limit: MOST_ALARMS }),
  ]);
  const status = stack();
  const open = role === "admin" ? alarms.filter(({ state }) => state === "open") : [];
  const acknowledge = (chosen) =>
    show(status, "Acknowledging…", async () => {
      for (const { id } of chosen) await send("POST", [...route, "alarms", id, "acknowledge"]);
      await update();
    });

  function alarmsTable(nameOf, explainer) {
    const rows = alarms.map((alarm) => [
      unbroken(nameOf(alarm)),
      badge(alarm.state, TONES[alarm.state]),
      mainReason(alarm.reasons),
      h(
        "div.actions",
        {},
        explainer(nameOf(alarm)),
        open.includes(alarm) &&
          button("Acknowledge", () => acknowledge([alarm]), `Acknowledge ${nameOf(alarm)}`),
      ),
    ]);
    if (!rows.length) return;
    return [
      table("Alarms", ["Window", "State", "Reason", "Actions"], rows, FIRST_ALARMS),
      open.length > 1 && row(button(`Acknowledge all ${open.length}`, () => acknowledge(open))),
      status,
    ];
  }
  const warned = { ...history, warnings: [...monitor.warnings, ...history.warnings] };
  return [
    unsent,
    historyView(
      collection,
      address,
      withDefaults(collection, monitor.settings),
      warned,
      alarmsTable,
    ),
  ];
}

function confirmDeletion({ route }, { name }, update) {
  const work = () => send("DELETE", [...route, "monitors", name]).then(update);
  confirmation(
    { title: `Delete the monitor ${name}?`, verb: "Delete", activity: "Deleting…", work },
    h("p", {}, "Its alarms go with it. The collection's rows stay."),
  );
}

// Drift over time: the windows, and what they are held against.

import { ask, get, Refusal, send } from "./api.js";
import { button, choices, entry, group, menu, section, submit } from "./controls.js";
import { empty, fill, h, more, muted, stack } from "./dom.js";
import { nameControl } from "./files.js";
import { confirmation, questionForm, restore } from "./forms.js";
import { historyView } from "./history.js";
import { routeTo } from "./router.js";
import { describe, selectionControl, timeControls, timeSpan } from "./selection.js";
import { isDated, PERIODS, spanText } from "./time.js";

const MOST_WINDOWS = 1000;
const FEWEST_REFERENCE_WINDOWS = 6;
const USUAL_LAST = 28;

/** Return the shortest period that is no shorter than the contributions, and gives few enough. */
function usualPeriod({ period }, [first, last]) {
  const least = Math.max(PERIODS[period ?? "hour"], (last - first) / MOST_WINDOWS);
  return Object.keys(PERIODS).find((one) => PERIODS[one] >= least) ?? "month";
}

/** The first quarter of the contributions' times, or more if that is too short for alarms. */
function usualReference(contributions, period) {
  const [first, last] = timeSpan(contributions);
  const starts = [...new Set(contributions.map((one) => Date.parse(one.start)))];
  const enough = first + (FEWEST_REFERENCE_WINDOWS - 0.5) * PERIODS[period];
  return {
    start: first,
    end: starts.slice(starts.length >> 2).find((one) => one > enough) ?? last,
  };
}

/** What each window is held against, and whether each site or group is checked on its own. */
function referenceControl(collection, usual, saved) {
  const members = { site: Object.keys(collection.sites), group: collection.groups };
  const kinds = Object.keys(members).filter((kind) => members[kind].length > 1);
  const offered = [
    ["fixed", "a fixed span"],
    ["last", "the windows before"],
    ...["hour", "weekday", "month"].map((same) => [same, `the same ${same} before`]),
    ...kinds.map((kind) => [kind, `the other ${kind}s`]),
  ];
  const chosen = saved.peers ? (saved.by ?? "site") : (saved.same ?? (saved.last && "last"));
  const against = menu("Held against", offered, { chosen, onchange: showFields });
  const times = group(timeControls(collection, saved.reference ?? usual), "div.stack");
  const last = entry("How many", {
    type: "number",
    required: true,
    parse: Number,
    value: saved.last ?? USUAL_LAST,
  });
  const apart = (kind) => [kind, `each ${kind} apart`];
  const by =
    kinds.length > 0 &&
    menu("Check", [[undefined, "all rows together"], ...kinds.map(apart)], { chosen: saved.by });
  const [lastField, byField] = [{ last }, { by }].map((one) => group(one, "div.stack"));
  const place = stack();

  function showFields() {
    const fields = {
      fixed: section("Reference", "reference", times.element),
      last: lastField.element,
    };
    fill(place, fields[against.value()], !kinds.includes(against.value()) && byField.element);
  }

  function value(select) {
    const kind = against.value();
    if (kinds.includes(kind)) return { peers: true, by: kind };
    const reference = { ...select, start: undefined, end: undefined, ...times.value() };
    return {
      ...({ fixed: { reference }, last: lastField.value() }[kind] ?? { same: kind }),
      ...byField.value(),
    };
  }
  showFields();
  return { value, element: [group({ against }, "div.stack").element, place] };
}

function checksControl({ columns, kinds, zone }, models, saved) {
  const column = (label, hint) =>
    menu(label, [[undefined, "none"], ...kinds.numbers, ...kinds.categories], { hint });
  const controls = {
    columns: choices("Columns", columns),
    // A monitor that holds a model of its own keeps it.
    model:
      models.length > 0 &&
      typeof (saved.model ?? "") === "string" &&
      menu("Model", [[undefined, "none"], ...models.map((one) => one.name)], {
        hint: "A stored model, to follow its risk.",
      }),
    prediction: column("Prediction", "A column of a model's predictions, to follow its quality."),
    label: column("Label", "The column that they predict."),
    positive: entry("Positive", { hint: "The label whose probability is predicted." }),
    level: entry("Level", {
      type: "number",
      step: "any",
      parse: Number,
      placeholder: 0.01,
      hint: "The share of sound windows that may alarm.",
    }),
    zone: entry("Time zone", {
      placeholder: zone,
      hint: "Where windows begin, such as Asia/Tokyo.",
    }),
  };
  return group(controls, "div.stack");
}

/** The fields of a question about drift, which start with any `saved` settings. */
async function questionControl(collection, saved = {}) {
  const all = await collection.list();
  // Rows with no time count from when they arrived, which may be years from the dated ones.
  const timed = all.some(isDated) ? all.filter(isDated) : all;
  const [first, last] = timeSpan(timed);
  const period = saved.period ?? usualPeriod(collection, [first, last]);
  const windows = group(
    { period: menu("Window", Object.keys(PERIODS), { chosen: period }) },
    "div.stack",
  );
  const reference = referenceControl(collection, usualReference(timed, period), saved);
  const { sites, exclude_sites: excluded, groups, start, end } = saved.select ?? {};
  const ticked = (sites ?? Object.keys(collection.sites)).filter((one) => !excluded?.includes(one));
  const rows = selectionControl(collection, {
    sites: ticked,
    groups: groups ?? undefined,
    start,
    end,
  });
  const { models = [] } = collection.site ? {} : await get([...collection.route, "models"]);
  const checks = checksControl(collection, models, saved);
  restore(checks.element, (key) => saved[key] && [saved[key]].flat().map(String));

  function value() {
    const select = { ...rows.value(), ...collection.ownSelection };
    return {
      zone: collection.zone,
      ...windows.value(),
      ...reference.value(select),
      ...checks.value(),
      select,
    };
  }
  const folded = [more("Rows to check", rows.element), more("More options", checks.element)];
  const isTooShort = timed.length < 2 || last - first < PERIODS.hour;
  return { value, isTooShort, element: [windows.element, reference.element, folded] };
}

export async function driftView(collection, address) {
  const [question, place] = [await questionControl(collection), stack()];
  if (question.isTooShort) {
    return empty(
      "Drift needs rows from several hours, days, weeks or months. When adding a table, open “Time of the rows” and name its time column.",
    );
  }

  async function work(signal) {
    const asked = question.value();
    return historyView(collection, address, asked, await ask(collection, "drift", asked, signal));
  }

  const save = () => form.reportValidity() && askToSave(collection, question.value());
  const form = questionForm(
    "form.card",
    { address, place, activity: "Checking each window…", work, eager: true },
    question.element,
    submit("Show drift", collection.role === "admin" && button("Save as a monitor", save)),
  );
  return h("div.sided", {}, form, place);
}

export function settingsText(collection, settings) {
  const { period, select, reference, last, same, peers, by, since, zone } = settings;
  const earlier = [last ? `the last ${last}` : "earlier ones", same && `of the same ${same}`];
  const against = reference
    ? `a reference (${describe(collection, reference)})`
    : peers
      ? `the other ${by ?? "site"}s`
      : earlier.filter(Boolean).join(" ");
  const normal = since ? `, with a new normal ${spanText(since, null, zone)}` : "";
  return `Each ${period}${by ? ` of each ${by}` : ""} (${describe(collection, select)}), against ${against}${normal}`;
}

function deliveryControl(webhooks, { delay_seconds: value, notify } = {}) {
  const offered = [
    [undefined, "every webhook"],
    ...webhooks.map((one) => [[one], one]),
    ...(notify?.length > 1 ? [[notify, notify.join(", ")]] : []),
    [[], "nobody"],
  ];
  const chosen = notify && offered.find(([one]) => one?.join() === notify.join())?.[0];
  return group({
    delay_seconds: entry("Delay in seconds", {
      type: "number",
      min: 0,
      step: "any",
      parse: Number,
      value,
      placeholder: 900,
      hint: "How long to wait for late rows before a window is checked.",
    }),
    notify: webhooks.length > 0 && menu("Notify", offered, { chosen }),
  });
}

export const saving = (title, work, ...children) =>
  confirmation(
    { title, verb: "Save", activity: "Checking each window…", work, harmless: true },
    children,
    muted("The alarms of past windows are listed, and sent to no webhook."),
  );

/** Ask for the name under which a question about drift is saved. */
async function askToSave(collection, question) {
  const { monitors, webhooks } = await get([...collection.route, "monitors"]);
  const [field, delivery] = [nameControl("Name"), deliveryControl(webhooks)];
  async function work() {
    const name = field.value();
    if (monitors.some((one) => one.name === name))
      throw new Refusal(
        `There is already a monitor named “${name}”. Choose another name, or edit that one.`,
      );
    await send("PUT", [...collection.route, "monitors", name], {
      body: { ...question, ...delivery.value() },
    });
    location.hash = routeTo(collection.name, "monitors", { monitor: name });
  }
  saving(
    "Save as a monitor",
    work,
    h("p", {}, `${settingsText(collection, question)}. The service checks each new window.`),
    group({ name: field }).element,
    delivery.element,
    !webhooks.length &&
      muted("Nobody is notified, since the service was started with no --webhook."),
  );
}

/** Only what is changed is sent, so settings that have no field here are kept. */
export async function askToEdit(collection, name, settings, webhooks, update) {
  const controls = [
    await questionControl(collection, settings),
    deliveryControl(webhooks, settings),
  ];
  const value = () => Object.assign({}, ...controls.map((one) => one.value()));
  const before = value();
  async function work() {
    const after = value();
    const isChanged = (key) => JSON.stringify(before[key]) !== JSON.stringify(after[key]);
    const changed = Object.keys({ ...before, ...after }).filter(isChanged);
    const body = Object.fromEntries(changed.map((key) => [key, after[key] ?? null]));
    await send("PATCH", [...collection.route, "monitors", name], { body }).then(update);
  }
  saving(
    `Edit the monitor ${name}`,
    work,
    controls.map((one) => one.element),
  );
}

// Drift over time: the windows, and what they are held against.

import { ask } from "./api.js";
import { button, choices, entry, group, menu, section, submit } from "./controls.js";
import { empty, fill, h, more, stack } from "./dom.js";
import { questionForm } from "./forms.js";
import { historyView } from "./history.js";
import { askToSave } from "./monitors.js";
import { selectionControl, timeControls, timeSpan } from "./selection.js";
import { isDated, PERIODS } from "./time.js";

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
function referenceControl(collection, usual) {
  const members = { site: Object.keys(collection.sites), group: collection.groups };
  const kinds = Object.keys(members).filter((kind) => members[kind].length > 1);
  const offered = [
    ["fixed", "a fixed span"],
    ["last", "the windows before"],
    ...["hour", "weekday", "month"].map((same) => [same, `the same ${same} before`]),
    ...kinds.map((kind) => [kind, `the other ${kind}s`]),
  ];
  const against = menu("Held against", offered, { onchange: showFields });
  const times = group(timeControls(collection, usual), "div.stack");
  const last = entry("How many", {
    type: "number",
    required: true,
    parse: Number,
    value: USUAL_LAST,
  });
  const by =
    kinds.length > 0 &&
    menu("Check", [
      [undefined, "all rows together"],
      ...kinds.map((kind) => [kind, `each ${kind} apart`]),
    ]);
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

function checksControl({ columns, kinds, zone }) {
  const column = (label, hint) =>
    menu(label, [[undefined, "none"], ...kinds.numbers, ...kinds.categories], { hint });
  const controls = {
    columns: choices("Columns", columns),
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

export async function driftView(collection, address) {
  const all = await collection.list();
  // Rows with no time count from when they arrived, which may be years from the dated ones.
  const dated = all.filter(isDated);
  const timed = 2 * dated.length >= all.length ? dated : all;
  const [first, last] = timeSpan(timed);
  if (timed.length < 2 || last - first < PERIODS.hour) {
    return empty(
      "Drift needs rows from several hours, days, weeks or months. When adding a table, open “Time of the rows” and name its time column.",
    );
  }
  const period = usualPeriod(collection, [first, last]);
  const windows = group(
    { period: menu("Window", Object.keys(PERIODS), { chosen: period }) },
    "div.stack",
  );
  const reference = referenceControl(collection, usualReference(timed, period));
  const rows = selectionControl(
    collection,
    timed.length < all.length ? { start: first, end: last } : {},
  );
  const [checks, place] = [checksControl(collection), stack()];

  function question() {
    const select = { ...rows.value(), ...collection.ownSelection };
    return {
      zone: collection.zone,
      ...windows.value(),
      ...reference.value(select),
      ...checks.value(),
      select,
    };
  }

  async function work(signal) {
    const asked = question();
    return historyView(collection, address, asked, await ask(collection, "drift", asked, signal));
  }

  const save = () => form.reportValidity() && askToSave(collection, question());
  const form = questionForm(
    "form.card",
    { address, place, activity: "Checking each window…", work, eager: true },
    windows.element,
    reference.element,
    more("Rows to check", rows.element),
    more("More options", checks.element),
    submit("Show drift", collection.role === "admin" && button("Save as a monitor", save)),
  );
  return h("div.sided", {}, form, place);
}

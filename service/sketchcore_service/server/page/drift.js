// Drift over time: the windows, and what they are held against.

import { ask } from "./api.js";
import { entry, group, menu, section, submit } from "./controls.js";
import { empty, h, more, stack } from "./dom.js";
import { questionForm } from "./forms.js";
import { historyView } from "./history.js";
import { selectionControl, timeControls, timeSpan } from "./selection.js";
import { isDated, PERIODS } from "./time.js";

const MOST_WINDOWS = 1000;
const FEWEST_REFERENCE_WINDOWS = 6;

/** Return the shortest period that is no shorter than the contributions, and gives few enough. */
function usualPeriod({ period }, [first, last]) {
  const least = Math.max(PERIODS[period ?? "hour"], (last - first) / MOST_WINDOWS);
  return Object.keys(PERIODS).find((one) => PERIODS[one] >= least) ?? "month";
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
  const starts = [...new Set(timed.map((one) => Date.parse(one.start)))];
  const enough = first + (FEWEST_REFERENCE_WINDOWS - 0.5) * PERIODS[period];
  const usualEnd = starts.slice(starts.length >> 2).find((start) => start > enough) ?? last;

  const windows = group(
    { period: menu("Window", Object.keys(PERIODS), { chosen: period }) },
    "div.stack",
  );
  const times = group(timeControls(collection, { start: first, end: usualEnd }), "div.stack");
  const rows = selectionControl(
    collection,
    timed.length < all.length ? { start: first, end: last } : {},
  );
  const zone = group(
    {
      zone: entry("Time zone", {
        placeholder: collection.zone,
        hint: "Where windows begin, such as Asia/Tokyo.",
      }),
    },
    "div.stack",
  );
  const place = stack();

  async function work(signal) {
    const select = { ...rows.value(), ...collection.ownSelection };
    const reference = { ...select, start: undefined, end: undefined, ...times.value() };
    const question = {
      zone: collection.zone,
      ...windows.value(),
      ...zone.value(),
      select,
      reference,
    };
    return historyView(
      collection,
      address,
      question,
      await ask(collection, "drift", question, signal),
    );
  }

  const form = questionForm(
    "form.card",
    { address, place, activity: "Checking each window…", work, eager: true },
    windows.element,
    section("Reference", "reference", times.element),
    more("Rows to check", rows.element, zone.element),
    submit("Show drift"),
  );
  return h("div.sided", {}, form, place);
}

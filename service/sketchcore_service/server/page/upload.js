// Sending files to a collection, and saying what became of their rows.

import { Refusal, send } from "./api.js";
import { failure, more, notice, warnings } from "./dom.js";
import { isSketch } from "./files.js";
import { count, number } from "./format.js";
import { optionGroup } from "./options.js";

const NOT_MEANT =
  "A file leaves a site only if the collection allows exact sums and “Exact” is chosen. " +
  "To send a private release instead, use the sketchcore push command.";
const EXACT = {
  type: "boolean",
  default: false,
  description: "Let these rows, or this sketch's exact sums, leave the site.",
};

/** The options for rows: their time, whether they replace others, and how to read them. */
export function rowOptions({ api, role, policy }, values = {}, { withIds = true } = {}) {
  const { ReadOptions, JobRequest } = api.components.schemas;
  const ofJob = (...names) => optionGroup(JobRequest.properties, names, values);
  const read = optionGroup(ReadOptions.properties);
  const time = ofJob("time_column", "period", "zone", "start", "end");
  const ids = ofJob(...(withIds ? ["id", "replace", "append", "rolling", "dry_run"] : []));
  // A browser cannot make a private release, so a site must say that its rows may leave.
  const exact = optionGroup({ exact: EXACT }, role === "site" ? ["exact"] : []);
  const timeColumn = time.controls.time_column.input;
  timeColumn.addEventListener("input", () => {
    if (timeColumn.value) time.controls.start.input.value = time.controls.end.input.value = "";
  });
  const timing = more("Time of the rows", time.element);
  return {
    read,
    timing,
    time: time.controls,
    placement() {
      // The service would refuse the file too, but only once it had left.
      if (role === "site" && !(policy.allow_exact && exact.value().exact))
        throw new Refusal(NOT_MEANT, 422);
      return { ...time.value(), ...ids.value(), ...exact.value() };
    },
    element: [
      exact.element,
      timing,
      more("How to read the file", read.element),
      withIds && more("A file that was sent before", ids.element),
    ],
  };
}

/** Send one file, and return its receipt. */
export async function contribute(name, site, file, { read, placement }, overrides = {}) {
  const route = ["collections", name, "sites", site];
  const query = { source: file.name, ...placement(), ...overrides };
  if (!isSketch(file)) {
    const request = { query: { ...query, ...read.value() }, body: file };
    return (await send("POST", [...route, "rows"], request)).json();
  }
  const { id, time_column, period, zone, rolling, ...ofSums } = query;
  const request = { query: { ...ofSums, source: id || file.name }, body: file };
  return (await send("POST", [...route, "contributions"], request)).json();
}

/** Say what a receipt, or a job that is done, has changed. */
export function outcomeText(receipt) {
  const { outcome, site, count: rows, new: added, removed, skipped, held } = receipt;
  if (outcome === "replayed")
    return `These ${count(rows, "row")} were already counted for site ${site}, so nothing changed.`;
  const fresh = added ?? rows;
  return [
    `${receipt.dry_run ? "Would add" : "Added"} ${count(fresh, "row")} to site ${site}`,
    removed > 0 && `in place of ${number(removed)}`,
    fresh < rows && `beside ${number(rows - fresh)} already counted`,
    skipped > 0 && `and skipped ${count(skipped, "row")} with a missing value`,
    held > 0 && `and held back ${count(held, "row")}`,
  ]
    .filter(Boolean)
    .join(", ")
    .concat(".");
}

export const receiptView = (receipt, subject = "") => [
  notice("done", subject, outcomeText(receipt)),
  receipt.extended?.length > 0 &&
    notice("done", "", `The spec ${receipt.dry_run ? "would gain" : "gained"} ${receipt.extended.join("; ")}.`),
  warnings(receipt.warnings),
];

/** Send each file that has a site. One that is refused does not stop the others. */
export async function contributeAll(name, chosen, options, place) {
  const files = (await chosen.files()).filter(chosen.siteOf);
  const [content, errors] = [[], []];
  for (const file of files) {
    const subject = files.length > 1 ? `${file.name}: ` : "";
    await contribute(name, chosen.siteOf(file), file, options).then(
      (receipt) => content.push(receiptView(receipt, subject)),
      (error) => (errors.push(error), content.push(failure(error, place, subject))),
    );
  }
  const isRefusal = ({ status }) => status >= 400 && status < 500;
  return {
    content,
    allRefused: files.length > 0 && errors.filter(isRefusal).length === files.length,
  };
}

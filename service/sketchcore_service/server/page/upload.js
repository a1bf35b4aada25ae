// Sending files to a collection, and saying what became of their rows.

import { send } from "./api.js";
import { failure, more, notice, warnings } from "./dom.js";
import { isSketch } from "./files.js";
import { count, number } from "./format.js";
import { optionGroup } from "./options.js";

const SOURCE_LENGTH = 200;

/** The options for rows: their time, whether they replace others, and how to read them. */
export function rowOptions(api, values = {}, { withIds = true } = {}) {
  const { ReadOptions, JobRequest } = api.components.schemas;
  const ofJob = (...names) => optionGroup(JobRequest.properties, names, values);
  const read = optionGroup(ReadOptions.properties);
  const time = ofJob("time_column", "period", "zone", "start", "end");
  const ids = ofJob(...(withIds ? ["id", "replace"] : []));
  const timeColumn = time.controls.time_column.input;
  timeColumn.addEventListener("input", () => {
    if (timeColumn.value) time.controls.start.input.value = time.controls.end.input.value = "";
  });
  const timing = more("Time of the rows", time.element);
  return {
    read,
    timing,
    time: time.controls,
    placement: () => ({ ...time.value(), ...ids.value() }),
    element: [
      timing,
      more("How to read the file", read.element),
      withIds && more("Replacing earlier rows", ids.element),
    ],
  };
}

/** Send one file, and return its receipt. */
export async function contribute(name, site, file, { read, placement }, overrides = {}) {
  const route = ["collections", name, "sites", site];
  const query = { ...placement(), ...overrides };
  if (!isSketch(file)) {
    Object.assign(query, read.value(), { source: file.name.slice(-SOURCE_LENGTH) });
    return (await send("POST", [...route, "rows"], { query, body: file })).json();
  }
  const { id, start, end, replace } = query;
  const [method, ...path] = id ? ["PUT", "contributions", id] : ["POST", "contributions"];
  const request = { query: { start, end, replace }, body: file };
  return (await send(method, [...route, ...path], request)).json();
}

/** Say what a receipt, or a job that is done, has changed. */
export function outcomeText({ outcome, site, count: rows, new: added, removed, skipped, held }) {
  if (outcome === "replayed")
    return `These ${count(rows, "row")} were already counted for site ${site}, so nothing changed.`;
  const fresh = added ?? rows;
  return [
    `Added ${count(fresh, "row")} to site ${site}`,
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

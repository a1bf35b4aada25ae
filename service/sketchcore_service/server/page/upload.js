// Sending files to a collection, and saying what became of their rows.

import { get, Refusal, send } from "./api.js";
import { failure, h, link, more, muted, notice, warnings } from "./dom.js";
import { isSketch } from "./files.js";
import { count, number } from "./format.js";
import { optionGroup } from "./options.js";
import { routeTo } from "./router.js";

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
  const ids = ofJob(...(withIds ? ["id", "replace", "append", "rolling"] : []));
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
  const { outcome, site, count: rows, new: added, removed, skipped, held, dry_run } = receipt;
  const [add, skip, hold, change] = dry_run
    ? ["Would add", "skip", "hold", "would change"]
    : ["Added", "skipped", "held", "changed"];
  const gains = receipt.extended?.length
    ? ` The spec ${dry_run ? "would gain" : "gained"} ${receipt.extended.join("; ")}.`
    : "";
  if (outcome === "replayed")
    return `These ${count(rows, "row")} were already counted for site ${site}, so nothing ${change}.`;
  const fresh = added ?? rows;
  return [
    `${add} ${count(fresh, "row")} to site ${site}`,
    removed > 0 && `in place of ${number(removed)}`,
    fresh < rows && `beside ${number(rows - fresh)} already counted`,
    skipped > 0 && `and ${skip} ${count(skipped, "row")} with a missing value`,
    held > 0 && `and ${hold} back ${count(held, "row")}`,
  ]
    .filter(Boolean)
    .join(", ")
    .concat(".", gains);
}

export const receiptView = (receipt, subject = "") => [
  receipt.dry_run
    ? notice("preview", h("strong", {}, "Preview. "), subject, outcomeText(receipt))
    : notice("done", subject, outcomeText(receipt)),
  warnings(receipt.warnings),
];

/** If a file that was refused has been retracted, return the advice for that. */
async function restoreAdvice(name, site, source) {
  const query = { sites: site, retracted: true, limit: 10_000 };
  const { contributions } = await get(["collections", name, "contributions"], query);
  return (
    contributions.some((one) => one.source === source) &&
    notice(
      "error",
      `${source} was retracted, and sending it again does not bring it back. Press “Restore” under `,
      link(routeTo(name, "contributions", { site }), "Contributions"),
      ".",
    )
  );
}

/** Send each file that has a site. One that is refused does not stop the others. */
export async function contributeAll(name, chosen, options, place, dry_run = false) {
  const files = (await chosen.files()).filter(chosen.siteOf);
  const [content, errors] = [[], []];
  for (const file of files) {
    const subject = files.length > 1 ? `${file.name}: ` : "";
    const site = chosen.siteOf(file);
    try {
      content.push(receiptView(await contribute(name, site, file, options, { dry_run }), subject));
    } catch (error) {
      const advice =
        error.status === 409 &&
        (await restoreAdvice(name, site, options.placement().id ?? file.name));
      errors.push(error);
      content.push(advice || failure(error, place, subject));
    }
  }
  if (dry_run && files.length > 1)
    content.push(muted("Each file is held against what counts now, and not against the others."));
  const isRefusal = ({ status }) => status >= 400 && status < 500;
  return {
    content,
    isCutOff: !errors.every(isRefusal),
    allRefused: files.length > 0 && errors.filter(isRefusal).length === files.length,
  };
}

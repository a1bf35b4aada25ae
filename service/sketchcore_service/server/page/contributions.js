// What has been sent to a collection, and taking it back, replacing it and restoring it.

import { send } from "./api.js";
import { button, menu } from "./controls.js";
import { card, h, link, muted, notice, warnings } from "./dom.js";
import { dropZone, isSketch } from "./files.js";
import { count, number } from "./format.js";
import { confirmation } from "./forms.js";
import { noRows } from "./overview.js";
import { releasesCard } from "./releases.js";
import { routeTo } from "./router.js";
import { timeSpan } from "./selection.js";
import { table, unbroken } from "./tables.js";
import { isDated, minute, spanText } from "./time.js";
import { contribute, receiptView, rowOptions } from "./upload.js";

/** Join contributions that share a site and an id, and put the latest first. */
function joined(contributions, idOf) {
  const byId = new Map();
  for (const one of contributions) {
    const key = JSON.stringify([one.site, idOf(one)]);
    byId
      .set(key, byId.get(key) ?? [])
      .get(key)
      .push(one);
  }
  const entries = [...byId.values()].map((parts) => ({
    parts,
    site: parts[0].site,
    id: idOf(parts[0]),
    title: shortName(sentAs(parts[0])),
    rows: parts.reduce((total, one) => total + one.count, 0),
    span: timeSpan(parts),
  }));
  return entries.sort((a, b) => b.span[1] - a.span[1]);
}

const sentAs = (one) => one.stream || one.source;

const shortName = (name) => name.replace(/^(\/|\w+:\/\/|data-root\/)([^:]*\/)?(?=.)/, "");

const timeText = ({ parts, span }, zone) =>
  parts.some(isDated) || parts.length > 1 ? spanText(...span, zone) : `at ${minute(span[0], zone)}`;

export async function contributionsView(collection, address) {
  const { name, role, zone } = collection;
  const [site, id] = [address.get("site"), address.get("id")];
  const ofSite = (all) => all.filter((one) => !site || one.site === site);
  const lists = await Promise.all([false, true].map((retracted) => collection.list({ retracted })));
  const [live, retracted] = lists.map(ofSite);
  if (!lists.flat().length) return noRows(collection);

  function list(title, entries, actionsOf) {
    const periods = (entry) =>
      title === "Contributions"
        ? link(
            routeTo(name, "contributions", { site: entry.site, id: entry.id }),
            count(entry.parts.length, "period"),
          )
        : count(entry.parts.length, "period");
    const actions = (entry) =>
      h(
        "div.actions",
        {},
        Object.entries(actionsOf(entry)).map(([verb, action]) =>
          button(
            verb,
            () => action(collection, entry),
            `${verb} ${entry.title} of ${entry.site}, ${timeText(entry, zone)}`,
          ),
        ),
      );
    const rows = entries.map((entry) => [
      entry.site,
      h("span", { title: entry.id }, entry.title),
      [
        unbroken(timeText(entry, zone)),
        entry.parts.length > 1 && [" · ", unbroken(periods(entry))],
      ],
      entry.rows,
      role === "reader" ? "" : actions(entry),
    ]);
    return table(
      title,
      ["Site", "Source", `Time (${zone})`, "Rows", role === "reader" ? "" : "Actions"],
      rows,
    );
  }

  const whole = (entry) =>
    entry.parts[0].stream ? { Retract: retract } : { Replace: replace, Retract: retract };
  const periods = joined(
    live.filter((one) => sentAs(one) === id),
    (one) => one.id,
  );
  return [
    periods.length
      ? card(
          `Periods of ${periods[0].title}`,
          h("p", {}, link(routeTo(name, "contributions"), "Back to all contributions")),
          list("Periods", periods, () => ({ Retract: retract })),
        )
      : card(
          "Contributions",
          siteChoice(collection, site, lists.flat()),
          live.length
            ? list("Contributions", joined(live, sentAs), whole)
            : muted("Nothing counts at present."),
        ),
    retracted.length > 0 &&
      card(
        "Retracted",
        muted("Their sums were erased, so restoring one takes its file."),
        list("Retracted", joined(retracted, sentAs), (entry) =>
          entry.parts[0].stream ? {} : { Restore: restore },
        ),
      ),
    !periods.length && (await releasesCard(collection, live, retracted)),
  ];
}

function siteChoice(collection, site, contributions) {
  const names = [...new Set(contributions.map((one) => one.site))].sort();
  const onchange = () =>
    (location.hash = routeTo(
      collection.name,
      "contributions",
      sites.value() && { site: sites.value() },
    ));
  const sites = menu("Site", [[undefined, "all sites"], ...names], { chosen: site, onchange });
  const only = names.length > 1 ? site : names[0];
  const rows = collection.sites[only]?.count;
  return h(
    "div.row.ends",
    {},
    names.length > 1 && h("div.inline", {}, sites.element),
    rows > 0 &&
      collection.role !== "reader" &&
      button(`Retract all of ${only}`, () =>
        retract(collection, { site: only, rows, title: "all rows" }),
      ),
  );
}

function retract(collection, entry) {
  const { site, id, rows, title } = entry;
  async function work() {
    const route = [...collection.route, "sites", site, ...(id ? ["contributions", id] : [])];
    const taken = await (await send("DELETE", route)).json();
    await collection.announce(
      notice("done", `Retracted ${count(taken.count, "row")} of site ${site}.`),
    );
  }
  const when = id ? ` (${timeText(entry, collection.zone)})` : "";
  confirmation(
    { title: `Retract ${title} of ${site}?`, verb: "Retract", activity: "Retracting…", work },
    h(
      "p",
      {},
      `This takes ${count(rows, "row")}${when} out of every answer, and erases their sums. To restore them, you will need their file.`,
    ),
  );
}

/** Ask for a file that stands for an entry's rows. `placed` gives its id. */
function askForFile(collection, entry, { verb, activity, text, placed, check = () => [] }) {
  const [{ start, end }] = entry.parts;
  const hadTime = entry.parts.some(isDated);
  const wasSplit = hadTime && entry.parts.some((one) => one.id.includes("@"));
  const options = rowOptions(collection, hadTime && !wasSplit ? { start, end } : {}, {
    withIds: false,
  });
  options.timing.open = hadTime;
  // Without its times, a table that was split by them would count as one lump, dated today.
  function onpick([file]) {
    options.time.time_column.input.required =
      wasSplit && !isSketch(file) && !collection.time_column;
    options.time.start.input.required = wasSplit && isSketch(file);
  }
  const zone = dropZone("Drop the table or its sketch here", { onpick });

  async function sent(dry_run) {
    const [file] = await zone.files();
    return contribute(collection.name, entry.site, file, options, { ...placed(file), dry_run });
  }
  async function work() {
    const receipt = await sent(false);
    await collection.announce(receiptView(receipt), warnings(check(receipt)));
  }
  confirmation(
    {
      title: `${verb} ${entry.title} of ${entry.site}?`,
      verb,
      activity,
      work,
      preview: async () => receiptView(await sent(true)),
      harmless: verb === "Restore",
    },
    h("p", {}, text),
    zone.element,
    options.element,
  );
}

function replace(collection, entry) {
  askForFile(collection, entry, {
    verb: "Replace",
    activity: "Replacing…",
    text: `The file's rows take the place of all these ${count(entry.rows, "row")} (${timeText(entry, collection.zone)}), whose sums are erased. Any that the file lacks no longer count.`,
    placed: () => ({ id: entry.id, replace: true }),
  });
}

function restore(collection, entry) {
  const { id, rows } = entry;
  askForFile(collection, entry, {
    verb: "Restore",
    activity: "Restoring…",
    text: `The sums of these ${count(rows, "row")} were erased. Choose their file, and they count again.`,
    placed: (file) => (isSketch(file) ? { id, append: true } : { id, replace: true }),
    check: ({ new: added }) =>
      added === rows
        ? []
        : [
            `${number(rows)} rows had been retracted, and this file added ${number(added)}. If it was the wrong file, retract it.`,
          ],
  });
}

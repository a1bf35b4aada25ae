// A collection's policy, and deleting the collection.

import { send } from "./api.js";
import { button, submit } from "./controls.js";
import { card, h, muted, notice, row } from "./dom.js";
import { count, number } from "./format.js";
import { actionForm, confirmation } from "./forms.js";
import { optionGroup } from "./options.js";
import { DAY } from "./time.js";

export const settingsView = (collection) => [
  card("What the collection accepts, shows and keeps", policyForm(collection)),
  card(
    "Delete the collection",
    muted("This erases all that it holds, and its sites' tokens stop working."),
    row(button("Delete collection", () => confirmDeletion(collection))),
  ),
];

function policyForm(collection) {
  const { properties } = collection.api.components.schemas.Policy;
  const fields = optionGroup(properties, undefined, collection.policy);
  let shown = collection.policy;

  async function work() {
    // Only what was edited is sent, so a change made elsewhere meanwhile stays.
    const wanted = Object.entries(properties).map(([name, schema]) => [
      name,
      fields.value()[name] ?? schema.default ?? null,
    ]);
    const body = Object.fromEntries(wanted.filter(([name, value]) => value !== shown[name]));
    async function save() {
      await send("PATCH", collection.route, { body });
      shown = { ...shown, ...body };
      await collection.announce(notice("done", "Saved the settings."));
    }
    if (!body.retention_days) return save();
    await collection.refresh();
    const horizon = Date.now() - body.retention_days * DAY;
    const old = (await collection.list()).filter(({ end }) => Date.parse(end) < horizon);
    const rows = old.reduce((total, one) => total + one.count, 0);
    confirmation(
      {
        title: "Erase older contributions?",
        verb: "Erase and save",
        activity: "Saving…",
        work: save,
      },
      h(
        "p",
        {},
        `This erases ${number(rows)} of the ${count(collection.count, "row")} at once: those whose time ended over ${count(body.retention_days, "day")} ago. `,
        "The others are erased as they reach that age. It cannot be undone.",
      ),
    );
  }
  return actionForm("Saving…", work, fields.element, submit("Save"));
}

function confirmDeletion({ name, route, count: rows, contributions }) {
  async function work() {
    await send("DELETE", route);
    location.hash = "#/";
  }
  confirmation(
    { title: `Delete ${name}?`, verb: "Delete", activity: "Deleting…", work },
    h(
      "p",
      {},
      `This erases the sums of ${count(rows, "row")} in ${count(contributions, "contribution")}. It cannot be undone.`,
    ),
  );
}

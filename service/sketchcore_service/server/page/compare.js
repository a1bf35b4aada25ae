// Comparing: every site with every other, and then any two selections in detail.

import { ask } from "./api.js";
import { form, submit } from "./controls.js";
import { differenceView } from "./difference.js";
import { card, empty, h, later, stack } from "./dom.js";
import { matrixView } from "./matrix.js";
import { selectionControl, timeSpan } from "./selection.js";

/** Start with two sites, or else two groups, or else the two halves of the time covered. */
function usualSides(collection) {
  const [sites, groups] = [Object.keys(collection.sites), Object.keys(collection.info.groups)];
  if (sites.length > 1) return sites.slice(0, 2).map((site) => ({ sites: [site] }));
  if (groups.length > 1) return groups.slice(0, 2).map((name) => ({ groups: [name] }));
  const [first, last] = timeSpan(collection);
  return [{ end: (first + last) / 2 }, { start: (first + last) / 2 }];
}

/** A site's first question: how do its rows differ from everyone else's? */
function againstTheRest(collection) {
  const sides = [collection.ownSelection, { exclude_sites: [collection.site] }];
  return later("Comparing with the other sites…", async () => {
    const [first, second] = sides;
    const result = await ask(collection, "compare", { first, second, explain: true });
    return differenceView(collection, sides, result);
  });
}

export function compareView(collection) {
  const hasOthers = collection.count > collection.sites[collection.site]?.count;
  return [hasOthers && againstTheRest(collection), withinReach(collection)].flat();
}

function withinReach(collection) {
  const usual = usualSides(collection);
  const sides = usual.map((side) => selectionControl(collection, side));
  if (!sides[0].element.hasChildNodes()) {
    return empty(
      "There is nothing to compare yet. Add rows from a second site, or from another time.",
    );
  }
  const place = stack(
    empty("Choose two selections, to see whether they differ, by how much, and where."),
  );

  async function work() {
    const [first, second] = sides.map((side) => ({ ...side.value(), ...collection.ownSelection }));
    const result = await ask(collection, "compare", { first, second, explain: true });
    return differenceView(collection, [first, second], result);
  }

  const fieldsets = ["First", "Second"].map((title, at) =>
    h("fieldset.side", {}, h("legend", {}, title), sides[at].element),
  );
  const across = ["sites", "groups"].find((kind) => usual[0][kind]);
  const title =
    across === "sites" ? "Distances between sites" : `Distances between values of ${collection.by}`;
  return [
    across &&
      card(
        title,
        later("Measuring…", async () =>
          matrixView(await ask(collection, "matrix", { across, select: collection.ownSelection })),
        ),
      ),
    h(
      "div.sided",
      {},
      form("form.card", { place, activity: "Comparing…", work }, fieldsets, submit("Compare")),
      place,
    ),
  ];
}

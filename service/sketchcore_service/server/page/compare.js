// Comparing: every site with every other, and then any two selections in detail.

import { ask } from "./api.js";
import { group, menu, section, submit } from "./controls.js";
import { difference } from "./difference.js";
import { card, empty, failure, h, stack } from "./dom.js";
import { questionForm } from "./forms.js";
import { matrixView, oddestFirst } from "./matrix.js";
import { selectionControl } from "./selection.js";
import { isDated } from "./time.js";

/** The one that differs most from the rest, against the rest. */
function oddOneOut(across, names, matrix) {
  const odd = matrix.against_rest && names.length > 2 ? oddestFirst(matrix)[0].name : names[0];
  return [[odd], names.filter((name) => name !== odd)].map((side) => ({ [across]: side }));
}

/** The earlier and the later half of the contributions, if they have two different times. */
async function halves(collection) {
  const all = (await collection.list()).filter((one) => one.count);
  const dated = all.filter(isDated);
  const starts = [...new Set((dated.length > 1 ? dated : all).map((one) => Date.parse(one.start)))];
  const middle = starts[starts.length >> 1];
  const sides = [{ end: middle }, { start: middle }];
  // The form's times are whole days or minutes, so they may not be able to part the two.
  const { end } = selectionControl(collection, sides[0]).value();
  const before = all.filter((one) => Date.parse(one.start) < Date.parse(end)).length;
  return before > 0 && before < all.length ? sides : undefined;
}

export async function compareView(collection, address) {
  const { site, ownSelection, groups } = collection;
  const members = { sites: Object.keys(collection.sites), groups };
  const across = Object.keys(members).find((kind) => members[kind].length > 1);
  const matrix =
    across &&
    (await ask(collection, "matrix", { across, select: ownSelection }).catch((error) => ({
      error,
    })));
  const usual = across ? oddOneOut(across, members[across], matrix) : await halves(collection);
  const hasOthers = collection.count > collection.sites[site]?.count;
  if (!usual && !hasOthers)
    return empty(
      "There is nothing to compare yet. Add rows from a second site, or from another time.",
    );

  const sides = (usual ?? []).map((side) => selectionControl(collection, side));
  const fieldsets = stack(
    sides.map((side, at) =>
      section(["First", "Second"][at], ["first", "second"][at], side.element),
    ),
  );
  // A site's first question is how its rows differ from everyone else's.
  const offered = [
    ["others", "your rows with the other sites'"],
    usual && ["own", "two parts of your rows"],
  ];
  const onchange = () => (fieldsets.hidden = whose.value() === "others");
  const whose = hasOthers && menu("Compare", offered.filter(Boolean), { onchange });
  fieldsets.hidden = hasOthers;

  function work(signal) {
    const selections = fieldsets.hidden
      ? [ownSelection, { exclude_sites: [site] }]
      : sides.map((side) => ({ ...side.value(), ...ownSelection }));
    return difference(collection, address, selections, signal);
  }

  const place = stack();
  const form = questionForm(
    "form.card",
    { address, place, activity: "Comparing…", work, eager: true },
    group({ whose }, "div.stack").element,
    fieldsets,
    submit("Compare"),
  );
  const title = `Distances between ${across === "sites" ? "sites" : `values of ${collection.by}`}`;
  return [
    across && card(title, matrix.error ? failure(matrix.error) : matrixView(matrix)),
    h("div.sided", {}, form, place),
  ];
}

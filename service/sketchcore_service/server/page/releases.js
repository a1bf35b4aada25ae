// What leaves each site, exact sums or private releases, and what its releases have spent.

import { get } from "./api.js";
import { card, h, muted } from "./dom.js";
import { count, number } from "./format.js";
import { numeral, table } from "./tables.js";
import { periodName } from "./time.js";

function policyText({ site_epsilon, allow_exact, private: isPrivate }) {
  const others = isPrivate
    ? "Nobody can add exact sums."
    : `${allow_exact ? "It may choose to send exact sums, as an admin does" : "Only an admin can add exact sums"}.`;
  return `A site's token sends private releases, with an ε of at most ${number(site_epsilon)}. ${others}`;
}

function budgetText({ budget_epsilon, budget_delta, budget_period }) {
  if (!budget_epsilon) return "No budget limits what a site's releases add up to.";
  const renewed = budget_period ? ` in each ${budget_period}` : "";
  return `Each site may spend ε = ${number(budget_epsilon)} at δ = ${budget_delta.toExponential()}${renewed}. A retraction refunds nothing.`;
}

function sentText(contributions) {
  const rowsOf = (isPrivate) =>
    contributions.reduce((rows, one) => rows + one.count * (!one.rho !== isPrivate), 0);
  const [exact, released] = [false, true].map(rowsOf);
  const kinds = [
    exact > 0 && `exact sums of ${count(exact, "row")}`,
    released > 0 && `releases of about ${count(released, "row")}`,
  ];
  return kinds.filter(Boolean).join(", and ") || "nothing that still counts";
}

/** The latest period's spending, which is what the site's next release is most likely to meet. */
async function spending({ route, policy }, site) {
  const { spent } = await get([...route, "sites", site, "budget"]);
  const latest = spent.reduce(
    (a, b) => (new Date(b.period) > new Date(a.period) ? b : a),
    spent[0],
  );
  if (!latest) return [null, policy.budget_epsilon];
  const when = latest.period && periodName(latest.period, policy.budget_period, policy.budget_zone);
  return [numeral(number(latest.epsilon), when && h("small", {}, when)), latest.epsilon_left];
}

export async function releasesCard(collection, live, retracted) {
  const { policy } = collection;
  const bySite = Map.groupBy(live, (one) => one.site);
  const sites = [...new Set([...bySite.keys(), ...retracted.map((one) => one.site)])].sort();
  // Only a collection that requires privacy keeps an account.
  const header = ["Site", "Has sent", "ε spent", "ε left"].slice(
    0,
    policy.budget_epsilon ? 4 : policy.private ? 3 : 2,
  );
  const line = async (site) =>
    [
      site,
      sentText(bySite.get(site) ?? []),
      ...(policy.private ? await spending(collection, site) : []),
    ].slice(0, header.length);
  return card(
    "What leaves each site",
    muted(policyText(policy), " ", budgetText(policy)),
    table("What leaves each site", header, await Promise.all(sites.map(line))),
    muted(
      "Exact sums are as sensitive as their rows. A release has noise that hides any one row, and a smaller ε hides it better.",
      policy.budget_epsilon > 0 && " What is left is the most that one more release can use.",
    ),
  );
}

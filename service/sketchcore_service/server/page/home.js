// The first view: every collection, the jobs, and starting a collection.

import { get } from "./api.js";
import { newCollectionForm } from "./create.js";
import { card, empty, following, h, link } from "./dom.js";
import { jobsCard } from "./jobs.js";
import { alarmsLink } from "./monitors.js";
import { routeTo } from "./router.js";
import { table } from "./tables.js";

function listing(collections, { role, site }) {
  if (!collections.length) {
    return empty(
      "There is no collection yet. ",
      role === "admin" ? "Start one from a file, below." : "An admin can start one.",
    );
  }
  const rows = collections.map(({ name, count, sites, contributions, columns }) => [
    [link(routeTo(name), name), role !== "site" && alarmsLink(name)],
    count,
    site ? (sites[site]?.count ?? 0) : Object.keys(sites).length,
    columns.length,
    contributions,
  ]);
  const header = ["Name", "Rows", site ? "Your rows" : "Sites", "Columns", "Contributions"];
  return h("section.card", {}, table("Collections", header, rows));
}

export function homePage(identity, api) {
  return [
    h("h1", {}, "Collections"),
    following(() => get(["collections"]), [(all) => all, (all) => listing(all, identity)]),
    identity.role !== "site" && jobsCard({ role: identity.role }),
    identity.role === "admin" && card("New collection", newCollectionForm(api)),
  ];
}

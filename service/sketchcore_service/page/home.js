// The first view: every collection, the jobs, and starting a collection from a file.

import { get, openapi } from "./api.js";
import { card, empty, h, table } from "./dom.js";
import { jobsCard } from "./jobs.js";
import { placeOf } from "./places.js";
import { newCollectionForm } from "./upload.js";

export async function homePage({ role }) {
  const collections = await get(["collections"]);
  const rows = collections.map(({ name, count, sites, contributions, columns }) => [
    h("a", { href: placeOf(name) }, name),
    count,
    Object.keys(sites).length,
    contributions,
    columns.length,
  ]);
  const header = ["Name", "Rows", "Sites", "Contributions", "Columns"];
  const advice = role === "admin" ? "Start one from a file, below." : "An admin can start one.";
  return [
    h("h1", {}, "Collections"),
    rows.length ? h("section.card", {}, table("Collections", header, rows)) : empty(`There is no collection yet. ${advice}`),
    role !== "site" && jobsCard({ role }),
    role === "admin" && card("New collection", newCollectionForm(await openapi())),
  ];
}

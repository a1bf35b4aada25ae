// The first view: every collection, the jobs, and starting a collection from a file.

import { get, openapi } from "./api.js";
import { newCollectionForm } from "./create.js";
import { card, empty, fill, h, stack, table } from "./dom.js";
import { jobsCard } from "./jobs.js";
import { routeTo } from "./router.js";

function listing(collections, role) {
  if (!collections.length) {
    return empty(
      "There is no collection yet. ",
      role === "admin" ? "Start one from a file, below." : "An admin can start one.",
    );
  }
  const rows = collections.map(({ name, count, sites, contributions, columns }) => [
    h("a", { href: routeTo(name) }, name),
    count,
    Object.keys(sites).length,
    columns.length,
    contributions,
  ]);
  return h(
    "section.card",
    {},
    table("Collections", ["Name", "Rows", "Sites", "Columns", "Contributions"], rows),
  );
}

export async function homePage({ role }) {
  const list = stack();
  const refresh = async () => fill(list, listing(await get(["collections"]), role));
  await refresh();
  return [
    h("h1", {}, "Collections"),
    list,
    role !== "site" && jobsCard({ role, refresh }),
    role === "admin" && card("New collection", newCollectionForm(await openapi(), refresh)),
  ];
}

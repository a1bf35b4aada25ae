// One collection: its tabs, each of which keeps its results until the collection changes.

import { addView } from "./add.js";
import { get, openapi } from "./api.js";
import { compareView } from "./compare.js";
import { decodeView } from "./decode.js";
import { fill, h, later, muted, stack } from "./dom.js";
import { driftView } from "./drift.js";
import { count } from "./format.js";
import { noRows, overview } from "./overview.js";
import { routeTo } from "./router.js";

const needingRows = (view) => (collection) =>
  collection.count ? view(collection) : noRows(collection);

const TABS = new Map([
  ["overview", ["Overview", overview]],
  ["model", ["Model", needingRows(decodeView)]],
  ["compare", ["Compare", needingRows(compareView)]],
  ["drift", ["Drift", needingRows(driftView)]],
  ["add", ["Add data", addView]],
]);

async function fetchCollection(name, { role, site }) {
  const summary = await get(["collections", name]);
  // A site's token shows only that site's sums. Too few rows to show is no reason to fail.
  const ownSelection = role === "site" ? { sites: [site] } : {};
  const unseen = ({ message }) => ({ groups: {}, refusal: message });
  const info = Object.values(summary.sites).some((counts) => counts.count)
    ? await get(["collections", name, "info"], ownSelection).catch(unseen)
    : unseen({ message: "No row has had a value in every column." });
  return { ...summary, info, ownSelection, role, site, api: await openapi() };
}

export async function collectionPage(name, identity) {
  const tabs = [...TABS.keys()].filter((tab) => tab !== "add" || identity.role !== "reader");
  const links = tabs.map((tab) => h("a", { href: routeTo(name, tab) }, TABS.get(tab)[0]));
  const [subtitle, body, panels] = [muted(), stack(), new Map()];
  let collection, current;

  function turnTo(tab) {
    current = tabs.includes(tab) ? tab : "overview";
    links.forEach((link, at) => (link.ariaCurrent = tabs[at] === current ? "page" : null));
    if (!panels.has(current)) {
      panels.set(
        current,
        later("Loading…", () => TABS.get(current)[1](collection)),
      );
      body.append(panels.get(current));
    }
    for (const [tabName, panel] of panels) panel.hidden = tabName !== current;
  }

  /** Read the collection again and, if it has changed, drop the tabs that show its old state. */
  async function refresh() {
    const fresh = await fetchCollection(name, identity);
    if (fresh.position === collection?.position) return;
    collection = { ...fresh, refresh };
    const sizes = [count(collection.count, "row"), count(collection.columns.length, "column")];
    fill(subtitle, [...sizes, count(Object.keys(collection.sites).length, "site")].join(" · "));
    for (const [tab, panel] of panels) {
      if (tab === "add" || (tab === current && tab !== "overview")) continue;
      panel.remove();
      panels.delete(tab);
    }
    if (current) turnTo(current);
  }

  await refresh();
  const heading = h(
    "div",
    {},
    h("h1", {}, h("a", { href: "#/" }, "Collections / "), name),
    subtitle,
  );
  return { name, turnTo, element: [heading, h("nav", { "aria-label": "Views" }, links), body] };
}

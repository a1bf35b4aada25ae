// One collection: its tabs, and keeping them in step with the address and with the service.

import { addView } from "./add.js";
import { compareView } from "./compare.js";
import { contributionsView } from "./contributions.js";
import { button } from "./controls.js";
import { decodeView } from "./decode.js";
import { empty, failure, fill, h, keepDoing, link, muted, notice, show, stack } from "./dom.js";
import { driftView } from "./drift.js";
import { count, number, percent } from "./format.js";
import { restore, saved } from "./forms.js";
import { jobsCard } from "./jobs.js";
import { alarmsNotice, monitorsView } from "./monitors.js";
import { noRows, overview } from "./overview.js";
import { predictView } from "./predict.js";
import { queryView } from "./query.js";
import { roundsView } from "./rounds.js";
import { Address, routeTo } from "./router.js";
import { settingsView } from "./settings.js";
import { specView } from "./spec.js";
import { Collection } from "./state.js";

// When the collection changes, a "live" view is drawn again and a "kept" one is left alone. One
// that "asks" may take long to answer, so it offers to ask again.
const TABS = {
  overview: { title: "Overview", view: overview, mode: "live", showsJobs: true },
  query: { title: "Query", view: queryView, mode: "asks" },
  model: { title: "Model", view: decodeView, mode: "asks" },
  refine: { title: "Refine", view: roundsView, mode: "kept" },
  predict: { title: "Predict", view: predictView, mode: "kept", roles: ["admin", "reader"] },
  compare: { title: "Compare", view: compareView, mode: "asks" },
  drift: { title: "Drift", view: driftView, mode: "asks" },
  monitors: { title: "Monitors", view: monitorsView, mode: "kept", roles: ["admin", "reader"] },
  contributions: { title: "Contributions", view: contributionsView, mode: "live" },
  add: {
    title: "Add data",
    view: addView,
    mode: "kept",
    roles: ["admin", "site"],
    showsJobs: true,
  },
  spec: { title: "Spec", view: specView, mode: "kept" },
  settings: { title: "Settings", view: settingsView, mode: "kept", roles: ["admin"] },
};

/** A view, which keeps its address and its content while another is shown. */
class Tab {
  panel = h("div.stack", { hidden: true });
  isDrawn = false;

  constructor(collection, key) {
    Object.assign(this, TABS[key], { collection, key });
    this.link = link(routeTo(collection.name, key), this.title);
  }

  open(choices) {
    const follow = () => (this.link.href = this.address.href);
    const address = new Address(this.collection.name, this.key, choices, follow);
    if (this.isDrawn && address.href === this.address.href) return;
    this.address = address;
    follow();
    this.draw(!(this.isDrawn && this.mode === "live") && "Loading…");
  }

  draw(activity) {
    const { collection, address, mode, view } = this;
    this.isDrawn = true;
    return show(this.panel, activity, () =>
      mode === "asks" && !collection.count
        ? noRows(collection)
        : view(collection, address, !activity),
    );
  }

  /** Draw it again, with what has been typed and not yet submitted. */
  async redraw() {
    const draft = saved(this.panel);
    await this.draw();
    restore(this.panel, (key) => draft[key]);
  }
}

function sizeText({ count: rows, columns, sites, site, allRows, spec: { holdout } }) {
  const held = holdout && `${percent(holdout)} of each table held out`;
  const own = site && !allRows.sites && `${number(sites[site]?.count ?? 0)} of `;
  const parts = [
    [site && "your ", own, count(rows, "row")].filter(Boolean).join(""),
    count(columns.length, "column"),
    !site && count(Object.keys(sites).length, "site"),
    held,
  ];
  return parts.filter(Boolean).join(" · ");
}

export async function collectionPage(name, identity, api) {
  const collection = new Collection(name, identity, api);
  await collection.refresh();
  const tabs = Object.keys(TABS)
    .filter((key) => TABS[key].roles?.includes(identity.role) ?? true)
    .map((key) => new Tab(collection, key));
  const [subtitle, trouble] = [muted(sizeText(collection)), stack()];
  const news = h("div.stack", { tabindex: -1 });
  const jobs = h("div.contents", {}, identity.role !== "site" && jobsCard(collection));
  const nav = h(
    "nav",
    { "aria-label": "Views" },
    tabs.map((tab) => tab.link),
  );
  const body = stack(
    nav,
    identity.role !== "site" && alarmsNotice(collection),
    trouble,
    news,
    jobs,
    tabs.map((tab) => tab.panel),
  );
  // A question that is asked anew is no longer stale.
  body.addEventListener("submit", ({ target }) => target.dataset.scope || fill(news));
  let current;

  function turnTo({ tab: key, choices }) {
    current = tabs.find((tab) => tab.key === key) ?? tabs[0];
    for (const tab of tabs) {
      tab.panel.hidden = tab !== current;
      tab.link.ariaCurrent = tab === current ? "page" : null;
    }
    jobs.hidden = !current.showsJobs;
    fill(news);
    current.open(choices);
  }

  /** Say what an action did, once the views show it. */
  collection.announce = async (...content) => {
    await collection.refresh();
    fill(news, content);
    // The dialog that asked has yet to close, and the button that opened it may be gone.
    setTimeout(() => news.focus());
  };

  collection.watchers.add((hasOtherChoices) => {
    fill(subtitle, sizeText(collection));
    for (const tab of tabs) tab.isDrawn &&= tab.mode === "kept";
    const update = () => (fill(news), current.redraw());
    if (current.mode === "live") current.draw();
    else if (current.mode === "asks" && hasOtherChoices) update();
    else if (current.mode === "asks") {
      const text = "The collection has changed since this view was drawn. ";
      if (!news.hasChildNodes()) fill(news, notice("warning", text, button("Update", update)));
    }
  });

  keepDoing(nav, () =>
    collection.refresh().then(
      () => fill(trouble),
      (error) => {
        if (error.status !== 404) return fill(trouble, failure(error));
        opened.name = undefined;
        fill(subtitle);
        fill(body, empty("This collection has been deleted. ", link("#/", "See the others"), "."));
      },
    ),
  );

  const heading = h("div", {}, h("h1", {}, link("#/", "Collections / "), name), subtitle);
  const opened = { name, turnTo, element: [heading, body] };
  return opened;
}

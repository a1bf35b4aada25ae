// Routing: #/ lists the collections, and #/NAME/TAB shows one.

import { accountControls, tokenForm } from "./account.js";
import { get } from "./api.js";
import { collectionPage } from "./collection.js";
import { fill, h, show } from "./dom.js";
import { homePage } from "./home.js";
import { currentRoute } from "./router.js";

const main = document.querySelector("main");
const account = document.querySelector("#account");
let opened;

async function page(name) {
  const identity = await get(["identity"]).catch((error) => {
    if (error.status !== 401) throw error;
  });
  fill(account, identity && accountControls(identity, load));
  if (!identity) return h("section.card", {}, h("h1", {}, "Enter a token"), tokenForm(load));
  if (!name) return homePage(identity);
  const made = await collectionPage(name, identity);
  if (name === currentRoute().name) (opened = made).turnTo(currentRoute().tab);
  return made.element;
}

function load() {
  const { name } = currentRoute();
  opened = undefined;
  document.title = name ? `${name} · sketchcore` : "sketchcore";
  return show(main, "Loading…", () => page(name));
}

addEventListener("hashchange", async () => {
  const { name, tab } = currentRoute();
  if (name && name === opened?.name) return opened.turnTo(tab);
  await load();
  main.focus({ preventScroll: true });
});
// A file dropped beside its target must not replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
load();

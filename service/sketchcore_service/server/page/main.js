// Routing: #/ lists the collections, and any other address shows a view of one.

import { accountControls, tokenForm } from "./account.js";
import { learnOptions } from "./advice.js";
import { get, openapi, token } from "./api.js";
import { collectionPage } from "./collection.js";
import { fill, h, show } from "./dom.js";
import { homePage } from "./home.js";
import { Address } from "./router.js";

const main = document.querySelector("main");
const account = document.querySelector("#account");
let opened, identity;

async function page(name, signal) {
  identity = undefined;
  identity = await get(["identity"]).catch((error) => {
    if (error.status !== 401) throw error;
  });
  fill(account, identity && accountControls(identity, load));
  if (!identity) return h("section.card.narrow", {}, h("h1", {}, "Enter a token"), tokenForm(load));
  const api = await openapi();
  learnOptions(api);
  if (!name) return homePage(identity, api);
  const made = await collectionPage(name, identity, api);
  if (!signal.aborted) (opened = made).turnTo(Address.current());
  return made.element;
}

const closeDialog = () => document.querySelector("dialog")?.close();

function load() {
  // The address that the service prints. The token must not stay in the address bar or history.
  const [, printed] = location.hash.match(/^#token=([\w-]+)$/) ?? [];
  if (printed) {
    token.set(printed);
    history.replaceState(null, "", "#/");
  }
  const { name } = Address.current();
  opened = undefined;
  closeDialog();
  document.title = name ? `${name} · sketchcore` : "sketchcore";
  return show(main, "Loading…", (signal) => page(name, signal));
}

addEventListener("hashchange", async () => {
  const address = Address.current();
  closeDialog();
  if (address.name && address.name === opened?.name) return opened.turnTo(address);
  await load();
  if (identity) main.focus({ preventScroll: true });
});
addEventListener("unauthorized", () => identity && load());
// A file dropped beside its target must not replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
load();

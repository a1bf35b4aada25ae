// What the page knows of one collection. Views share this object, which follows the service.

import { get } from "./api.js";
import { calendarOf } from "./time.js";

const PAGE = 10_000;
const CALENDAR_SAMPLE = 200;

export class Collection {
  #lists = new Map();
  #reading = Promise.resolve();
  /** Functions to call after a change, with whether the choices that forms offer changed too. */
  watchers = new Set();

  constructor(name, { role, site }, api) {
    const ownSelection = role === "site" ? { sites: [site] } : {};
    Object.assign(this, { name, role, site, api, ownSelection, route: ["collections", name] });
  }

  /** Read the collection again. Reads take turns, so an older one never has the last word. */
  refresh = () => (this.#reading = this.#reading.catch(() => {}).then(() => this.#read()));

  async #read() {
    const summary = await get(this.route);
    if (summary.position === this.position && summary.created === this.created) return;
    const [spec, groups, calendar] = await Promise.all([
      summary.fingerprint === this.fingerprint ? this.spec : get([...this.route, "spec"]),
      this.#groupsOf(summary),
      summary.zone ? {} : this.#calendar(),
    ]);
    const before = this.#choices;
    Object.assign(this, summary, calendar, { spec, groups });
    this.#lists.clear();
    for (const watcher of this.watchers) watcher(this.#choices !== before);
  }

  get #choices() {
    const { created, sites = {}, groups, zone, count, contributions } = this;
    return JSON.stringify([created, Object.keys(sites), groups, zone, !count, contributions > 1]);
  }

  async #groupsOf({ by, sites }) {
    if (!by || !Object.values(sites).some((site) => site.count)) return [];
    // Too few rows to show is no reason to fail.
    const info = await get([...this.route, "info"], this.ownSelection).catch(() => ({}));
    return Object.keys(info.groups ?? {});
  }

  async #calendar() {
    const query = { ...this.ownSelection, limit: CALENDAR_SAMPLE };
    const page = await get([...this.route, "contributions"], query);
    return calendarOf(page.contributions);
  }

  /** All the rows that the token may ask about. A site is given no other site's exact sums. */
  get allRows() {
    const isOnlyOwn = this.contributions === (this.sites[this.site]?.contributions ?? 0);
    return isOnlyOwn ? this.ownSelection : {};
  }

  /** The columns that a table must have. */
  get needed() {
    const own = this.spec.inputs.filter(({ part, optional }) => !part && !optional);
    return [...own.map(({ name }) => name), this.by ?? []].flat();
  }

  get target() {
    return this.spec.inputs[this.spec.crosstabs?.target]?.name;
  }

  /** The sketched columns that are numbers, and those that are categories. */
  get kinds() {
    const named = (inputs) => inputs.map(({ name }) => name);
    const { inputs } = this.spec;
    return {
      numbers: named(inputs.filter((input) => !input.levels)),
      categories: [...named(inputs.filter((input) => input.levels)), this.by ?? []].flat(),
    };
  }

  /** Return every contribution that the token can see, earliest first. */
  async list({ retracted = false } = {}) {
    if (this.#lists.has(retracted)) return this.#lists.get(retracted);
    const { position } = this;
    let [listed, page] = [[], undefined];
    do {
      const query = { ...this.ownSelection, retracted, offset: listed.length, limit: PAGE };
      page = (await get([...this.route, "contributions"], query)).contributions;
      listed = listed.concat(page);
    } while (page.length === PAGE);
    if (position === this.position) this.#lists.set(retracted, listed);
    return listed;
  }
}

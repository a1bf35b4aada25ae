// Addresses within the page: #/NAME/TAB?CHOICES. All that a view shows follows from its address.

export class Address {
  /** `onchange` is told when the view changes its own choices. */
  constructor(name, tab = "overview", choices = "", onchange = () => {}) {
    Object.assign(this, { name, tab, onchange, choices: new URLSearchParams(choices) });
  }

  static current() {
    const [, name = "", tab, choices] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)/) ?? [];
    // Unlike decodeURIComponent, this does not throw on a mistyped address.
    const decoded = new URLSearchParams(`name=${name.replace(/[+&]/g, encodeURIComponent)}`);
    return new Address(decoded.get("name"), tab || undefined, choices);
  }

  get href() {
    const query = String(this.choices);
    return `#/${encodeURIComponent(this.name)}/${this.tab}${query && "?"}${query}`;
  }

  get(key) {
    return this.choices.get(key) ?? undefined;
  }

  /** Set some choices, or with `only` all of them. Back undoes this, unless it is `minor`. */
  choose(choices, { only = false, minor = false } = {}) {
    const before = this.href;
    if (only) this.choices = new URLSearchParams();
    for (const [key, values] of Object.entries(choices)) {
      this.choices.delete(key);
      for (const value of [values ?? []].flat()) this.choices.append(key, value);
    }
    if (this.href !== before) history[minor ? "replaceState" : "pushState"](null, "", this.href);
    this.onchange();
  }
}

export const routeTo = (name, tab, choices) => new Address(name, tab, choices).href;

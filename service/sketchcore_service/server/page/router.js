// Addresses within the page.

export const routeTo = (name, tab = "overview") => `#/${encodeURIComponent(name)}/${tab}`;

export function currentRoute() {
  const [, name = "", tab] = location.hash.split("/");
  // Unlike decodeURIComponent, this does not throw on a mistyped address.
  return { name: new URLSearchParams(`name=${name}`).get("name"), tab };
}

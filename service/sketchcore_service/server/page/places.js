// Addresses within the page.

export const placeOf = (name, tab = "overview") => `#/${encodeURIComponent(name)}/${tab}`;

export function currentPlace() {
  const [, name = "", tab] = location.hash.split("/");
  // Unlike decodeURIComponent, this does not throw on a mistyped address.
  return { name: new URLSearchParams(`name=${name}`).get("name"), tab };
}

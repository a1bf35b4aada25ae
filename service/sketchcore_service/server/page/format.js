// Numbers and names, as people read them.

const DIGITS = 4;
const formats = Array.from(
  { length: 12 },
  (_, at) => new Intl.NumberFormat("en", { maximumSignificantDigits: at + 1 }),
);
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const share = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });
const order = (value) => Math.floor(Math.log10(value));

/** Write four digits, or more if that is what shows a difference of `spread` to two digits. */
export function number(value, spread = Infinity) {
  const size = Math.abs(value);
  const needed = spread > 1e-10 * size && size ? order(size) - order(spread) + 2 : 0;
  const digits = Math.min(formats.length, Math.max(DIGITS, needed));
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return value.toExponential(digits - 2);
  return (size >= 10 ** (digits - 1) ? whole : formats[digits - 1]).format(value || 0);
}

/** Return how far apart some numbers lie, or Infinity if they are as good as equal. */
export function spreadOf(values) {
  const numbers = values.filter((value) => typeof value === "number");
  const [low, high] = [Math.min, Math.max].map((end) =>
    numbers.reduce((a, b) => end(a, b), numbers[0]),
  );
  return high - low > 1e-10 * Math.abs(high) ? high - low : Infinity;
}

export const range = (low, high) =>
  high > low ? [low, high].map((end) => number(end, high - low)).join(" to ") : number(low);
export const percent = (value) => share.format(value);
export const chance = (p) =>
  p < 1e-9 ? "< 1e-9" : p < 1e-3 ? p.toExponential(1) : p.toPrecision(2);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Turn "class_weight" into "Class weight". */
export function words(name) {
  return name.length === 1
    ? name
    : (name[0].toUpperCase() + name.slice(1)).replaceAll("_", " ").replace(/\bna$/i, "NA");
}

export const choiceText = (value) =>
  typeof value === "boolean" ? (value ? "yes" : "no") : String(value).replaceAll("_", " ");

/** Write an item of a list that is typed with commas. Double quotes protect a comma. */
export const listItem = (text) =>
  /[,"\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;

export const listItems = (text) =>
  [...text.matchAll(/\s*"((?:[^"]|"")*)"\s*|[^,]+/g)].map(([bare, quoted]) =>
    quoted === undefined ? bare.trim() : quoted.replaceAll('""', '"'),
  );

/** Cut names to a length, each keeping the part that tells it from the others. */
export function shortened(names, longest) {
  const letters = names.map((name) => [...name]);
  const half = longest >> 1;
  const cut = letters.map((name) => {
    if (name.length <= longest) return name.join("");
    const shared = (other) => (other === name ? 0 : name.findIndex((one, at) => one !== other[at]));
    const differs = Math.max(...letters.map(shared));
    const from = differs < half ? Infinity : differs - 3;
    const rest = name.slice(Math.min(from, name.length - half));
    const tail = rest.length > half ? [...rest.slice(0, half - 1), "…"] : rest;
    return [...name.slice(0, half - 1), "…", ...tail].join("");
  });
  return cut.map((one, at) => (cut.indexOf(one) === cut.lastIndexOf(one) ? one : names[at]));
}

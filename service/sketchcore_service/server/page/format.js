// Numbers, times and identifiers, as people read them.

const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const share = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });

export function number(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return (size >= 1000 ? whole : plain).format(value || 0);
}

export const percent = (value) => share.format(value);
export const chance = (p) =>
  p < 1e-9 ? "< 1e-9" : p < 1e-3 ? p.toExponential(1) : p.toPrecision(2);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const day = (time) => time.slice(0, 10);
export const minute = (time) => time.slice(0, 16).replace("T", " ");

/** Turn "class_weight" into "Class weight". */
export function words(name) {
  return name.length === 1
    ? name
    : (name[0].toUpperCase() + name.slice(1)).replaceAll("_", " ").replace(/\bna$/i, "NA");
}

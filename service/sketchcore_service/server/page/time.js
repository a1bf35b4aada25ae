// Dates and times, on the calendar of the zone in which a collection's periods begin.

export const HOUR = 3_600_000;
export const DAY = 24 * HOUR;
// Each period's greatest length.
export const PERIODS = {
  hour: HOUR,
  day: DAY + HOUR,
  week: 7 * DAY + HOUR,
  month: 31 * DAY + HOUR,
};

const clocks = new Map();

/** Write a moment as "2025-03-01 09:30". */
export function minute(moment, timeZone) {
  const style = { timeZone, dateStyle: "short", timeStyle: "short" };
  if (!clocks.has(timeZone)) clocks.set(timeZone, new Intl.DateTimeFormat("sv", style));
  return clocks.get(timeZone).format(new Date(moment));
}

export const day = (moment, zone) => minute(moment, zone).slice(0, -6);
const isMidnight = (moment, zone) => minute(moment, zone).endsWith(" 00:00");

/** Return the moment, in milliseconds, at which a zone's clocks show a date or a time. */
export function momentOf(text, zone, daysLater = 0) {
  const asUtc = (shown) => Date.parse(`${shown.replace(" ", "T").padEnd(16, "T00:00")}Z`);
  const wanted = asUtc(text) + daysLater * DAY;
  const corrected = (guess) => guess + wanted - (asUtc(minute(guess, zone)) || guess);
  // Where the clocks skip the time that is wanted, the two guesses lie on either side of the jump.
  return Math.max(corrected(corrected(wanted)), corrected(corrected(corrected(wanted))));
}

/** Name the hour, day, week or month in which a moment lies. */
export function periodName(moment, period, zone) {
  const text = minute(moment, zone);
  if (period === "hour") return `${text.slice(0, -2)}00`;
  if (period !== "week") return text.slice(0, { day: -6, month: -9, year: -12 }[period]);
  const date = new Date(text.slice(0, -6).padStart(10, "0"));
  return day(date - ((date.getUTCDay() + 6) % 7) * DAY, "UTC");
}

/** Write the time from `start` up to `end`. Whole days are named by the first and the last. */
export function spanText(start, end, zone) {
  const [first, last] = [start, end].map((moment) => moment && +new Date(moment));
  const inDays = [first, last].every((moment) => !moment || isMidnight(moment, zone));
  const write = inDays ? day : minute;
  const from = first && write(first, zone);
  const to = last && write(inDays && last !== first ? last - 1 : last, zone);
  if (from && to) return from === to ? from : `${from} to ${to}`;
  return from ? `from ${from}` : to && `up to ${to}`;
}

export const isDated = ({ start, end }) => Date.parse(end) > Date.parse(start);

/** Return the period and zone that some contributions were cut in, if none is on record. */
export function calendarOf(contributions) {
  const dated = contributions.filter(isDated);
  const lengths = dated.map(({ start, end }) => Date.parse(end) - Date.parse(start));
  const usual = lengths.sort((a, b) => a - b)[lengths.length >> 1];
  const period = usual && (Object.keys(PERIODS).find((one) => usual <= PERIODS[one]) ?? "month");
  if (!period || period === "hour") return { period, zone: "UTC" };
  const offsets = Array.from({ length: 24 }, (_, at) => `Etc/GMT${at < 12 ? "" : "+"}${at - 12}`);
  const here = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zones = ["UTC", here, ...offsets, ...Intl.supportedValuesOf("timeZone")];
  const fits = (zone) => dated.every(({ start }) => isMidnight(start, zone));
  return { period, zone: zones.find(fits) ?? "UTC" };
}

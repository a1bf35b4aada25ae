// Rows over time, as bars stacked by site.

import { chart, labels } from "./charts.js";
import { menu } from "./controls.js";
import { fill, h, muted, stack } from "./dom.js";
import { count } from "./format.js";
import { timeSpan } from "./selection.js";
import { DAY, HOUR, isDated, periodName } from "./time.js";

const MOST_BARS = 800;
const MOST_SITES = 8;
const LENGTHS = { hour: HOUR, day: DAY, week: 7 * DAY, month: 30.4 * DAY, year: 365 * DAY };

/** Return the periods that are no shorter than the contributions, and those of few enough bars. */
function periodsFor({ period }, [first, last]) {
  const offered = Object.keys(LENGTHS).filter((one) => LENGTHS[one] >= LENGTHS[period ?? "hour"]);
  return [offered, offered.find((one) => last - first <= MOST_BARS * LENGTHS[one]) ?? "year"];
}

export async function timeline(collection, address) {
  const all = await collection.list();
  // Rows with no time count from when they arrived, which may be years from the dated ones.
  const [dated, undated] = [all.filter(isDated), all.filter((one) => !isDated(one))];
  const main = dated.length >= undated.length ? dated : all;
  const [offered, usual] = periodsFor(collection, timeSpan(main));
  const onchange = () => {
    address.choose({ per: period.value(), undated: others.value() });
    draw();
  };
  const chosen = offered.find((one) => one === address.get("per")) ?? usual;
  const period = menu("Rows per", offered, { chosen, onchange });
  const others = menu("Rows with no time", [[undefined, "left out"], "shown"], {
    chosen: address.get("undated"),
    onchange,
  });
  const place = stack();

  function draw() {
    const shown = others.value() ? all : main;
    const rows = undated.reduce((total, one) => total + one.count, 0);
    const fate = shown === all ? "are shown at the time they arrived" : "are left out here";
    fill(
      place,
      bars(collection, shown, period.value()),
      muted(
        `Times are in ${collection.zone}. `,
        rows > 0 && `${count(rows, "row")} sent with no time span ${fate}.`,
      ),
    );
  }
  draw();
  return [h("div.inline", {}, period.element, main.length < all.length && others.element), place];
}

function bars({ sites, zone }, contributions, period) {
  const ranked = Object.keys(sites).sort((a, b) => sites[b].count - sites[a].count);
  const names =
    ranked.length > MOST_SITES ? [...ranked.slice(0, MOST_SITES - 1), "other sites"] : ranked;
  const series = names.map(() => new Map());
  for (const { site, start, count } of contributions) {
    const [rows, when] = [series.at(names.indexOf(site)), periodName(start, period, zone)];
    rows.set(when, (rows.get(when) ?? 0) + count);
  }
  const [[first, last], length] = [timeSpan(contributions), LENGTHS[period]];
  const many = (last - first) / length;
  const traces = labels(names).map((name, at) => ({
    type: "bar",
    name,
    x: [...series[at].keys()],
    y: [...series[at].values()],
    width: (many > 60 ? 1 : 0.8) * length,
    marker: { line: { width: 0 } },
  }));
  const range =
    many < 6
      ? [first - 4 * length, last + 4 * length].map((time) => new Date(time).toISOString())
      : undefined;
  return chart(`Rows over time, per ${period}`, traces, {
    barmode: "stack",
    showlegend: true,
    hovermode: "x unified",
    height: 15,
    x: { type: "date", range },
    y: { title: `rows per ${period}` },
  });
}

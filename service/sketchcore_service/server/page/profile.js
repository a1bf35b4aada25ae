// Each column at a glance: its histogram or levels, its gaps and quartiles, and the correlations.

import { ask } from "./api.js";
import { matrixChart } from "./charts.js";
import { menu } from "./controls.js";
import { badge, card, figures, h, more, muted, show, stack, warnings } from "./dom.js";
import { count, number, percent, range } from "./format.js";
import { groupsView } from "./groups.js";
import { numeral, table } from "./tables.js";

const MOST_TILES = 48;
const MOST_LEVELS = 5;
const MOST_CORRELATED = 60;
const QUARTILES = ["25%", "50%", "75%"];
const KINDS = {
  exact: "Histograms and quartiles are estimates, and the other figures are exact. ",
  estimate: "Some rows were skipped, or some counts are only lower limits. ",
  noisy: "These figures carry noise, which hides single rows. ",
};
const SIGNS = [
  [0, "#e39a5c"],
  [0.5, "#ffffff"],
  [1, "#6f9fd4"],
];

export async function profile(collection, address) {
  const place = stack();
  const names = Object.keys(collection.sites);
  const hasSites = names.length > 1 || (collection.site && !collection.allRows.sites);
  const keys = [...new Set([...collection.kinds.categories, ...(hasSites ? ["site"] : [])])];
  function choice(label, key, none, offered) {
    function onchange() {
      address.choose({ [key]: control.value() });
      draw("Describing the columns…");
    }
    const chosen = address.get(key);
    const control = menu(label, [[undefined, none], ...offered], { chosen, onchange });
    return control;
  }
  const rows = choice("Rows of", "site", "all sites", names);
  const splits = [
    choice("Split by", "by", "nothing", keys),
    choice("And by", "and", "nothing", keys),
  ];
  const draw = (activity) =>
    show(place, activity, async (signal) => {
      splits[1].element.hidden = !splits[0].value() || keys.length < 2;
      const select = rows.value() ? { sites: [rows.value()] } : collection.allRows;
      const by =
        splits[0].value() && [...new Set(splits.map((one) => one.value()))].filter(Boolean);
      const description = await ask(collection, "describe", { select, by }, signal);
      return [
        warnings(description.warnings),
        (by ? groupsView : described)(collection, description),
      ];
    });
  await draw();
  const menus = [hasSites && rows.element, keys.length > 0 && splits.map((one) => one.element)];
  const heading = h("div.row.ends", {}, h("h2", {}, "Columns"), h("div.inline", {}, menus));
  return h("section.card", {}, heading, place);
}

function described({ target, by }, description) {
  const { columns, kind } = description;
  const role = (name) => (name === target && "target") || (name === by && "groups");
  const tiles = columns.slice(0, MOST_TILES).map((column) => tile(column, role(column.name)));
  return [
    h("div.tiles", {}, tiles),
    muted(
      columns.length > MOST_TILES &&
        `These are the first ${MOST_TILES} columns; the table has all. `,
      KINDS[kind],
      "The deviation has the divisor n − 1, as in pandas.",
    ),
    more("As a table", columnTable(columns)),
    correlations(description),
  ];
}

const missingShare = ({ count, missing }) => (missing ? missing / (count + missing) : 0);
/** Write one of a column's values, with the digits that its deviation calls for. */
function written({ std }, value) {
  // A time comes as text, and its seconds would not fit.
  if (typeof value === "string") return value.slice(0, 16);
  return value == null ? "–" : number(value, std || Infinity);
}

function tile(column, role) {
  const gaps = column.missing
    ? badge(`${percent(missingShare(column))} missing`, "warn")
    : muted("none missing");
  return h(
    "section.tile",
    { "aria-label": column.name },
    h("div.row.ends", {}, h("h3", {}, column.name, role && [" ", badge(role)]), gaps),
    ["number", "time"].includes(column.kind) ? numberTile(column) : levels(column),
  );
}

function numberTile(column) {
  const at = (name) => written(column, column.quantiles[name]?.value);
  const pairs = [
    ["25%", at("25%")],
    ["Median", at("50%")],
    ["75%", at("75%")],
    ["Mean", written(column, column.mean)],
    ["Least", at("min")],
    ["Greatest", at("max")],
    ...(column.kind === "time" ? [] : [["Deviation", column.std]]),
  ];
  return [column.histogram && histogram(column), figures(pairs, "dl.facts")];
}

function histogram(column) {
  const { edges, counts } = column.histogram;
  const tallest = Math.max(...counts, 1);
  // Bars of whole numbers have their edges half-way between two.
  const inset = edges.every((edge) => Math.abs(edge % 1) === 0.5) && edges[1] > edges[0] ? 0.5 : 0;
  const isTime = column.kind === "time";
  const day = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 10);
  const span = (at) =>
    isTime ? `From ${day(edges[at])}` : range(edges[at] + inset, edges[at + 1] - inset);
  const bar = (rows, at) =>
    h("span", {
      title: `${span(at)}: about ${count(rows, "row")}`,
      style: { height: rows ? `max(2px, ${(100 * rows) / tallest}%)` : 0 },
    });
  const last = Math.min(
    edges.at(-1) - inset,
    (isTime ? null : column.quantiles.max?.value) ?? Infinity,
  );
  const ends = [edges[0] + inset, last].map((end) => (isTime ? day(end) : written(column, end)));
  const isCut = [
    column.quantiles.min?.value < edges[0],
    column.quantiles.max?.value > edges.at(-1),
  ];
  const ticks = ends.map((end, at) => h("span", {}, end, isCut[at] && " and a thin tail"));
  const description = `Histogram of ${column.name}, from ${ends.join(" to ")}`;
  return h(
    "div",
    {},
    h("div.histogram", { role: "img", "aria-label": description }, counts.map(bar)),
    h("div.row.ends.ticks", {}, ticks),
  );
}

function levels({ top, count: present, distinct, distinct_error: error }) {
  const ranked = Object.entries(top)
    .sort(([, a], [, b]) => b - a)
    .slice(0, distinct === MOST_LEVELS + 1 ? distinct : MOST_LEVELS);
  const rest = present - ranked.reduce((total, [, rows]) => total + rows, 0);
  const line = ([level, rows]) =>
    h(
      "li",
      { title: `${level}: ${count(rows, "row")}` },
      h("span.bar", { style: { width: `${(100 * rows) / ranked[0][1]}%` } }),
      h("span.level", {}, level),
      h("span", {}, percent(rows / present)),
    );
  const counted = `${error ? "About " : ""}${count(distinct - ranked.length, "other value")}`;
  const others = distinct ? counted : "Other values";
  return [
    h("ul.levels", {}, ranked.map(line)),
    rest > 0 && muted(`${others}: ${percent(rest / present)}`),
  ];
}

function columnTable(columns) {
  const rows = columns.map((column) => {
    const at = (name) => numeral(written(column, column.quantiles[name]?.value));
    return [
      column.name,
      column.count,
      numeral(percent(missingShare(column))),
      numeral(written(column, column.mean)),
      numeral(column.std == null ? "–" : number(column.std)),
      ...["min", ...QUARTILES, "max"].map(at),
      column.distinct,
    ];
  });
  const header = [
    "Column",
    "Values",
    "Missing",
    "Mean",
    "Deviation",
    "Least",
    ...QUARTILES,
    "Greatest",
    "Distinct",
  ];
  return table("Columns", header, rows);
}

function correlations({ columns, correlation, inexact_correlations: inexact }) {
  const numbers = columns.filter((column) => column.kind === "number").map(({ name }) => name);
  if (numbers.length < 2) return;
  const first = (all) => all.slice(0, MOST_CORRELATED);
  const cells = {
    z: first(correlation).map(first),
    zmin: -1,
    zmax: 1,
    colorscale: SIGNS,
    texttemplate: "%{z:.2f}",
  };
  const reasons = Object.entries(inexact);
  return [
    h("h2", {}, "Correlations"),
    matrixChart("Correlations between the numbers", first(numbers), cells),
    muted(
      "Two columns rise together where it is blue, and move apart where it is orange. ",
      numbers.length > MOST_CORRELATED && `These are the first ${MOST_CORRELATED} numbers.`,
    ),
    reasons.length > 0 &&
      more(
        `Those of ${count(reasons.length, "column")} are not exact`,
        table("Inexact correlations", ["Column", "Because"], reasons),
      ),
  ];
}

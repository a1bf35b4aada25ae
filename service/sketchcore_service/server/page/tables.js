// Tables. Numbers get the digits that tell them apart, and no row is hidden without saying so.

import { button } from "./controls.js";
import { fill, h, muted, row, stack } from "./dom.js";
import { number, spreadOf } from "./format.js";

const FIRST_ROWS = 15;
const MORE_ROWS = 500;

/** Mark text, such as a percentage, to be aligned in a table as numbers are. */
export const numeral = (...text) => h("data", {}, text);
export const unbroken = (text) => h("span.unbroken", {}, text);
const isNumber = (cell) => typeof cell === "number" || cell instanceof HTMLDataElement;

export function table(title, header, rows, firstRows = FIRST_ROWS) {
  const columns = header.map((_, at) => rows.map((cells) => cells[at]));
  const kinds = columns.map((cells) => (cells.some(isNumber) ? ".number" : ""));
  const spreads = columns.map(spreadOf);
  const [body, footer] = [h("tbody"), stack()];

  function line(cells) {
    const across = spreadOf(cells);
    const text = (cell, at) =>
      typeof cell === "number" ? number(cell, Math.min(across, spreads[at])) : (cell ?? "–");
    return h(
      "tr",
      {},
      cells.map((cell, at) => h(`td${kinds[at]}`, { "data-heading": header[at] }, text(cell, at))),
    );
  }

  function extend(length) {
    body.append(...rows.slice(body.children.length, length).map(line));
    const left = rows.length - body.children.length;
    function next() {
      extend(length + MORE_ROWS);
      scroller.focus({ preventScroll: true });
    }
    fill(
      footer,
      left > 0 &&
        row(
          muted(`Showing ${number(length)} of ${number(rows.length)} rows.`),
          button(left > MORE_ROWS ? `Show ${MORE_ROWS} more` : "Show all", next),
        ),
    );
  }

  const names = header.map((name, at) => h(`th${kinds[at]}`, { scope: "col" }, String(name)));
  const content = h("table", {}, h("thead", {}, h("tr", {}, names)), body);
  const scroller = h("div.scroller", { tabindex: 0, role: "group", "aria-label": title }, content);
  extend(rows.length > 1.3 * firstRows ? firstRows : rows.length);
  return stack(scroller, footer);
}

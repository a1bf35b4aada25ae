// Buttons that save a collection's files. A plain link could not carry the token.

import { send, warningsOf } from "./api.js";
import { button, entry, group, menu } from "./controls.js";
import { download, h, row, show, stack, warnings } from "./dom.js";
import { listItem } from "./format.js";
import { actionForm } from "./forms.js";

const USUAL_ROWS = 10_000;
const PREPARING = "Preparing the file…";

const coreset = (format, rows) => (route, select) =>
  send("POST", [...route, "coreset"], { body: { select, format, rows } });

// Each file's button, the end of its name, and how to fetch it.
const FILES = {
  spec: ["Download spec", ".spec.json", (route) => send("GET", [...route, "spec"])],
  sketch: [
    "Download sketch",
    ".sketch",
    (route, query) => send("GET", [...route, "sketch"], { query }),
  ],
  csv: ["Coreset as CSV", ".coreset.csv", coreset("csv")],
  parquet: ["Coreset as Parquet", ".coreset.parquet", coreset("parquet")],
};

async function save({ name, route }, select, ending, request) {
  const response = await request(route, select);
  download(name + ending, await response.blob());
  return warnings(warningsOf(response));
}

export function downloads(collection, select, kinds) {
  const place = stack();
  const buttons = kinds.map((kind) => {
    const [text, ...file] = FILES[kind];
    return button(text, () => show(place, PREPARING, () => save(collection, select, ...file)));
  });
  return [row(buttons), place];
}

/** Made-up rows that follow the sketch, to use where the real ones cannot go. */
export function syntheticRows(collection, select) {
  const value = Math.min(USUAL_ROWS, collection.count) || 1;
  const fields = group(
    {
      rows: entry("Synthetic rows", {
        type: "number",
        min: 1,
        required: true,
        parse: Number,
        value,
      }),
      format: menu("Format", [
        ["csv", "CSV"],
        ["parquet", "Parquet"],
      ]),
    },
    "div.inline",
  );
  function work() {
    const { rows, format } = fields.value();
    return save(collection, select, `.synthetic.${format}`, coreset(format, rows));
  }
  return actionForm(
    PREPARING,
    work,
    row(fields.element, h("button", {}, "Download synthetic rows")),
  );
}

export function saveTable(name, lines) {
  // A spreadsheet would run text that begins like a formula.
  const cell = (value) =>
    typeof value === "string" ? listItem(value.replace(/^[=+\-@\t\r]/, "'$&")) : (value ?? "");
  const text = lines.map((cells) => `${cells.map(cell).join(",")}\n`).join("");
  download(name, new Blob([text], { type: "text/csv" }));
}

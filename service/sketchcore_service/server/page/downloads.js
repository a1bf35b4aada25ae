// Buttons that save a collection's files. A plain link could not carry the token.

import { send } from "./api.js";
import { button } from "./controls.js";
import { download, h, show, stack, warnings } from "./dom.js";

const coreset = (format) => (route, select) =>
  send("POST", [...route, "coreset"], { body: { select, format } });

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

export const warningsOf = (response) => JSON.parse(response.headers.get("Sketch-Warnings") ?? "[]");

export function downloads({ name }, select, kinds, ...otherButtons) {
  const place = stack();
  const buttons = kinds.map((kind) => {
    const [text, ending, request] = FILES[kind];
    return button(text, () =>
      show(place, "Preparing the file…", async () => {
        const response = await request(["collections", name], select);
        download(name + ending, await response.blob());
        return warnings(warningsOf(response));
      }),
    );
  });
  return [h("div.row", {}, otherButtons, buttons), place];
}

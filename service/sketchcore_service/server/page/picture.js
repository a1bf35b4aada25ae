// A picture of any two columns, with the menus that choose them.

import { ask } from "./api.js";
import { menu } from "./controls.js";
import { densityChart } from "./density.js";
import { fill, h, muted, show, stack } from "./dom.js";

/** `onfirst` is given the first picture that arrives. */
export function picture(collection, names, question, onfirst = () => {}) {
  const [axes, place] = [h("div.pair"), stack()];

  function showAxes({ x, y }) {
    const onchange = () => draw({ x: across.value(), y: up.value() });
    const across = menu("Across", names, { chosen: x.name, onchange });
    const up = menu("Up", names, { chosen: y.name, onchange });
    fill(axes, names.length > 1 && [across.element, up.element]);
  }

  async function draw(columns) {
    // The place keeps its height meanwhile, so the page does not jump.
    place.style.minHeight = `${place.offsetHeight}px`;
    await show(place, "Drawing…", async () => {
      const density = await ask(collection, "picture", { ...question, ...columns });
      if (!columns) [showAxes, onfirst].forEach((step) => step(density));
      return [
        densityChart(density),
        muted(density.caption, collection.site && " The rows are this site's own."),
      ];
    });
    place.style.minHeight = "";
  }

  draw();
  return [axes, place];
}

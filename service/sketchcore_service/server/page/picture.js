// A picture of any two columns, with the menus that choose them.

import { ask } from "./api.js";
import { menu } from "./controls.js";
import { densityChart } from "./density.js";
import { h, muted, show, stack } from "./dom.js";

export function picture(collection, address, names, question) {
  const place = stack();
  const onchange = () => {
    const columns = { x: across.value(), y: up.value() };
    address.choose(columns, { minor: true });
    draw(columns);
  };
  const across = menu("Across", names, { onchange });
  const up = menu("Up", names, { chosen: names[1], onchange });

  async function draw(columns) {
    // The place keeps its height meanwhile, so the page does not jump.
    place.style.minHeight = `${place.offsetHeight}px`;
    await show(place, "Drawing…", async (signal) => {
      const density = await ask(collection, "picture", { ...question, ...columns }, signal);
      across.offer(names, density.x.name);
      up.offer(names, density.y.name);
      return [densityChart(density), muted(density.caption)];
    });
    place.style.minHeight = "";
  }

  const [x, y] = [address.get("x"), address.get("y")];
  draw(names.includes(x) && names.includes(y) ? { x, y } : {});
  return [names.length > 1 && h("div.pair", {}, across.element, up.element), place];
}

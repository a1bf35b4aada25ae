// Labelled controls. Each gives { element, value() }, whose value is undefined if left blank.

import { h, show } from "./dom.js";

let made = 0;

function labelled(label, hint, input, value) {
  input.id = `control-${++made}`;
  const help = hint && h("small", { id: `${input.id}-hint` }, hint.replaceAll("`", ""));
  if (help) input.setAttribute("aria-describedby", help.id);
  return {
    input,
    value,
    element: h("div.field", {}, h("label", { for: input.id }, label), input, help),
  };
}

export function entry(label, { hint, parse = String, ...attributes } = {}) {
  const input = h("input", { type: "text", ...attributes });
  return labelled(label, hint, input, () =>
    input.value.trim() ? parse(input.value.trim()) : undefined,
  );
}

/** A menu of [value, text] pairs, or of bare values. */
export function menu(label, options, { hint, chosen, ...attributes } = {}) {
  const pairs = options.map((option) =>
    Array.isArray(option) ? option : [option, String(option)],
  );
  const items = pairs.map(([value, text]) => h("option", { selected: value === chosen }, text));
  const input = h("select", attributes, items);
  return labelled(label, hint, input, () => pairs[input.selectedIndex]?.[0]);
}

/** Check boxes, of which at least one must be ticked. With all ticked, the value is undefined. */
export function choices(label, names, chosen = names, option = undefined) {
  const boxes = names.map((name) =>
    h("input", { type: "checkbox", checked: chosen.includes(name) }),
  );
  const ticked = () => names.filter((_, at) => boxes[at].checked);
  const onchange = () => boxes[0].setCustomValidity(ticked().length ? "" : "Tick at least one.");
  const list = h(
    "div.choices",
    { onchange },
    names.map((name, at) => h("label", {}, boxes[at], name)),
  );
  return {
    element: h("fieldset", { "data-option": option }, h("legend", {}, label), list),
    unticked: () => names.filter((_, at) => !boxes[at].checked),
    value: () => (ticked().length < names.length ? ticked() : undefined),
  };
}

/** Join named controls into one whose value is an object. Missing controls are left out. */
export function group(controls, selector = "div.fields") {
  const present = Object.entries(controls).filter(([, control]) => control);
  for (const [name, { element }] of present) if (element.dataset) element.dataset.option = name;
  const values = () => present.map(([name, control]) => [name, control.value()]);
  return {
    element: h(
      selector,
      {},
      present.map(([, control]) => control.element),
    ),
    value: () => Object.fromEntries(values().filter(([, value]) => value !== undefined)),
  };
}

export const button = (text, onclick) => h("button", { type: "button", onclick }, text);
export const submit = (text) => h("div.row", {}, h("button.primary", {}, text));

/** A form that, on being submitted, shows in `place` what `work` gives. */
export function form(selector, { place, activity, work }, ...children) {
  let busy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    const shown = show(place, activity, work);
    place.scrollIntoView({ block: "nearest" });
    await shown;
    busy = false;
  }
  const element = h(selector, { onsubmit }, children);
  // The browser cannot point at a wrong value inside a closed <details>.
  element.addEventListener(
    "invalid",
    (event) => event.target.closest("details")?.setAttribute("open", ""),
    true,
  );
  return element;
}

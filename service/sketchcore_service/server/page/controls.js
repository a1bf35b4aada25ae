// Labelled controls. Each gives { element, value() }, whose value is undefined if left blank.

import { h, row } from "./dom.js";

let made = 0;

function labelled(label, hint, input, value, ...rest) {
  input.id = `control-${++made}`;
  const help = hint && h("small", { id: `${input.id}-hint` }, hint.replace(/`(.*?)`/g, "“$1”"));
  if (help) input.setAttribute("aria-describedby", help.id);
  const element = h("div.field", {}, h("label", { for: input.id }, label), input, help, rest);
  return { input, help, value, element };
}

const typed = (input, parse) => () => (input.value.trim() ? parse(input.value.trim()) : undefined);

/** A line of text. `suggest` sets the values that it offers, beside any that is typed. */
export function entry(label, { hint, parse = String, suggestions, ...attributes } = {}) {
  const list = suggestions && h("datalist", { id: `list-${++made}` });
  const input = h("input", { type: "text", list: list?.id, ...attributes });
  const suggest = (values) => list.replaceChildren(...values.map((value) => new Option(value)));
  if (list) suggest(suggestions);
  return { ...labelled(label, hint, input, typed(input, parse), list), suggest };
}

/** Several lines of code, which Enter submits. Shift and Enter start a new line. */
export function codeEntry(label, { hint, value, ...attributes } = {}) {
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    input.form.requestSubmit();
  }
  const input = h("textarea", { rows: 3, spellcheck: "false", onkeydown, ...attributes }, value);
  return labelled(label, hint, input, typed(input, String));
}

/** A list, with an item on each line. */
export function linesEntry(label, hint) {
  const input = h("textarea", { rows: 3, spellcheck: "false" });
  const lines = (text) => text.split(/\s*\n\s*/);
  return labelled(label, hint, input, typed(input, lines));
}

/** A menu of [value, text] pairs, or of bare values. `offer` changes them. */
export function menu(label, options, { hint, chosen, ...attributes } = {}) {
  const input = h("select", attributes);
  let pairs;
  const value = () => pairs[input.selectedIndex]?.[0];
  function offer(all, kept = value()) {
    pairs = all.map((option) => (Array.isArray(option) ? option : [option, String(option)]));
    input.replaceChildren(
      ...pairs.map(([one, text]) => new Option(text, one ?? "", false, one === kept)),
    );
  }
  offer(options, chosen ?? null);
  return { ...labelled(label, hint, input, value), offer };
}

/** Check boxes, of which at least one must be ticked. With all ticked, the value is undefined. */
export function choices(label, names, chosen = names) {
  const boxes = names.map((value) =>
    h("input", { type: "checkbox", value, checked: chosen.includes(value) }),
  );
  const ticked = () => names.filter((_, at) => boxes[at].checked);
  const onchange = () => boxes[0].setCustomValidity(ticked().length ? "" : "Tick at least one.");
  const list = names.map((name, at) => h("label", {}, boxes[at], name));
  return {
    element: h("fieldset", { onchange }, h("legend", {}, label), h("div.choices", {}, list)),
    unticked: () => names.filter((_, at) => !boxes[at].checked),
    value: () => (ticked().length < names.length ? ticked() : undefined),
  };
}

/** Join named controls into one whose value is an object. Missing controls are left out. */
export function group(controls, selector = "div.fields") {
  const present = Object.entries(controls).filter(([, control]) => control);
  for (const [name, { element }] of present) element.dataset.option = name;
  const values = () => present.map(([name, control]) => [name, control.value()]);
  return {
    controls,
    element: h(
      selector,
      {},
      present.map(([, control]) => control.element),
    ),
    value: () => Object.fromEntries(values().filter(([, value]) => value !== undefined)),
  };
}

/** Set fields apart under a title. In an address, their names begin with `scope`. */
export const section = (title, scope, ...children) =>
  h("fieldset.side", { "data-scope": scope }, h("legend", {}, title), children);

/** A button. A `description` tells it from others with the same text. */
export const button = (text, onclick, description) =>
  h("button", { type: "button", onclick, "aria-label": description }, text);
export const submit = (text, ...others) => row(h("button.primary", {}, text), others);

// Forms: those that ask a question, whose fields are kept in the address, and those that act.

import { button } from "./controls.js";
import { fill, h, notice, reveal, row, show, stack } from "./dom.js";

const fieldsOf = (root) => [...root.querySelectorAll("[data-option]")];
const inputsOf = (field) => [...field.querySelectorAll("input, select, textarea")];
const keyOf = (field) =>
  [field.closest("[data-scope]")?.dataset.scope, field.dataset.option].filter(Boolean).join(".");

/** Return what each field holds. Boxes that are all ticked hold nothing, and so take new names. */
export function saved(root) {
  function texts(inputs) {
    if (inputs[0].type !== "checkbox") return inputs[0].value ? [inputs[0].value] : [];
    const ticked = inputs.filter((box) => box.checked);
    return ticked.length < inputs.length ? ticked.map((box) => box.value) : [];
  }
  return Object.fromEntries(fieldsOf(root).map((one) => [keyOf(one), texts(inputsOf(one))]));
}

/** Fill the fields with what `textsOf` gives for their keys, or leave them if it gives nothing. */
export function restore(root, textsOf) {
  // A field may change those after it, as a task does its options.
  for (let at = 0, field; (field = fieldsOf(root)[at]); at++) {
    const [texts, inputs] = [textsOf(keyOf(field)), inputsOf(field)];
    const [[input], text] = [inputs, texts?.[0] ?? ""];
    if (!texts) continue;
    if (input.type === "checkbox") {
      for (const box of inputs) box.checked = !texts.length || texts.includes(box.value);
    } else {
      const isOffered = !input.options || [...input.options].some(({ value }) => value === text);
      if (input.value === text || !isOffered || (input.required && !text)) continue;
      input.value = text;
    }
    if (texts.length) field.closest("details")?.setAttribute("open", "");
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }
}

/** Say what an address names that the menus and boxes do not offer. */
function unknownChoice(root, address) {
  for (const field of fieldsOf(root)) {
    const offered = [...field.querySelectorAll("select option, [type=checkbox]")];
    const isUnknown = (text) => offered.length && !offered.some(({ value }) => value === text);
    const text = address.choices.getAll(keyOf(field)).find(isUnknown);
    const label = text && field.querySelector("label, legend").textContent;
    if (text)
      return `The address names “${text}”, which “${label}” does not offer. Choose another.`;
  }
}

function form(selector, submitted, children) {
  const onsubmit = (event) => (event.preventDefault(), submitted(event.submitter));
  const element = h(selector, { onsubmit }, children);
  // The browser cannot point at a wrong value inside a closed <details>.
  const open = (event) => event.target.closest("details")?.setAttribute("open", "");
  element.addEventListener("invalid", open, true);
  return element;
}

/**
 * A form that shows in `place` what `work` gives. It asks at once if it is `eager`, or if the
 * address holds its fields. A `scope` makes it a further question, under the answer to another.
 */
export function questionForm(
  selector,
  { address, place, activity, work, eager, scope },
  ...children
) {
  function submitted() {
    address.choose(saved(element), { only: !scope });
    reveal(place, activity, work);
  }
  const element = form(selector, submitted, children);
  if (scope) element.dataset.scope = scope;
  const isAsked = Object.keys(saved(element)).some((key) => address.choices.has(key));
  if (isAsked) restore(element, (key) => address.choices.getAll(key));
  const unknown = unknownChoice(element, address);
  if (unknown) fill(place, notice("error", unknown));
  else if ((isAsked || eager) && element.checkValidity()) show(place, activity, work);
  return element;
}

/** A button that submits a form only to learn what it would change. */
export const previewButton = () => h("button", { name: "preview" }, "Preview");

/**
 * A form that changes something, once at a time, and shows the outcome below its fields. `work`
 * is also told the name of the button that was pressed, if it has one.
 */
export function actionForm(activity, work, ...children) {
  const place = stack();
  let busy = false;
  async function submitted(submitter) {
    if (busy) return;
    busy = true;
    await reveal(place, activity, () => work(place, submitter?.name));
    busy = false;
  }
  return form("form.stack", submitted, [children, place]);
}

/** Ask before doing `work`. The dialog stays open if that fails. */
export function confirmation({ title, verb, activity, work, harmless, preview }, ...children) {
  const cancel = button("Cancel", () => dialog.close());
  const proceed = h(harmless ? "button.primary" : "button.primary.danger", {}, verb);
  const content = actionForm(
    activity,
    async (place, isPreview) => (isPreview ? preview() : void (await work(place), dialog.close())),
    h("h2", {}, title),
    children,
    row(proceed, preview && previewButton(), cancel),
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, content);
  cancel.autofocus = !dialog.querySelector("input");
  document.body.append(dialog);
  dialog.showModal();
}

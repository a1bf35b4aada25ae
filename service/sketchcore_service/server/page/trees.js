// Boosted trees: how much each column matters, and any one tree as nested rules.

import { barChart } from "./charts.js";
import { entry } from "./controls.js";
import { card, fill, h, muted, stack } from "./dom.js";
import { count, number } from "./format.js";

const MOST_BARS = 15;
const OPEN_LEVELS = 2;

export function importanceChart({ columns, importances }) {
  const ranked = columns
    .map((_, at) => at)
    .sort((a, b) => importances[b] - importances[a])
    .slice(0, MOST_BARS);
  return barChart(
    "Importance of each column",
    ranked.map((at) => columns[at]),
    ranked.map((at) => importances[at]),
    { title: "share of what the splits gain", tickformat: ".0%" },
  );
}

export function treesCard(model, address) {
  const { trees, classes, target, intercept } = model;
  const place = stack();
  const chosen = entry("Tree", {
    type: "number",
    min: 1,
    max: trees.length,
    value: address.get("tree") ?? 1,
    parse: Number,
    oninput() {
      address.choose({ tree: chosen.value() }, { minor: true });
      draw();
    },
  });

  function draw() {
    const tree = trees[chosen.value() - 1];
    if (!tree) return fill(place, muted(`Choose a tree from 1 to ${trees.length}.`));
    const score = classes
      ? `the score of “${classes[classes.length > 2 ? tree.output : 1]}”`
      : `the score for ${target}`;
    fill(
      place,
      tree.column.length ? branches(model, tree, 0, 0) : leaf(tree.values[0]),
      muted(
        `A row follows the rules that it meets, and its leaf's value is added to ${score}, which starts from a base score of ${number(intercept[tree.output])}.`,
      ),
    );
  }
  draw();
  return card(`The ${count(trees.length, "tree")}`, h("div.inline", {}, chosen.element), place);
}

const leaf = (value) =>
  h(`span.badge.${value < 0 ? "warn" : "plain"}`, {}, `${value < 0 ? "" : "+"}${number(value)}`);

/** Write a side of a threshold so that it is true of every value of up to 15 digits. */
function bound(threshold, isLeft) {
  const shown = Number(threshold.toPrecision(15));
  return `${(shown > threshold ? "≥<" : ">≤")[+isLeft]} ${shown}`;
}

/** Return the rules of a split's left and right sides. */
function rules({ columns, encodings = [], missing, unseen = [] }, tree, split) {
  const [name, threshold] = [columns[tree.column[split]], tree.threshold[split]];
  const column = encodings.find((one) => one.name === name);
  const levels = [...(column?.levels ?? []), "(other)"];
  const isScored = (level) => !unseen.includes(`${name}=${level}`);
  const hasGaps = missing === "fill" || (missing === "keep" && !column?.complete);
  const among = (isLeft) =>
    levels.filter((level, at) => isScored(level) && threshold.includes(at) === isLeft).join(", ") ||
    "no level";
  return [true, false].map((isLeft) => {
    const rule = Array.isArray(threshold) ? `is ${among(isLeft)}` : bound(threshold, isLeft);
    const takesGaps = hasGaps && isScored("(missing)") && tree.missing_left[split] === isLeft;
    return [h("strong", {}, name), ` ${rule}`, takesGaps && h("span.muted", {}, " or missing")];
  });
}

function branches(model, tree, split, depth) {
  const children = [tree.left[split], tree.right[split]];
  const branch = (rule, side) => {
    const child = children[side];
    if (child < 0) return h("li", {}, rule, " ", leaf(tree.values[-1 - child]));
    const below = branches(model, tree, child, depth + 1);
    return h("li", {}, h("details", { open: depth < OPEN_LEVELS }, h("summary", {}, rule), below));
  };
  return h("ul.tree", {}, rules(model, tree, split).map(branch));
}

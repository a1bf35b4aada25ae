// Each window against its reference: the alarms, their reasons, and what lay behind each.

import { checksCard } from "./checks.js";
import { button } from "./controls.js";
import { difference } from "./difference.js";
import { card, figures, h, more, muted, reveal, show, warnings } from "./dom.js";
import { count } from "./format.js";
import { table, unbroken } from "./tables.js";
import { periodName } from "./time.js";

export const FIRST_ALARMS = 6;

/** Write a reason, which has names in backticks. */
const reasonText = ({ message }) =>
  message.split("`").map((part, at) => (at % 2 ? h("strong", {}, part) : part));

/** The worst reason, and a count of the others. */
export const mainReason = ([worst, ...rest]) =>
  worst && [
    reasonText(worst),
    rest.length > 0 && h("small", {}, `and ${count(rest.length, "other reason")}`),
  ];

/** Return the selections of a window's reference and of the window. */
function sidesOf({ select, reference, peers, by }, window, windows) {
  const { start, end, member } = window;
  const only = (...names) =>
    member == null ? {} : { [`${by}s`]: names, ...(by === "site" && { exclude_sites: undefined }) };
  const own = { ...select, ...only(member), start, end, windows: [[start, end]] };
  if (peers) {
    const others = windows.filter(
      (one) => one.start === start && one.member !== member && one.count,
    );
    return [{ ...own, ...only(...others.map((one) => one.member)) }, own];
  }
  const times = { start: window.reference[0][0], end: window.reference.at(-1)[1] };
  const usual = reference ?? { ...select, ...times };
  return [{ ...usual, ...only(member), windows: window.reference }, own];
}

/** `alarmsTable` replaces the plain count and list. It is given a window's name and its button. */
export function historyView(collection, address, question, history, alarmsTable) {
  const { windows } = history;
  const timeOf = (window) => periodName(window.start, question.period, question.zone);
  const nameOf = (window) => [timeOf(window), window.member].filter(Boolean).join(", ");
  const named = (name) => windows.find((window) => nameOf(window) === name);
  const alarms = windows.filter((window) => window.alarm).reverse();
  const detail = h("div.stack", { tabindex: -1 });

  const isComparable = (window) => window?.count > 0 && window.reference.length > 0;
  const explanation = (window) => async (signal) => [
    window.alarm &&
      card(
        `Why ${nameOf(window)} raised an alarm`,
        h(
          "ul.reasons",
          {},
          window.reasons.map((one) => h("li", {}, reasonText(one))),
        ),
      ),
    isComparable(window) &&
      (await difference(collection, address, sidesOf(question, window, windows), signal)),
  ];

  function explainer(name) {
    function explain() {
      address.choose({ window: name });
      reveal(detail, "Comparing…", explanation(named(name)));
      detail.focus({ preventScroll: true });
    }
    return (
      (named(name)?.alarm || isComparable(named(name))) &&
      button("Explain", explain, `Explain ${name}`)
    );
  }

  const verdict = (window) =>
    mainReason(window.reasons) ??
    (window.can_alarm ? "No alarm" : "Its reference is too short for an alarm");
  const list = (title, shown) =>
    table(
      title,
      ["Window", "Rows", "Reason", "Detail"],
      shown.map((window) => [
        unbroken(nameOf(window)),
        window.count,
        verdict(window),
        explainer(nameOf(window)) || "",
      ]),
      FIRST_ALARMS,
    );

  const asked = named(address.get("window"));
  if (asked) show(detail, "Comparing…", explanation(asked));
  const unable = windows.filter((window) => !window.can_alarm).length;
  return [
    card(
      `Alarms by ${question.period}`,
      figures([
        !alarmsTable && ["Windows with an alarm", `${alarms.length} of ${windows.length}`],
        [
          "Reference",
          count(history.reference_windows, question.peers ? "window" : question.period),
        ],
        unable > 0 && ["Too short a reference", count(unable, "window")],
      ]),
      warnings(history.warnings),
      alarmsTable?.(nameOf, explainer) ??
        (alarms.length ? list("Alarms", alarms) : muted("No window raises an alarm.")),
      more("Every window", list("Every window", windows.toReversed())),
    ),
    detail,
    checksCard(address, history, timeOf),
  ];
}

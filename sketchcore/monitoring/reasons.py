"""Putting a window's reasons in order, and leaving out those that a plainer one explains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sketchcore.monitoring.records import CheckName, Reason

MAX_REASONS = 20
PAIR_CHECKS = {"correlation", "association", "combinations", "order"}
_WITH_OTHERS = {"relation", "dependence"}
_SHAPE: set[CheckName] = {
    "distribution",
    "mean",
    "spread",
    "new_values",
    "lost_values",
    "precision",
}
# One fault fails many checks of its column. Each check here makes those beside it redundant.
EXPLAINS: dict[CheckName, set[CheckName]] = {
    "stuck": {*_SHAPE, "range", "minimum", "maximum", "new_level", "lost_level"},
    "range": {*_SHAPE, "minimum", "maximum"},
    "new_level": {"distribution", "lost_level"},
    "lost_level": {"distribution"},
    "distribution": {"spread", "new_values", "lost_values", "precision"},
    "new_values": {"lost_values", "precision"},
    "precision": {"lost_values"},
    "mean": {"minimum", "maximum", "spread"},
    "minimum": {"spread"},
    "maximum": {"spread"},
}


class Ranked(NamedTuple):
    severity: float  # About the share of the window's rows that are affected.
    reason: Reason


def worst_first(found: Sequence[Ranked]) -> list[Reason]:
    """Return the reasons, with a pair's first column being the one more likely at fault."""
    pairs = [each for each in found if each.reason.check in PAIR_CHECKS]
    singles = [each for each in found if each.reason.check not in {*PAIR_CHECKS, *_WITH_OTHERS}]
    by_column: dict[str | None, list[Ranked]] = {}
    for each in singles:
        by_column.setdefault(each.reason.column, []).append(each)
    kept = [each for column in by_column.values() for each in _plainest(column)]
    gravest = {name: max(each.severity for each in column) for name, column in by_column.items()}

    blame: Counter[str | None] = Counter()
    for severity, reason in pairs:
        for name in (reason.column, reason.other):
            blame[name] += severity  # type: ignore[assignment]
    for severity, reason in pairs:
        own = [gravest.get(name, 0) for name in (reason.column, reason.other)]
        if max(own) >= severity / 2:
            continue
        if blame[reason.other] + own[1] > blame[reason.column] + own[0]:
            reason = reason.copy_with(column=reason.other, other=reason.column)
        kept.append(Ranked(severity, reason))
    # One column's fault upsets what is expected of the others, but its own gap is the largest.
    if with_others := [each for each in found if each.reason.check in _WITH_OTHERS]:
        worst = max(with_others, key=lambda each: each.severity)
        is_named = any(worst.reason.column in (each.column, each.other) for _, each in kept)
        gravest_other = max((size for size, each in kept if each.column), default=0)
        has_far_row = any(each.check in ("minimum", "maximum") for _, each in kept)
        if worst.severity > gravest_other * (3 if is_named or has_far_row else 1):
            kept.append(worst)
    return [reason for _, reason in sorted(kept, key=lambda each: -each.severity)[:MAX_REASONS]]


def _plainest(found: Sequence[Ranked]) -> list[Ranked]:
    """Each reason takes the place, and the severity, of those that it explains."""
    kept = {id(each): each for each in found}
    for check, explained in EXPLAINS.items():
        for key, (severity, reason) in list(kept.items()):
            if reason.check != check:
                continue
            for other in [k for k, each in kept.items() if each.reason.check in explained]:
                if kept[other].severity <= 3 * severity:
                    kept[key] = Ranked(max(kept[key].severity, kept.pop(other).severity), reason)
    return list(kept.values())

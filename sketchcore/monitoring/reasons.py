"""Putting a window's failed checks in order, with one reason for each column that is at fault."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

from sketchcore.monitoring.records import CheckName, QualityName, Reason

MAX_REASONS = 20
LEAST_LEFT = 1e-4  # Of the way to the end, so that no odds are infinite.
PAIR_CHECKS = {"correlation", "association", "order"}
# These hold one number against all the others, so a fault in any of them fails them.
REGRESSION_CHECKS = {"dependence", "relation"}
# These do not measure a column's values, so each is a reason of its own.
SEPARATE_CHECKS = {"empty", "volume", "group_share", "missing", *get_args(QualityName)}
PLAINEST_FIRST = get_args(CheckName)


def severity(value: float, limit: float, usual: float, end: float) -> float:
    """Return the log odds ratio of a value to its limit, on the way from `usual` to `end`.

    `end` is 1 for a share that rose. If it is infinite, this is the log of a ratio of distances.
    """

    def log_odds(point: float) -> float:
        left = abs(end - point) + LEAST_LEFT * abs(end - usual) if math.isfinite(end) else 1.0
        return math.log(abs(point - usual) + 1e-300) - math.log(left + 1e-300)

    return log_odds(value) - log_odds(limit)


class Failure(NamedTuple):
    severity: float
    reason: Reason

    @property
    def causes(self) -> list[tuple[str | None, str]]:
        """What may be at fault: a column's values, or the matter of a separate check."""
        check, column, other = self.reason.check, self.reason.column, self.reason.other
        if check in PAIR_CHECKS:
            return [(column, "values"), (other, "values")]
        return [(column, check if check in SEPARATE_CHECKS else "values")]


def _plainness(failure: Failure) -> tuple[int, bool, float]:
    """A group that grew is told before those that it crowded out."""
    reason = failure.reason
    is_fall = reason.check == "group_share" and reason.value < reason.limit
    return PLAINEST_FIRST.index(reason.check), is_fall, -failure.severity


def worst_first(failures: Sequence[Failure], numbers: Collection[str]) -> list[Reason]:
    """Rank the causes by their failures' summed severity, and give each one's plainest reason.

    A check of several columns is left out once a reason has named one of them.
    """
    # The joint check names no column, so it is a reason only when nothing else is.
    failures = [each for each in failures if each.reason.check != "joint"] or failures
    by_cause: dict[tuple[str | None, str], list[Failure]] = defaultdict(list)
    for each in sorted(failures, key=_plainness):
        for cause in each.causes:
            by_cause[cause].append(each)

    def total(cause: tuple[str | None, str]) -> float:
        return sum(each.severity for each in by_cause[cause])

    reasons, named = [], set[str | None]()
    for cause in sorted(by_cause, key=total, reverse=True):
        column, reason = cause[0], by_cause[cause][0].reason
        if reason.check in PAIR_CHECKS:
            if not named.isdisjoint([reason.column, reason.other]):
                continue
            if reason.column != column:
                reason = reason.copy_with(column=column, other=reason.column)
        elif reason.check in REGRESSION_CHECKS and not named.isdisjoint(numbers):
            continue
        reasons.append(reason)
        named.add(column)
    return reasons[:MAX_REASONS]

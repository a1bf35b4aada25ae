"""What a private collection accepts, and what each site has spent. Budgets add in zCDP."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime, Field

from sketchcore.errors import Option
from sketchcore.privacy import Plan, epsilon_of, periods_over, require_releasable, rho_of
from sketchcore.records import Record
from sketchcore.sketching import MAX_PERIODS, Sketch, Spec
from sketchcore.storage.entries import Charge, Contribution, Policy
from sketchcore.storage.errors import PolicyError
from sketchcore.storage.state import CollectionState

# Another machine may round the last digits of a release's ρ differently.
_ROUNDING = 1 + 1e-9
_HOW = ("Make a private release at the site, by pushing the rows with ", Option("epsilon"), ".")

Spent = Mapping[datetime | None, float]
Cost = tuple[datetime | None, datetime | None, float]  # A start, an end and a ρ.


class Spending(Record):
    """What a site has released in one period, or in all if `period` is null."""

    period: AwareDatetime | None
    rho: float
    epsilon: float = Field(description="What `rho` comes to at the budget's delta.")
    epsilon_left: float | None = Field(description="The most that one more release can use.")


class Budget(Record):
    """A site's allowance and its spending. A retraction refunds nothing."""

    policy: Policy
    rho: float | None = Field(description="The allowance in zCDP, if there is a limit.")
    spent: list[Spending]


def allowance(policy: Policy) -> float | None:
    return policy.budget_epsilon and rho_of(policy.budget_epsilon, policy.budget_delta)


def budget_of(policy: Policy, spent: Spent) -> Budget:
    limit, delta = allowance(policy), policy.budget_delta
    spending = [
        Spending(
            period=period,
            rho=spent[period],
            epsilon=epsilon_of(spent[period], delta),
            epsilon_left=limit and _epsilon_left(limit - spent[period], delta),
        )
        for period in sorted(spent, key=str)
    ]
    return Budget(policy=policy, rho=limit, spent=spending)


def _epsilon_left(rho: float, delta: float) -> float:
    """Round down, so that a release at the figure shown does fit."""
    return int(1000 * epsilon_of(max(0.0, rho), delta)) / 1000


def require_raw_rows_allowed(policy: Policy) -> None:
    if policy.private:
        raise PolicyError("This collection requires privacy, so it takes no rows. ", *_HOW)


def require_exact_allowed(policy: Policy, is_meant: bool) -> None:
    """Refuse a site's rows or exact sums, unless both the site and the collection allow them."""
    if not policy.allow_exact:
        raise PolicyError(
            "This collection takes only private releases from a site's token. Push the rows "
            "themselves, with `sketchcore push` or the Python client and without ",
            Option("exact", True),
            ", or have an admin set allow_exact in its policy.",
        )
    if not is_meant:
        raise PolicyError(
            "Rows and exact sums are as sensitive as their table, so they leave a site only if it "
            "says so. Push the rows with `sketchcore push` to send a private release, or pass ",
            Option("exact", True),
            ".",
        )


def require_fit_to_leave(
    sketch: Sketch, policy: Policy, is_meant: bool, max_epsilon: float = math.inf
) -> None:
    """Refuse a site's sketch, unless it is a release within both limits or may go as it is."""
    privacy, limit = sketch.privacy, min(policy.site_epsilon, max_epsilon)
    if privacy is None or privacy.partial:
        require_exact_allowed(policy, is_meant)
    elif privacy.epsilon > limit and not (is_meant and policy.allow_exact):
        raise PolicyError(
            f"This release has epsilon {privacy.epsilon:g}, and a site may send at most {limit:g}. "
            "Release the rows with ",
            Option("epsilon", limit),
            ".",
        )


def require_private(sketch: Sketch) -> float:
    """Return the ρ to charge for a sketch, which must be private throughout."""
    privacy = sketch.privacy
    if privacy is None or privacy.partial:
        raise PolicyError(
            "This collection requires privacy, and the sketch holds sums without noise. ", *_HOW
        )
    plan = Plan(sketch.spec)
    if set(sketch.parts) - set(plan.labels) or any(
        plan.rho_for(part.noise) > privacy.rho * (1 + 1e-6) for part in sketch.parts.values()
    ):
        raise PolicyError("The sketch's groups or noise do not fit its guarantee. ", *_HOW)
    return privacy.total_rho


def charge(
    policy: Policy,
    site: str,
    spent: Spent,
    costs: Iterable[Cost],
    beside: Iterable[Cost] | None = None,
) -> tuple[Charge, ...]:
    """Return what some new releases are charged, or refuse them all if the site cannot afford it.

    A release is charged in full to each period that it overlaps. With `beside`, the new releases
    share no row with each other or with those, so all together cost what the dearest does.
    """
    due = _by_period(policy, costs, operator.add if beside is None else max, 2 * MAX_PERIODS)
    paid = _by_period(policy, beside or (), max, None)
    due = {
        period: rho - paid.get(period, 0)
        for period, rho in due.items()
        if rho > paid.get(period, 0)
    }
    if limit := allowance(policy):
        for period, rho in due.items():
            if (used := spent.get(period, 0.0)) + rho > limit * _ROUNDING:
                when = (
                    f" for the {policy.budget_period} from {period.isoformat()}" if period else ""
                )
                raise PolicyError(
                    f'This would overspend the privacy budget of site "{site}"{when}: it costs rho '
                    f"{rho:.4g}, and {used:.4g} of {limit:.4g} is spent. What is left allows one "
                    f"release at epsilon {_epsilon_left(limit - used, policy.budget_delta):g}."
                )
    return tuple(Charge(site=site, period=period, rho=rho) for period, rho in due.items())


def paid_for(
    table: str, live: Iterable[Contribution], former: Iterable[Contribution]
) -> list[Cost]:
    """Return a table's releases, if its next ones can share no row with any that it has had."""
    if any(table == (one.stream or one.batch) for one in former):
        return []
    return [(r.start, r.end, r.rho or 0) for r in live if table == (r.stream or r.batch)]


def _by_period(
    policy: Policy,
    costs: Iterable[Cost],
    combine: Callable[[float, float], float],
    most: int | None,
) -> dict[datetime | None, float]:
    due: dict[datetime | None, float] = {}
    pairs = ((period, rho) for start, end, rho in costs for period in _periods(policy, start, end))
    for period, rho in islice(pairs, most):
        due[period] = combine(due.get(period, 0.0), rho)
    if next(pairs, None):
        raise PolicyError("These releases span too many of the budget's periods. Check the times.")
    return due


def _periods(
    policy: Policy, start: datetime | None, end: datetime | None
) -> Iterable[datetime | None]:
    if policy.budget_period is None:
        return [None]
    if start is None:
        raise PolicyError(
            f"The privacy budget is kept by the {policy.budget_period}, so a release must declare "
            "when its rows are from. Pass ",
            Option("start"),
            ", and also ",
            Option("end"),
            " if it spans several.",
        )
    spans = periods_over(start, end or start, policy.budget_period, ZoneInfo(policy.budget_zone))
    return (first for first, _ in spans)


def check_policy(policy: Policy, spec: Spec, state: CollectionState | None = None) -> Policy:
    """Return a collection's first policy, or its next, unless it would break a promise made."""
    if policy.private:
        require_releasable(spec)
    if state is None:
        return policy
    old = state.policy
    if old.private and not policy.private:
        raise PolicyError("A collection that requires privacy always will. Make another one.")
    if policy.private and not old.private and (state.live or state.former):
        raise PolicyError(
            "This collection has taken contributions with no budget kept. Make a new one that "
            "requires privacy from the start."
        )
    same_periods = (old.budget_period, old.budget_zone) == (
        policy.budget_period,
        policy.budget_zone,
    )
    if state.spent and not same_periods:
        raise PolicyError(
            "The budget's period and zone are fixed once a site has spent from it. Make another "
            "collection."
        )
    return policy

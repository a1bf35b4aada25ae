"""Comparing many sketches: each with the others."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, combinations
from typing import Any

import numpy as np

from sketchcore.comparison.discrepancy import (
    effect_size,
    kind_of,
    mean_weights,
    squared_mmd,
    without_cells,
)
from sketchcore.comparison.pairs import comparable, warn
from sketchcore.comparison.results import ComparisonMatrix, Member
from sketchcore.comparison.significance import NullLaw
from sketchcore.errors import Option, TaskError
from sketchcore.sketching import MAX_GROUPS, Sketch, Spec, Sums
from sketchcore.threads import single_threaded_blas, stopping_point

MAX_MEMBERS = MAX_GROUPS


def compare_many(
    sketches: Mapping[Any, Sketch] | Sketch, *, level: float = 0.05
) -> ComparisonMatrix:
    """Compare sketches given by name, or the groups of one sketch, with each other and the rest.

    Parameters
    ----------
    sketches : dict of Sketch, or Sketch
        At most 256 sketches with one spec, by name; or one sketch whose spec has `by`.
    level : float
        The chance of reporting drift for any of them where there is none.

    Returns
    -------
    ComparisonMatrix

    Examples
    --------
    >>> by_site = sc.sketch(rows, sc.Spec.from_data(rows, by="site", size=128))
    >>> [(site.name, site.drift) for site in sc.compare_many(by_site).against_rest]
    [('north', False), ('south', False)]
    """
    named = _by_name(sketches)
    require_few_members(len(named))
    named = comparable(named, level, least=0)
    members = {
        name: without_cells(sketch.pooled) for name, sketch in named.items() if sketch.count > 1
    }
    if len(members) < min(2, len(named) or 1):
        raise TaskError(
            "Cannot compare: fewer than two sketches or groups have two or more rows. Add some, "
            "or widen the selection."
        )
    notes = [
        f'"{name}" has under two rows, and is left out. Add rows to it.'
        for name in named
        if name not in members
    ]
    spec, sides = next(iter(named.values())).spec, list(members.values())
    weights = mean_weights(spec)
    effects, distances = np.zeros((2, len(sides), len(sides)))
    with single_threaded_blas():
        for i, j in combinations(range(len(sides)), 2):
            effects[i, j] = effect_size(sides[i], sides[j])
            distances[i, j] = math.sqrt(squared_mmd(sides[i], sides[j], weights))
        against_rest = _against_rest(spec, members, level) if len(members) > 1 else []
    if not against_rest:
        notes.append(f'There is only "{min(members)}", and nothing to compare it with.')
    warn(notes)
    return ComparisonMatrix(
        names=list(members),
        effect_sizes=(effects + effects.T).tolist(),
        mmd=(distances + distances.T).tolist(),
        against_rest=against_rest,
        level=level,
        kind=kind_of(*named.values()),
        warnings=notes,
    )


def require_few_members(count: int) -> None:
    if count > MAX_MEMBERS:
        raise TaskError(f"Cannot compare {count:,} sketches at once. Give at most {MAX_MEMBERS}.")


def _by_name(sketches: object) -> dict[str, Sketch]:
    if isinstance(sketches, Mapping):
        return {str(name): sketch for name, sketch in sketches.items()}
    if not isinstance(sketches, Sketch):
        raise TaskError("Give a dict from names to sketches, or one sketch that has groups.")
    if sketches.spec.by is None:
        raise TaskError(
            "The sketch has no groups to compare. Give a second sketch, or make the spec with ",
            Option("by"),
            ".",
        )
    return {label: sketches.select([label]) for label in sketches.parts}


def _against_rest(spec: Spec, members: Mapping[str, Sums], level: float) -> list[Member]:
    """Test each against the rest. An odd one would make all differ, so it is set aside first.

    That goes on, the oddest first, until the remaining ones agree. If no majority does, nobody is
    the odd one out, and each is tested against all the others.
    """
    null = NullLaw.of(spec, reduce(operator.add, members.values()))
    remaining, odd = dict(members), list[Member]()
    results = everyone = _each_against_the_others(null, remaining, level)
    while differing := [member for member in results if member.drift]:
        # Once many have gone, several go at once, which keeps the rounds few.
        differing.sort(key=lambda member: -member.effect_size)
        leaving = differing[: 1 + len(odd) // 4]
        if len(remaining) - len(leaving) <= len(members) / 2:
            return everyone
        odd += leaving
        for member in leaving:
            del remaining[member.name]
        results = _each_against_the_others(null, remaining, level)
    by_name = {member.name: member for member in (*results, *odd)}
    return [by_name[name] for name in members]


def _each_against_the_others(
    null: NullLaw, members: Mapping[str, Sums], level: float
) -> list[Member]:
    stopping_point()
    sides = list(members.values())
    rests = _rests(sides)
    p_values = [null.p_value(side, rest) for side, rest in zip(sides, rests, strict=True)]
    # With two members, each against the rest is one and the same test.
    p_values = _holm(p_values) if len(sides) > 2 else p_values
    return [
        Member(
            name=name,
            count=side.count,
            effect_size=effect_size(side, rest),
            p_value=p_value,
            drift=p_value < level,
        )
        for name, side, rest, p_value in zip(members, sides, rests, p_values, strict=True)
    ]


def _rests(sides: Sequence[Sums]) -> list[Sums]:
    """Return the sum of all but each one, with no subtraction to lose precision or shells in."""
    before, after = list(accumulate(sides[:-1])), list(accumulate(sides[:0:-1]))[::-1]
    return [after[0], *(a + b for a, b in zip(before, after[1:], strict=False)), before[-1]]


def _holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in raised[np.argsort(order)]]

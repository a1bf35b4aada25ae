"""One row moves no block by more than is declared, in the very numbers that get the noise."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sketchcore as sc
from sketchcore.privacy.plans import MAX_ROWS, Plan, integer_sums
from sketchcore.sketching.statistics.features import LARGEST_SQUARE
from sketchcore.sketching.statistics.moments import GRID, MomentStatistic
from sketchcore.tables import open_table
from tests.samples import messy

RANGES = {"weight": (0, 25), "price": (0.5, 300), "items": (3, 3)}
DECLARED = {"levels": {"size": ["small", "large"]}, "by": "site", "groups": ["north", "south"]}


@cache
def plan(kind):
    if kind == "public":
        columns = ["weight", "price", "items"]
        options = {"categories": ["size"], "public": True, "missing": "fill", "size": 64}
        return Plan(sc.Spec.from_data(messy(500), columns, "site", **options))
    options = {
        "skip": {},
        "fill": {"missing": "fill", "log": ["price"]},
        "named": {"kernel": "laplace"},
    }[kind]
    return Plan(sc.Spec.from_ranges(RANGES, size=64, **DECLARED, **options))


KINDS = ["skip", "fill", "named", "public"]


def tally(plan, frame):
    return integer_sums(plan, open_table(frame).blocks(plan.spec.request))


def squared_gap(first, second):
    return sum((a - b) ** 2 for a, b in zip(first.tolist(), second.tolist(), strict=True))


def moved(plan, before, after):
    """Return each group's and the skipped counts' squared movement, over what is allowed."""
    shares = {"": [squared_gap(before.skipped, after.skipped) / plan.skipped_squared_sensitivity]}
    for label in plan.labels:
        blocks = before.of_group(plan, label), after.of_group(plan, label), plan.released
        shares[label] = [
            squared_gap(a, b) / c.squared_sensitivity for a, b, c in zip(*blocks, strict=True)
        ]
    assert set(before.groups) | set(after.groups) <= set(plan.labels)
    return shares


numbers = st.floats(-10, 400) | st.floats() | st.sampled_from([0, 25, 0.5, 300, 1e308, -1e308])
rows = st.fixed_dictionaries(
    {
        "weight": numbers,
        "price": numbers,
        "items": numbers,
        "size": st.sampled_from(["small", "large", "unheard of", "(other)", "(missing)", None]),
        "site": st.sampled_from(["north", "north", "south", "unheard of", None]),
    }
)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(rows, st.lists(rows, max_size=3), st.integers(0, 700), st.sampled_from(["f4", "f8"]))
def test_one_row_moves_one_group_or_the_skipped_counts_within_limits(kind, row, odd, at, dtype):
    others = messy(700).to_dict("records") + odd
    smaller, larger = (
        pd.DataFrame(held).astype(dict.fromkeys(RANGES, dtype))
        for held in (others, [*others[:at], row, *others[at:]])
    )
    shares = moved(plan(kind), tally(plan(kind), smaller), tally(plan(kind), larger))
    assert max(max(own) for own in shares.values()) <= 1
    assert sum(any(own) for own in shares.values()) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_the_limits_are_reached_by_the_furthest_row(kind):
    far = pd.DataFrame([{**dict.fromkeys(RANGES, 1e9), "size": "large", "site": "north"}])
    if kind == "fill":  # A constant column can only move its indicator.
        far["items"] = np.nan
    shares = moved(plan(kind), tally(plan(kind), far[:0]), tally(plan(kind), far))["north"]
    assert shares == pytest.approx([1] * 6, abs=2e-3)


def test_rounding_does_not_pile_up_over_a_large_float32_table():
    """Taking out the first row moves every other row to another place in its tile."""
    declared = Plan(sc.Spec.from_ranges({"x0": (-1, 1), "x1": (-1, 1), "x2": (-1, 1)}, size=128))
    values = np.random.default_rng(0).normal(size=(300_000, 3)).astype(np.float32)
    whole, rest, first = (tally(declared, part) for part in (values, values[1:], values[:1]))
    assert np.array_equal(whole.groups[""] - rest.groups[""], first.groups[""])


@pytest.mark.parametrize("kind", KINDS)
def test_the_sums_are_the_same_in_any_order_and_split(kind):
    frame = messy(3000)
    shuffled = frame.sample(frac=1, random_state=0)
    parts = tally(plan(kind), shuffled[:777]) + tally(plan(kind), shuffled[777:])
    assert parts.digest() == tally(plan(kind), frame).digest()
    assert parts.digest() != tally(plan(kind), frame[1:]).digest()


@pytest.mark.parametrize("kind", KINDS)
def test_no_sum_can_overflow_with_half_of_an_int64_left_for_noise(kind):
    assert MomentStatistic(plan(kind).spec).limits.max() <= GRID
    assert max(GRID**2, LARGEST_SQUARE) * MAX_ROWS <= 2**62

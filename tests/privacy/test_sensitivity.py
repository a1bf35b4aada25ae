"""One row moves no block by more than is declared, in the very numbers that get the noise."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sketchcore as sc
from sketchcore.privacy.grids import GRID, STRETCHES
from sketchcore.privacy.plans import MAX_ROWS, Plan, integer_sums
from sketchcore.sketching.statistics.features import LARGEST_SQUARE
from sketchcore.tables import open_table
from tests.samples import messy

RANGES = {"weight": (0, 25), "price": (0.5, 300), "items": (3, 3)}
DECLARED = {"levels": {"size": ["small", "large"]}, "by": "site", "groups": ["north", "south"]}


@cache
def plan(kind):
    if kind == "pilot":
        return Plan(sc.Spec.from_data(messy(500), by="site", log="price", size=64))
    if kind == "summaries":
        return Plan(sc.Spec.from_summaries([sc.summarize(messy(500))], by="site", size=64))
    if kind == "public":
        columns = ["weight", "price", "items"]
        options = {"categories": ["size"], "public": True, "missing": "fill", "size": 64}
        return Plan(sc.Spec.from_data(messy(500), columns, "site", **options))
    options = {
        "skip": {"missing": "skip"},
        "fill": {"missing": "fill", "log": ["price"]},
        "named": {"kernel": "laplace"},
    }[kind]
    return Plan(sc.Spec.from_ranges(RANGES, size=64, **DECLARED, **options))


KINDS = ["skip", "fill", "named", "public", "pilot", "summaries"]


def tally(plan, frame):
    return integer_sums(plan, open_table(frame).blocks(plan.spec.request))


def squared_gap(first, second):
    return sum((a - b) ** 2 for a, b in zip(first.tolist(), second.tolist(), strict=True))


def released(plan, sums, choice):
    """Return the vectors that get the noise, if the noisy tails choose these grids."""
    is_open = np.array([column.bounds is None for column in plan.spec.encoding.numbers])
    first, second = plan.grids.chosen(np.array(choice) * is_open, sums["first"], sums["second"])
    sums = sums | {"first": first, "second": second}
    assert {name: len(each) for name, each in sums.items()} == {
        each.name: each.length for each in plan.released
    }
    return sums


def moved(plan, before, after, choice):
    """Return each group's and the skipped counts' squared movement, over what is allowed."""
    shares = {"": [squared_gap(before.skipped, after.skipped) / plan.skipped_squared_sensitivity]}
    for label in plan.labels:
        a, b = (released(plan, each.of_group(plan, label), choice) for each in (before, after))
        shares[label] = [
            squared_gap(a[c.name], b[c.name]) / c.squared_sensitivity for c in plan.released
        ]
    assert set(before.groups) | set(after.groups) <= set(plan.labels)
    return shares


numbers = st.floats(-10, 400) | st.floats() | st.sampled_from([0, 25, 0.5, 300, 1e308, -1e308])
grids = st.lists(st.integers(0, len(STRETCHES) - 1), min_size=3, max_size=3)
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
@settings(max_examples=30, deadline=None, derandomize=True)
@given(rows, st.lists(rows, max_size=3), st.integers(0, 300), st.sampled_from(["f4", "f8"]), grids)
def test_one_row_moves_one_group_or_the_skipped_counts_within_limits(
    kind, row, odd, at, dtype, choice
):
    others = messy(300).to_dict("records") + odd
    smaller, larger = (
        pd.DataFrame(held).astype(dict.fromkeys(RANGES, dtype))
        for held in (others, [*others[:at], row, *others[at:]])
    )
    shares = moved(plan(kind), tally(plan(kind), smaller), tally(plan(kind), larger), choice)
    assert max(max(own) for own in shares.values()) <= 1
    assert sum(any(own) for own in shares.values()) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_the_limits_are_reached_by_the_furthest_row(kind):
    far = pd.DataFrame([{**dict.fromkeys(RANGES, 1e9), "size": "large", "site": "north"}])
    if kind in ("fill", "named"):  # A constant column can only move its indicator.
        far["items"] = np.nan
    none, one = tally(plan(kind), far[:0]), tally(plan(kind), far)
    for choice in ([1, 1, 1], [5, 1, 3]):
        assert moved(plan(kind), none, one, choice)["north"] == pytest.approx([1] * 7, abs=4e-3)


def test_rounding_does_not_pile_up_over_a_large_float32_table():
    """Taking out the first row moves every other row to another place in its tile."""
    declared = Plan(sc.Spec.from_ranges({"x0": (-1, 1), "x1": (-1, 1), "x2": (-1, 1)}, size=128))
    values = np.random.default_rng(0).normal(size=(300_000, 3)).astype(np.float32)
    whole, rest, first = (tally(declared, part) for part in (values, values[1:], values[:1]))
    assert np.array_equal(whole.groups[""] - rest.groups[""], first.groups[""])


@pytest.mark.parametrize("kind", KINDS)
def test_the_sums_are_the_same_in_any_order_and_split(kind):
    frame = messy(3000)
    frame.loc[::97, "weight"] *= 1000
    shuffled = frame.sample(frac=1, random_state=0)
    parts = tally(plan(kind), shuffled[:777]) + tally(plan(kind), shuffled[777:])
    assert parts.digest() == tally(plan(kind), frame).digest()
    assert parts.digest() != tally(plan(kind), frame[1:]).digest()


@pytest.mark.parametrize("kind", KINDS)
def test_no_sum_can_overflow_with_half_of_an_int64_left_for_noise(kind):
    assert plan(kind).grids.limits.max() <= GRID
    assert max(GRID**2, LARGEST_SQUARE) * MAX_ROWS <= 2**62

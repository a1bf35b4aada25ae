from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact

import sketchcore as sc
from tests.samples import blobs, messy


@pytest.fixture(scope="module")
def spec():
    return sc.Spec.from_data(blobs()[0], size=512)


def test_a_sketch_does_not_differ_from_itself(spec):
    sketch = sc.sketch(blobs()[0], spec)
    result = sc.compare(sketch, sketch)
    assert (result.drift, result.mmd, result.effect_size, result.wasserstein.w2.lower) == (0,) * 4
    assert (result.mmd_standard_error, result.explanation) == (None, None)
    assert str(result).startswith("No drift")
    assert sc.Comparison.model_validate_json(result.model_dump_json()) == result


def test_the_order_of_the_sides_does_not_matter(spec):
    first, second = sc.sketch(blobs(500)[0], spec), sc.sketch(blobs(900, seed=1)[0], spec)
    one, other = sc.compare(first, second), sc.compare(second, first)
    assert one.p_value == pytest.approx(other.p_value, abs=0.02)
    assert one.effect_size == pytest.approx(other.effect_size)


@pytest.mark.parametrize("share", [0.1, 1])
@pytest.mark.parametrize("rows", [2000, 50_000])
def test_the_effect_size_is_about_the_share_that_moved_whatever_the_count(share, rows):
    first, second = np.random.default_rng(0).normal(size=(2, rows, 3))
    spec = sc.Spec.from_data(first)
    second[: int(share * rows)] += 10
    result = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec))
    assert result.effect_size == pytest.approx(share, rel=0.25)


def test_skipped_rows_show_in_the_rates_and_leave_nothing_exact():
    first, second = messy(), messy(seed=1)
    second.loc[:400, "items"] = np.nan
    second.loc[second.index % 4 == 0, "site"] = "north"
    spec = sc.Spec.from_data(first, by="site", missing="skip", size=256)
    with pytest.warns(sc.SketchWarning, match="skipped"):
        sides = sc.sketch(first, spec), sc.sketch(second, spec)
    result = sc.compare(*sides, level=0.001)
    assert result.kind == sc.compare_many(sides[0]).kind == "estimate"
    assert "holds only for the others" in str(result)
    assert (result.drift, result.effect_size < result.effect_floor) == (True, True)
    assert "missing values and the mix of groups changed" in result.verdict
    items, weight = result.missing
    assert (items.name, items.shares, items.changed) == ("items", (0, 401 / 5000), True)
    assert (weight.shares, weight.changed) == ((0.01, 0.01), False)
    assert (result.groups[0].name, result.groups[0].changed) == ("north", True)
    apart = sc.compare(sides[1].select(["north"]), sides[1].select(["east"]))
    assert apart.missing == apart.groups == []


def test_indicators_in_reserve_change_no_figure_of_complete_numbers():
    tables = blobs(800)[0], blobs(900, seed=1)[0] * [1, 1, 1.05, 1]
    results = []
    for missing in ("keep", "error"):
        spec = sc.Spec.from_data(tables[0], size=256, missing=missing)
        results.append(sc.compare(*(sc.sketch(table, spec) for table in tables)))
    kept, plain = results
    assert kept.columns == plain.columns
    assert [each.coordinates for each in kept.shifts] == [each.coordinates for each in plain.shifts]
    assert kept.effect_size == pytest.approx(plain.effect_size, rel=0.02)
    values = [[bound.value or 0 for bound in result.bounds] for result in results]
    assert values[0] == pytest.approx(values[1], rel=0.02)


def test_a_rare_missing_value_gets_fishers_test(spec):
    first, second = blobs(300)[0], blobs(500, seed=1)[0]
    first.iloc[:7, 0] = second.iloc[:1, 0] = np.nan
    (change,) = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec)).missing
    one_sided = fisher_exact([[7, 293], [1, 499]], alternative="greater").pvalue
    assert change.p_value == pytest.approx(2 * one_sided)


def test_the_same_prices_as_float64_and_float32_show_no_drift():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"price": rng.choice([9.99, 19.99, 29.99], 3000)})
    narrow = table.astype("float32")
    for pilot in (table, narrow):
        spec = sc.Spec.from_data(pilot, size=64)
        result = sc.compare(sc.sketch(table, spec), sc.sketch(narrow, spec))
        assert (result.drift, result.columns[0].distance) == (False, 0)


def test_labels_that_swap_show_within_the_groups():
    table, labels = blobs(clusters=2)
    spec = sc.Spec.from_data(table.assign(label=labels), by="label", size=256)
    result = sc.compare(*(sc.sketch(table.assign(label=y), spec) for y in (labels, 1 - labels)))
    assert not result.drift
    assert min(group.effect_size for group in result.groups) > 0.9
    assert "Within group" in str(result)


@pytest.mark.parametrize("kernel", ["paired", "sliced", "gaussian"])
@pytest.mark.parametrize(
    ("first", "second", "drift"),
    [
        ([[1, 2]] * 50, [[1, 2]] * 70, False),
        ([[1, 2]] * 50, [[1, 2.5]] * 70, True),
        ([[1, 2], [3, 1]], [[0, 2], [2, 2]], False),
        ([[1, 2]] * 500, [[1, 2]] * 499 + [[1e120, 2]], False),
    ],
)
def test_constant_tiny_and_huge_tables_compare(first, second, drift, kernel):
    spec = sc.Spec.from_ranges({"x0": (0, 4), "x1": (0, 4)}, size=64, kernel=kernel)
    sides = [sc.sketch(np.array(side, float), spec) for side in (first, second)]
    with pytest.warns(sc.SketchWarning, match="only rough") if len(first) < 20 else nullcontext():
        result = sc.compare(*sides)
    assert result.drift == drift
    assert "null" not in result.model_dump_json(exclude_none=True, exclude={"columns"})


def test_what_cannot_be_compared_is_named(spec):
    table = blobs()[0]
    sketch, other = sc.sketch(table, spec), sc.Spec.from_data(table, size=512, seed=1)
    refusals = {
        "specs differ in the": {"second": sc.sketch(table, other)},
        "second side has no rows": {"second": sc.Sketch.empty(spec)},
        "first side has only one row": {"first": sc.sketch(table[:1], spec)},
        "Expected a Sketch": {"first": pd.DataFrame()},
        "between 0 and 1": {"level": 5},
        "level is '0.05'": {"level": "0.05"},
        "seed is None": {"seed": None},
        "seed is 1.5": {"seed": 1.5},
        "must be a Model": {"model": len},
        "no local moments": {"at": table[:1]},
    }
    for message, arguments in refusals.items():
        with pytest.raises(sc.SketchError, match=message):
            sc.compare(**{"first": sketch, "second": sketch, **arguments})

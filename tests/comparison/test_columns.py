import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency, ks_2samp

import sketchcore as sc
from sketchcore.comparison import of_groups
from tests.samples import messy


@pytest.fixture(scope="module")
def tables():
    first, second = messy(3000), messy(3000, seed=1)
    second["price"] *= 2
    second.loc[:299, "size"] = "large"
    return first, second


def compared(tables, columns=None, **options):
    names = ["weight", "price", "items", "size"]
    spec = sc.Spec.from_data(tables[0], names, log=["price"], size=64, **options)
    return sc.compare(*(sc.sketch(table, spec) for table in tables), columns=columns)


def test_each_columns_figures_are_in_the_tables_units(tables):
    result = compared(tables)
    price, size, *others = result.columns
    prices = [table.price for table in tables]
    assert [(each.name, each.changed) for each in (price, size)] == [
        ("price", True),
        ("size", True),
    ]
    assert not any(each.changed for each in others)
    assert price.mean == pytest.approx([each.mean() for each in prices])
    assert price.median == pytest.approx([each.median() for each in prices], rel=0.01)
    assert price.distance == pytest.approx(ks_2samp(*prices).statistic, abs=0.01)
    assert price.message.startswith("`price`: the ")
    assert (size.level, size.shares) == (
        "large",
        tuple((t["size"] == "large").mean() for t in tables),
    )
    counts = pd.concat([table["size"].value_counts() for table in tables], axis=1)
    assert size.p_value == pytest.approx(4 * chi2_contingency(counts).pvalue, rel=1e-6, abs=0)
    assert result.to_pandas().loc["weight", "missing_first"] == 0.01
    assert result.shifts[0].values == price.mean


def test_without_cross_tabs_a_log_column_has_a_typical_value(tables):
    result = compared(tables, crosstabs=False)
    shift = result.shifts[0]
    assert (shift.statistic, shift.coordinates) == ("typical", ["price"])
    assert shift.values == pytest.approx([np.exp(np.log(t.price).mean()) for t in tables], rel=0.1)
    assert {each.name for each in result.columns if each.changed} == {"price", "size"}


def test_columns_narrow_the_verdict(tables):
    assert not compared(tables, ["weight", "items"]).drift
    result = compared(tables, "size")
    assert result.verdict.startswith("Drift: the values of size changed")
    assert [each.name for each in result.columns] == ["size"]
    assert all(shift.coordinates[0].startswith("size=") for shift in result.shifts)
    with pytest.raises(sc.TaskError, match='no column "cost"'):
        compared(tables, ["cost"])


@pytest.mark.parametrize("name", ["items", "size"])
@pytest.mark.parametrize("options", [{}, {"crosstabs": False}, {"by": "site"}])
def test_a_column_that_goes_missing_differs(name, options):
    first, second = messy(1500), messy(1500, seed=1)
    second[name] = second[name].where(second.index < 0)
    spec = sc.Spec.from_data(first, size=64, **options)
    sides = sc.sketch(first, spec), sc.sketch(second, spec)
    if spec.by:
        sides = of_groups(sides[0], ["north"]), of_groups(sides[1], ["east"])
    for result in (sc.compare(*sides), sc.compare(*sides, columns=name)):
        column = result.columns[0]
        assert (result.drift, column.name, column.changed) == (True, name, True)
        assert (column.missing, column.p_value < 1e-9) == ((0, 1), True)
        assert f"`{name}`: the share of missing values went from 0% to 100%." in str(result)
        assert not result.shifts


def test_gaps_move_no_mean_deviation_or_correlation():
    first, second = messy(3000), messy(3000, seed=1)
    first, second = (t.dropna().assign(twin=t.weight * 2) for t in (first, second))
    spec = sc.Spec.from_data(first, ["weight", "twin"], size=64)
    second.loc[:1799, "weight"] = np.nan
    result = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec))
    assert (result.drift, result.shifts) == (True, [])
    moved = sc.compare(sc.sketch(first, spec), sc.sketch(second.assign(twin=-second.twin), spec))
    (shift,) = (each for each in moved.shifts if each.statistic == "correlation")
    assert shift.values == pytest.approx((1, -1))


def test_a_groups_share_going_from_5_to_60_percent_is_drift():
    rng = np.random.default_rng(0)
    tables = [
        pd.DataFrame({"x": rng.normal(size=2000), "kind": np.where(np.arange(2000) < n, "a", "b")})
        for n in (100, 1200)
    ]
    spec = sc.Spec.from_data(tables[0], by="kind", size=64)
    result = sc.compare(*(sc.sketch(table, spec) for table in tables))
    assert (result.drift, result.verdict) == (True, "Drift: the mix of groups changed, p < 1e-9.")
    assert "The share of group a went from 5.00% to 60.00%." in str(result)


def test_a_small_constant_that_doubles_has_the_effect_size_of_a_large_one():
    effects = []
    for fee in (0.001, 0.25, 3):
        table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=500), "fee": fee})
        spec = sc.Spec.from_data(table, size=128)
        result = sc.compare(sc.sketch(table, spec), sc.sketch(table.assign(fee=2 * fee), spec))
        assert result.columns[0].message == f"`fee`: the median went from {fee} to {2 * fee}"
        assert result.drift
        effects.append(result.effect_size)
    assert effects[0] == pytest.approx(effects[1])
    assert effects[0] > 0.5


def test_figures_on_too_few_rows_are_left_out():
    table = pd.DataFrame({"x": np.arange(200.0) ** 0.5, "rare": np.nan, "kind": "usual"})
    table.loc[:4, ["rare", "kind"]] = 7.0, "odd"
    spec = sc.Spec.from_data(table, size=64)
    sides = sc.sketch(table, spec), sc.sketch(table.assign(rare=table.rare + 9, kind="odd"), spec)
    result = sc.compare(*sides, min_rows=10)
    figures = {each.name: each for each in result.columns}
    assert (figures["rare"].mean, figures["kind"].shares) == ((None, None), (None, 1))
    assert ["rare"] not in [shift.coordinates for shift in result.shifts]

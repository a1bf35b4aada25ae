import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from tests.questions.tables import CATEGORIES, NUMBERS, shop, sketch_of

FRAME = shop(1500)
QUARTILES = ["25%", "50%", "75%"]
SHARES = ["min", *QUARTILES, "max"]


def assert_limits_hold(table, truth):
    for name in SHARES:
        slack = 1e-9 * (1 + truth[name].abs())
        assert not (table[f"{name}_low"] > truth[name] + slack).any()
        assert not (table[f"{name}_high"] < truth[name] - slack).any()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": "skip", "log": ["price"]},
        {"missing": "fill"},
        {"missing": "skip", "by": "colour"},
    ],
    ids=str,
)
def test_every_value_present_is_described_as_pandas_does(options):
    halves = [sketch_of(half, FRAME, **options) for half in (FRAME[:700], FRAME[700:])]
    sketch = sc.Sketch.from_bytes(sc.merge(halves).to_bytes())
    with warnings.catch_warnings(action="error"):
        table = sc.describe(sketch).to_pandas()
    numbers, truth = table.loc[NUMBERS], FRAME[NUMBERS].describe().T
    exact = ["count", "mean", "std", "min", "max"]
    np.testing.assert_allclose(numbers[exact], truth[exact], rtol=1e-10)
    assert table.missing.to_dict() == FRAME.isna().sum().to_dict()
    assert numbers.filter(regex="_low|_high").notna().all(axis=None)
    assert_limits_hold(numbers, truth)
    assert (numbers[QUARTILES] - truth[QUARTILES]).abs().div(truth["std"], axis=0).max(
        axis=None
    ) < 0.02
    levels = FRAME[CATEGORIES].describe().T.rename(columns={"unique": "distinct"})
    assert table.loc[CATEGORIES, list(levels)].to_numpy().tolist() == levels.to_numpy().tolist()
    assert table.distinct["hour"] == FRAME.hour.nunique()
    assert np.isnan(table.distinct["size"])


def test_a_group_with_a_dead_column_is_still_described():
    frame = FRAME.assign(price=FRAME.price.mask(FRAME.site == "east"))
    sketch = sketch_of(frame, missing="skip", by="site")
    description = sc.describe(sketch)
    assert "east" not in sketch.groups
    assert description.columns[-1].top == frame.site.value_counts().to_dict()
    assert description.to_pandas()["mean"]["size"] == pytest.approx(frame["size"].mean())


def test_correlations_are_exact_unless_they_say_why_not():
    description = sc.describe(sketch_of(FRAME, log=["rain"]))
    truth, inexact = FRAME[NUMBERS].corr(), description.inexact_correlations
    assert set(inexact) == {"rain"}
    assert "log scale" in inexact["rain"]
    exact = [name for name in NUMBERS if name not in inexact]
    np.testing.assert_allclose(description.corr().loc[exact, exact], truth.loc[exact, exact])


def test_constant_empty_and_single_values_have_no_made_up_figures():
    pilot = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=list("abcd"))
    frame = pilot.assign(a=0.1, b=np.nan, c=pilot.c.where(pilot.index == 0))
    description = sc.describe(sc.sketch(frame, sc.Spec.from_data(pilot, size=8, missing="keep")))
    truth = frame[list("abc")].describe().T
    np.testing.assert_allclose(description.to_pandas()[list(truth)][:3], truth, atol=1e-15)
    assert description.corr().d.isna().tolist() == [True, True, True, False]


def test_without_extremes_it_says_what_is_left_out():
    with pytest.warns(sc.SketchWarning) as caught:
        table = sc.describe(sketch_of(FRAME, extremes=False, missing="skip")).to_pandas()
    assert f"leave out {FRAME.isna().any(axis=1).sum()} rows" in str(caught[-1].message)
    truth = FRAME.dropna()[NUMBERS].describe().T
    np.testing.assert_allclose(table.loc[NUMBERS, "std"], truth["std"])
    assert_limits_hold(table.loc[NUMBERS], truth)
    assert np.isnan(table["max"]["size"])
    assert table["max"]["hour"] == 7


def test_without_cross_tabs_only_what_the_moments_hold_is_given():
    sketch = sketch_of(FRAME, crosstabs=False, missing="fill", log=["rain"])
    table = sc.describe(sketch).to_pandas()
    truth, exact = FRAME[NUMBERS].describe().T, ["count", "mean", "std", "min", "max"]
    truth.loc["rain", ["mean", "std"]] = np.nan
    np.testing.assert_allclose(table.loc[NUMBERS, exact], truth[exact])
    assert table[QUARTILES].isna().all(axis=None)
    assert table.freq["colour"] == FRAME.colour.value_counts().max()


@pytest.mark.filterwarnings("ignore:.*were skipped:sketchcore.SketchWarning")
@pytest.mark.parametrize("name", ["plain", "mixed", "private"])
def test_files_of_format_1_are_described_and_queried(name):
    sketch = sc.load(Path(__file__).parents[1] / "golden" / "v1" / f"{name}.sketch")
    table = sc.describe(sketch).to_pandas()
    assert ((table["count"] + table.missing) == sketch.count).all()
    ((value, low, high),) = sc.query(sketch, "SELECT count(*) FROM t").rows
    assert (value, low < high) == (sketch.count, name != "mixed")


def test_a_private_release_claims_no_limits_and_no_range():
    frame = shop(20_000)[["hour", "start", "site"]].dropna()
    ranges, levels = {"hour": (0, 7), "start": (-50, 50)}, {"site": ["north", "south", "east"]}
    release = sc.release(frame, sc.Spec.from_ranges(ranges, levels=levels, size=8), epsilon=3)
    description = sc.describe(release)
    table, figures = description.to_pandas(), ["mean", "std", *QUARTILES]
    assert description.kind == "noisy"
    assert table.filter(regex="_low|_high|min|max|distinct").isna().all(axis=None)
    np.testing.assert_allclose(
        table.loc["start", figures].tolist(), frame.start.describe()[figures], atol=2
    )
    assert table.freq["site"] == pytest.approx((frame.site == "north").sum(), rel=0.03)


def test_figures_and_levels_of_too_few_rows_are_left_out():
    frame = FRAME.assign(rain=FRAME.rain.where(FRAME.index < 100))
    with pytest.warns(sc.SketchWarning, match="fewer than 200 rows"):
        description = sc.describe(sketch_of(frame, FRAME), min_rows=200)
    assert description.to_pandas().loc["rain", "mean":].isna().all()
    assert description.corr().rain.isna().all()
    assert list(description.columns[-2].top) == ["north", "south"]

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import chi2

import sketchcore as sc
from sketchcore.comparison.discrepancy import unbiased_squared_mmd
from sketchcore.comparison.significance import ChiSquares, NullLaw
from tests.samples import blobs

TABLES = {
    "clusters": lambda rng: blobs(1200)[0].to_numpy(),
    "far rows": lambda rng: rng.standard_cauchy((1200, 3)),
    "mostly zeros": lambda rng: (rng.random((1200, 3)) < 0.1) * rng.lognormal(size=(1200, 3)),
    "few distinct rows": lambda rng: rng.normal(size=(40, 6))[rng.integers(40, size=1200)],
}


@pytest.mark.parametrize("degrees", [1, 5, 400])
def test_the_saddlepoint_gives_a_chi_squared_tail(degrees):
    law = ChiSquares(np.array([3e-9]), np.array([degrees]), 1e-30)
    for tail in (0.6, 0.05, 1e-8):
        value = 3e-9 * (chi2.isf(tail, degrees) - degrees)
        assert law.tail(value) == pytest.approx(tail, rel=0.12)
        assert law.tail(law.quantile(tail)) == pytest.approx(tail)


@pytest.mark.parametrize("name", TABLES)
def test_random_splits_are_flagged_at_about_the_level(name):
    rng = np.random.default_rng(0)
    table = TABLES[name](rng)
    spec = sc.Spec.from_data(table, size=512)
    null, p_values = NullLaw.of(spec, sc.sketch(table, spec).pooled), []
    for _ in range(200):
        sides = np.split(rng.permutation(table), [200])
        p_values.append(null.p_value(*(sc.sketch(side, spec).pooled for side in sides)))
    assert 3 <= np.sum(np.array(p_values) < 0.05) <= 19
    assert 0.4 < np.mean(p_values) < 0.62


def test_a_small_shift_where_no_frequency_looks_is_found():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2, 4000, 60))
    first[:, :50], second[:, :50] = first[:, :50] + first[:, 1:51], second[:, :50] + second[:, 1:51]
    spec = sc.Spec.from_data(first, size=256)
    second[:, 59] += 0.15
    result = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec))
    assert result.drift
    assert (result.shifts[0].statistic, result.shifts[0].coordinates) == ("mean", ["x59"])


def test_a_new_relation_where_no_frequency_looks_is_found():
    first, second = np.random.default_rng(0).normal(size=(2, 20_000, 40))
    for side in (first, second):
        side[:, :30] += side[:, 1:31] + side[:, :1]
    spec = sc.Spec.from_data(first, size=8)
    second[:, 39] = 0.8 * second[:, 39] + 0.6 * second[:, 38]
    result = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec))
    assert result.p_value < 1e-6
    assert result.shifts[0].coordinates == ["x38", "x39"]


@pytest.mark.parametrize("mean_weight", [0, 0.5])
def test_mmd_and_its_error_match_the_kernels_own(mean_weight):
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(60, 2)), rng.normal(0.7, 1.5, (40, 2))
    options = {"kernel": "gaussian", "bandwidth": 0.8, "mean_weight": mean_weight}
    spec = sc.Spec.from_ranges({"x0": (-3, 3), "x1": (-3, 3)}, size=8192, **options)
    ours, across, theirs = (
        np.exp(-(cdist(a, b) ** 2) / (2 * 0.8**2)) + mean_weight * a @ b.T
        for a, b in ((first, first), (first, second), (second, second))
    )
    result = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec))
    error = result.mmd_standard_error
    assert 0 < error < 0.01 * result.mmd
    exact = np.sqrt(ours.mean() + theirs.mean() - 2 * across.mean())
    assert result.mmd == pytest.approx(exact, abs=3 * error)
    apart = sum(each[~np.eye(len(each), dtype=bool)].mean() for each in (ours, theirs))
    assert result.mmd_squared_unbiased == pytest.approx(apart - 2 * across.mean(), abs=6 * error)


def test_private_sketches_are_flagged_at_about_the_level_and_prove_nothing():
    rng = np.random.default_rng(0)
    spec = sc.Spec.from_ranges({"x0": (-6, 6), "x1": (-6, 6)}, size=32)
    sketches = [sc.release(rng.normal(size=(500, 2)), spec, epsilon=1) for _ in range(400)]
    pairs = [(a.pooled, b.pooled) for a, b in zip(sketches[::2], sketches[1::2], strict=True)]
    null = NullLaw.of(spec, sum(sketches[:2]).pooled)
    # The noise has no seed, so the range is wide enough to fail once in 10,000 runs.
    assert 4 <= sum(null.p_value(*sides) < 0.1 for sides in pairs) <= 40
    assert abs(np.mean([unbiased_squared_mmd(*sides) for sides in pairs])) < 1e-3

    moved = pd.DataFrame(rng.normal(1.5, 1, (5000, 2)), columns=spec.columns)
    moved.iloc[:2000, 0] = np.nan
    result = sc.compare(sum(sketches[:10]), sc.release(moved, spec, epsilon=1))
    assert (result.drift, result.kind, result.missing[0].changed) == (True, "noisy", True)
    assert all(bound.value is None and "noise" in bound.reason for bound in result.bounds)
    assert "proved at" not in str(result)

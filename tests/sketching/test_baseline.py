"""A target's sums are of its residual from a fit on the pilot."""

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc


def trips(count, seed, later=0):
    """Rows whose target is mostly the small difference of two columns."""
    rng = np.random.default_rng(seed)
    length = rng.uniform(50, 400, count) + later
    took = length + rng.normal(0, 15, count)
    rows = pd.DataFrame({"length": length, "took": took, "noise": rng.normal(size=count)})
    line = rng.choice(["a", "b", "c"][: 2 + bool(later)], count)
    return rows.assign(line=line, late=took - length + 10 * (line == "b") + rng.normal(0, 3, count))


@pytest.fixture(scope="module")
def spec():
    return sc.Spec.from_data(trips(5000, 0), target="late", size=64)


def test_the_baseline_has_the_columns_that_predict_the_target_together(spec):
    assert {spec.columns[at] for at, _ in spec.crosstabs.baseline} == {"length", "took", "line"}


def test_a_target_that_nothing_predicts_has_no_baseline():
    assert not sc.Spec.from_data(trips(5000, 0), target="noise", size=64).crosstabs.baseline


def test_residual_sums_are_carried_to_an_extension_unchanged(spec):
    old, new = trips(3000, 1), trips(3000, 2, later=500)
    wider = spec.extend(new)
    assert wider.crosstabs.baseline != spec.crosstabs.baseline
    merged = sc.sketch(old, spec) + sc.sketch(new, wider)
    whole = sc.sketch(pd.concat([old, new]), wider)
    totals = [
        wider.binning.histogram(each.pooled.target_sums[0], 0).sum() for each in (merged, whole)
    ]
    assert totals[0] == totals[1] != 0

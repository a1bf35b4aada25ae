import numpy as np
import pandas as pd
import pytest

import sketchcore as sc

pytestmark = pytest.mark.filterwarnings("ignore:The sketch (leaves|is too small)")

TASKS = [
    ("kmeans", {"k": 3}),
    ("kmedians", {"k": 2}),
    ("gmm", {"k": 2}),
    ("linear", {"target": "x2", "loss": "absolute"}),
    ("quantiles", {}),
]


def skewed_clusters(seed):
    rng = np.random.default_rng(seed)
    points = rng.gamma(3, size=(2000, 3)) + 4 * rng.normal(size=(4, 3))[rng.integers(4, size=2000)]
    return pd.DataFrame(points).add_prefix("x")


def test_intervals_cover_the_risk_on_rows_and_are_narrow():
    covered, widths = [], []
    for seed in range(4):
        rows = skewed_clusters(seed)
        sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=128, seed=seed, extremes=False))
        for task, options in TASKS:
            model = sc.decode(sketch, task, **options)
            truth = sc.risk(rows, model).estimate
            covered.append(model.risk.low <= truth <= model.risk.high)
            widths.append((model.risk.high - model.risk.low) / truth)
    # Of 20 independent 90% intervals, fewer than 16 cover in 4% of trials.
    assert sum(covered) >= 16
    assert np.median(widths) < 0.2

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


def boxes():
    """Rows on a thin curved sheet, which no pair of columns shows, and which every decode blurs."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.lognormal(0, 0.4, (6000, 3)), columns=[*"xyz"])
    rows = rows.assign(mass=rows.x * rows.y * rows.z, area=rows.x * rows.y, slope=rows.z / rows.x)
    return rows.assign(**{name: rng.gamma(2, size=6000) for name in "abcd"})


@pytest.mark.parametrize(
    ("design", "tasks"),
    [
        ({"size": 1024}, [("gmm", {"k": 8}), ("boosted", {"target": "mass > 1", "trees": 40})]),
        ({"size": 256, "crosstabs": False}, [("linear", {"target": "x", "loss": "absolute"})]),
    ],
)
def test_an_interval_allows_for_rows_that_are_sharper_than_any_decode(design, tasks):
    rows = boxes()
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, **design))
    for task, options in tasks:
        model = sc.decode(sketch, task, **options)
        assert model.risk.low < sc.risk(rows, model).estimate < 0.95 * model.risk.estimate


def test_a_blur_does_not_cross_the_gap_between_clusters():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(3000, 2)) + 50 * rng.integers(3, size=(3000, 1)))
    rows = rows.add_prefix("x")
    model = sc.decode(sc.sketch(rows, sc.Spec.from_data(rows, size=1024)), "gmm", k=3)
    assert model.risk.low <= sc.risk(rows, model).estimate <= model.risk.high
    # A point that crossed would lose a thousand nats.
    assert model.risk.high - model.risk.low < 1.5


def test_a_releases_interval_allows_for_a_tail_that_it_clipped():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=20_000), "pay": rng.lognormal(0, 0.9, 20_000)})
    release = sc.release(rows, sc.Spec.from_summaries([sc.summarize(rows)]), epsilon=8)
    risk = sc.decode(release, "kmeans", k=2, columns=["pay"]).risk
    assert risk.high - risk.estimate > 1.2 * (risk.estimate - risk.low)

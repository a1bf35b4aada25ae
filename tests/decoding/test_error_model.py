"""Each constant is needed: the intervals hold with it, and miss too often when it is cut."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from benchmarks.intervals import holds, query_figures, recorded_terms, sketched
from benchmarks.patients import patients
from sketchcore.decoding.error_model import QUERIES, ROUGH_RISKS
from sketchcore.questions import Strata, Stratum

# The sketches are small, to be quick.
pytestmark = pytest.mark.filterwarnings(
    "ignore:The sketch (leaves|is too small):sketchcore.SketchWarning"
)


def coverage(figures, model, **factors):
    constants = {name: each * factors.get(name, 1) for name, each in model.constants.items()}
    return holds(figures, constants).mean()


def assert_needed(figures, model, **factors):
    figures = pd.DataFrame(figures)
    assert coverage(figures, model, **factors) < 0.8 <= coverage(figures, model)


def test_queries_on_a_large_table_need_the_bias():
    rows = patients(250_000, 0).drop(columns=["diagnosis", "site", "cost"])
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=128))
    assert_needed(query_figures(rows, sketch, 0, 12), QUERIES, bias=0)


def test_a_threshold_among_the_lumps_of_one_bin_needs_the_ties():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.choice(rng.normal(size=300), 100_000)})
    sketch, figures = sc.sketch(rows, sc.Spec.from_data(rows, size=32)), []
    for low in rng.normal(size=100):
        with recorded_terms() as calls:
            count = sc.query(sketch, f"SELECT count(*) FROM t WHERE x > {low}").rows[0][0]
        figures += [call | {"error": count - (rows.x > low).sum()} for call in calls[-1:]]
    assert_needed(figures, QUERIES, ties=0)


def risk_figures(tables, tasks):
    for seed, rows in enumerate(tables):
        spec = sc.Spec.from_data(rows, seed=seed, size=128, crosstabs=False, extremes=False)
        sketch = sc.sketch(rows, spec)
        for task, given in tasks:
            with recorded_terms() as calls:
                model = sc.decode(sketch, task, **given)
            yield calls[-1] | {"error": model.risk.estimate - sc.risk(rows, model).estimate}


def test_more_tight_clusters_than_a_sketch_resolves_need_the_gap():
    def clusters(seed):
        rng = np.random.default_rng(seed)
        centres = rng.normal(size=(60, 4))[rng.integers(60, size=3000)]
        return pd.DataFrame(centres + 0.05 * rng.normal(size=centres.shape)).add_prefix("x")

    tasks = [("kmeans", {"k": k}) for k in (4, 8, 12, 16)] + [("kmedians", {"k": 10})]
    assert_needed(risk_figures(map(clusters, range(6)), tasks), ROUGH_RISKS, gap=0)


def test_a_close_relation_that_both_coresets_blur_needs_the_bias_or_the_blur():
    def curve(seed):
        rng = np.random.default_rng(seed)
        volume = rng.lognormal(0, 0.6, 3000)
        width, height = volume**0.33 + 0.01 * rng.standard_t(3, (2, 3000))
        return pd.DataFrame({"v": volume, "w": width, "h": height, "o": rng.normal(size=3000)})

    tasks = [("linear", {"target": name, "loss": "absolute"}) for name in "vwh"]
    assert_needed(risk_figures(map(curve, range(8)), tasks), ROUGH_RISKS, bias=0.25, blur=0)


def test_a_glm_of_releases_has_errors_of_the_size_that_their_noise_gives():
    rng = np.random.default_rng(0)
    belted, rare = rng.random(20_000) < 0.7, rng.random(20_000) < 0.004
    died = rng.random(20_000) < np.where(belted, 0.03, 0.09)
    rows = pd.DataFrame({"belted": belted, "died": died, "rare": rare}).map(
        ["no", "yes"].__getitem__
    )
    rows["cost"] = rng.pareto(2, len(rows))
    model = sc.decode(sketched(rows, 8, 0), "glm", target="died", columns=["belted"])
    cells = pd.crosstab(rows.belted, rows.died).to_numpy()
    log_odds, sampling = np.log(cells).ravel() @ [1, -1, -1, 1], np.sqrt((1 / cells).sum())
    assert sampling / 2 < model.standard_errors[0] < 6 * sampling
    assert abs(model.coef[0] - log_odds) < 4 * model.standard_errors[0]


def test_periods_that_have_few_of_the_pools_points_need_what_raking_left():
    rng = np.random.default_rng(0)
    week = np.arange(24_000) // 1000
    rows = pd.DataFrame({"period": week, "size": rng.gamma(3, size=len(week))})
    rows["shop"] = np.where(rng.random(len(week)) < 0.8, week, week + 1)
    rows["late"] = (rng.random(len(week)) < np.where(rows.shop == week, 0.3, 0.7)).astype(int)
    spec = sc.Spec.from_data(rows, size=64)
    parts = [sc.sketch(each, spec) for _, each in rows.groupby("period")]
    total, held = sc.merge(parts), []
    periods = [Stratum("a", at, at + 1, lambda s=each: s) for at, each in enumerate(parts)]
    sql = "SELECT period, avg(shop) f FROM t WHERE late = 1 AND size > 1.234 GROUP BY 1 ORDER BY 1"
    truth = rows.query("late == 1 and size > 1.234").groupby("period").shop.mean().to_numpy()
    for constant in (0, QUERIES.constants["unraked"]):
        with patch.dict(QUERIES.constants, unraked=constant):
            answer = sc.query(total, sql, strata=Strata(periods[:1], periods)).to_pandas()
        held.append(np.mean((answer.f_low <= truth) & (truth <= answer.f_high)))
    assert held[0] < 0.8 <= held[1]

"""Which columns and rows a model uses under the default spec, and which rows it scores."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import StandardScaler

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore.display import picture

pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves")

NUMBERS = ["a", "b", "c"]
DISTANCES = {
    "kmeans": "centers",
    "kmedians": "centers",
    "gmm": "means",
    "pca": "components",
    "nmf": "components",
    "dictionary": "components",
}
PREDICTORS = {
    "linear": {"target": "c"},
    "glm": {"target": "c", "missing": "indicator"},
    "boosted": {"target": "c", "trees": 5},
    "mlp": {"target": "c", "hidden": [4], "epochs": 2},
    "classifier": {"target": "c > 24"},
}


def table(rows=3000):
    """Return two clusters in three numbers, a category that bears on one, and an idle flag."""
    rng = np.random.default_rng(0)
    a, b = 10 + rng.normal(size=(2, rows)) + 5 * (rng.random(rows) < 0.4)
    kind = rng.choice(["p", "q", "r"], rows)
    c = a + b + 3 * (kind == "r") + rng.normal(size=rows)
    return pd.DataFrame({"a": a, "kind": kind, "b": b, "c": c, "flag": rng.random(rows) < 0.5})


def sketched(rows, pilot=None, **options):
    return sc.sketch(rows, sc.Spec.from_data(rows if pilot is None else pilot, size=64, **options))


@pytest.fixture(scope="module")
def clean():
    return table(), sketched(table())


@pytest.fixture(scope="module")
def gappy():
    """The pilot is complete. Later, 120 rows lack a number and 300 others a category."""
    rows = table()
    rows.loc[:119, "b"], rows.loc[200:499, "kind"] = np.nan, None
    return rows, sketched(rows, table())


@pytest.mark.parametrize("task", DISTANCES)
def test_distances_are_in_the_numbers_and_on_the_rows_that_have_them(gappy, task):
    rows, sketch = gappy
    model = sc.decode(sketch, task, k=2)
    assert model.columns == model.coordinates == NUMBERS
    assert (getattr(model, DISTANCES[task]).shape, model.scale.shape) == ((2, 3), (3,))
    with pytest.warns(sc.SketchWarning, match="120 rows"):
        exact = sc.risk(rows, model)
    assert (exact.count, exact.skipped) == (2880, 120)
    assert (model.risk.kind, model.risk.skipped) == ("estimate", pytest.approx(120, abs=3))
    assert model.risk.estimate == pytest.approx(exact.estimate, rel=0.06)
    predicted = model.predict(rows).reshape(len(rows), -1)[:, 0]
    is_unscored = np.isnan(predicted) if predicted.dtype.kind == "f" else predicted < 0
    assert is_unscored.tolist() == rows.b.isna().tolist()
    assert picture(sketch, model).marks


def test_a_fit_with_gaps_is_the_fit_on_the_complete_rows(gappy):
    rows, sketch = gappy
    scaler = StandardScaler().fit(complete := rows[NUMBERS].dropna())
    axes = PCA(1).fit(scaled := scaler.transform(complete)).components_
    assert sc.decode(sketch, "pca", k=1).components == pytest.approx(axes, abs=0.002)
    centres = scaler.inverse_transform(KMeans(2, random_state=0).fit(scaled).cluster_centers_)
    ours = sc.coreset(sketch).fit(KMeans(2, random_state=0))[-1].cluster_centers_
    for found in (sc.decode(sketch, "kmeans", k=2).centers, ours):
        assert np.sort(found, axis=0) == pytest.approx(np.sort(centres, axis=0), abs=0.15)
    known = rows.dropna(subset="b")
    line = sc.decode(sketch, "linear", target="b", columns=["a", "c"])
    peer = LinearRegression().fit(known[["a", "c"]], known.b)
    assert line.coef == pytest.approx(peer.coef_, abs=0.015)


def test_a_column_that_few_rows_have_is_named():
    rows = table(200).assign(rare=lambda each: each.a.where(each.index < 20), none=np.nan)
    sketch = sketched(rows, rows.assign(none=rows.a))
    with pytest.raises(sc.TaskError, match='most lack "none"'):
        sc.decode(sketch, "pca")
    with pytest.warns(sc.SketchWarning, match='90% do not.*leave "rare" out'):
        sc.decode(sketch, "pca", columns=["a", "rare"])


def test_a_category_is_measured_only_if_it_is_named(clean):
    rows, sketch = clean
    levels = ["kind=p", "kind=q", "kind=r", "kind=(other)"]
    assert sc.decode(sketch, "pca", columns=["a", "kind"]).coordinates == ["a", *levels]
    named = sketched(rows, categories=["kind"])
    assert sc.decode(named, "pca").coordinates == ["a", *levels, "b", "c"]
    assert sc.decode(sketched(rows, target="kind"), "pca").columns == NUMBERS
    with pytest.raises(sc.TaskError, match="name them with columns="):
        sc.decode(sketched(rows[["kind"]]), "pca")


def test_complete_numbers_decode_as_under_a_spec_with_no_indicators():
    rows = table()[NUMBERS]
    keeping, skipping = (sketched(rows, missing=policy) for policy in ("keep", "skip"))
    for task, options in {"kmeans": {"k": 2}, "pca": {}, "quantiles": {}, **PREDICTORS}.items():
        ours, plain = (sc.decode(each, task, **options) for each in (keeping, skipping))
        assert (ours.coordinates, ours.risk.kind) == (plain.coordinates, plain.risk.kind)
        assert ours.risk.estimate == pytest.approx(plain.risk.estimate, rel=0.1)
        assert ours.scale.shape == plain.scale.shape
    # The quick coreset, which ignores the cross-tabs, serves both.
    assert sc.decode(keeping, "kmeans", k=2).verdict != sc.coreset(keeping).verdict
    coreset = sc.coreset(keeping)
    assert (coreset.coordinates, coreset.points.shape[1]) == (NUMBERS, 3)
    assert coreset.fit(Ridge(), "c")[-1].coef_.shape == (2,)


@pytest.mark.parametrize("task", PREDICTORS)
def test_a_level_or_a_gap_is_scored_only_if_the_fit_had_one(clean, gappy, task, tmp_path):
    rows = table(4).assign(kind=["p", "new", None, "p"], b=[10, 10, 10, np.nan])
    for (_, sketch), expected in ((clean, [0, 1, 1, 1]), (gappy, [0, 1, 0, 0])):
        model = sc.decode(sketch, task, **PREDICTORS[task])
        model = sc.Model.from_dict(json.loads(model.to_json()))
        assert pd.isna(model.predict(rows)).tolist() == expected
        with pytest.warns(sc.SketchWarning, match="not scored"):
            assert sc.risk(rows, model).skipped == sum(expected)
        with pytest.warns(sc.SketchWarning, match="new level"):
            assert workers.predict(rows, model, tmp_path / "out.csv").unscored == sum(expected)


def test_other_levels_are_scored_if_the_fit_had_some():
    rows = table()
    with pytest.warns(sc.SketchWarning, match="not levels in the spec"):
        sketch = sketched(rows, rows[rows.kind != "r"])
    model = sc.decode(sketch, "linear", target="c")
    known, other = (model.predict(rows[:1].assign(kind=kind))[0] for kind in ("p", "new"))
    assert other - known == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("task", ["linear", "glm"])
@pytest.mark.parametrize("missing", ["keep", "fill"])
def test_a_level_whose_rows_all_lack_the_target_is_unseen(task, missing):
    rows = table(600).assign(c=lambda each: each.c.mask(each.kind == "r"))
    model = sc.decode(sketched(rows, missing=missing), task, target="c")
    assert np.isnan(model.predict(rows)).tolist() == (rows.kind == "r").tolist()


def test_a_pipeline_scores_the_rows_that_it_has_a_rule_for(gappy):
    rows, sketch = gappy
    pipeline = pickle.loads(pickle.dumps(sc.coreset(sketch).fit(Ridge(), "c")))
    assert sc.risk(rows, pipeline, target="c").count == len(rows)
    with pytest.warns(sc.SketchWarning, match="not scored"):
        risk = sc.risk(rows.replace({"kind": {"p": "new"}}), pipeline, target="c")
    assert risk.skipped == (rows.kind == "p").sum()


def test_a_function_loses_no_row_to_a_gap_in_text_that_it_was_not_given_by_name():
    rows = table(600).assign(kind=lambda each: each.kind.mask(each.a > 12))
    for data in (rows, sketched(rows)):
        risk = sc.risk(data, lambda frame: frame.a)
        assert (risk.count, risk.estimate) == (600, pytest.approx(rows.a.mean(), rel=0.01))


def test_an_estimator_reads_a_sketchs_booleans_as_numbers(clean):
    rows, sketch = clean
    line = LinearRegression().fit(rows[["a", "flag"]], rows.c + 4 * rows.flag)
    truth = np.mean((line.predict(rows[["a", "flag"]]) - rows.c) ** 2)
    assert sc.risk(rows, line, target="c").estimate == pytest.approx(truth)
    assert sc.risk(sketch, line, target="c").estimate == pytest.approx(truth, rel=0.04)


def test_rows_with_no_group_are_no_class():
    rows = table(600).assign(kind=lambda each: each.kind.mask(each.index < 60))
    sketch = sketched(rows, by="kind")
    model = sc.decode(sketch, "classifier")
    assert (model.classes, model.risk.skipped) == (["p", "q", "r"], 60)
    assert sc.coreset(sketch).sample(600).kind.isna().sum() == pytest.approx(60, abs=1)


def test_nothing_is_exact_if_the_spec_skipped_rows(gappy):
    rows = gappy[0]
    with pytest.warns(sc.SketchWarning, match="skipped"):
        sketch = sketched(rows, missing="skip")
    for task, options in {
        "pca": {"k": 1},
        "linear": {"target": "c"},
        "glm": {"target": "c"},
    }.items():
        model = sc.decode(
            sketch, task, columns=["a"] if options.get("target") else ["a", "c"], **options
        )
        for risk in (model.risk, sc.risk(sketch, model)):
            assert (risk.kind, risk.skipped) == ("estimate", 420)
            assert risk.low < sc.risk(rows, model).estimate < risk.high
    assert model.errors == "skipped"


def test_a_model_reads_rows_as_its_spec_did(tmp_path):
    rows = table(200)[NUMBERS].assign(a=lambda each: each.a.mask(each.index < 3, -200))
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    sketch = sc.sketch(path, sc.Spec.from_data(path, size=16, read=sc.ReadOptions(na=-200)))
    sc.decode(sketch, "pca").save(tmp_path / "model.json")
    model = sc.Model.load(tmp_path / "model.json")
    assert np.isnan(model.predict(path)[:, 0]).sum() == 3
    assert np.isnan(model.to_sklearn()[0].transform(path)).sum() == 3
    for risk in (sc.risk, workers.risk):
        with pytest.warns(sc.SketchWarning, match="3 rows"):
            assert risk(path, model).skipped == 3


def test_synthetic_rows_keep_their_decimals_and_types():
    rng, count = np.random.default_rng(0), 3000
    rows = pd.DataFrame(
        {
            "price": rng.lognormal(3, 1, count).round(2),
            "rate": rng.random(count).round(1),
            "count": rng.poisson(9, count),
            "month": rng.integers(1, 13, count),
            "day": pd.Series(pd.date_range("2024-01-01", periods=5).date)
            .sample(count, replace=True, random_state=0)
            .to_numpy(),
            "paid": rng.random(count) < 0.3,
            "code": rng.choice(["250.0", "250.00"], count),
        }
    )
    coreset = sc.coreset(sketched(rows, categories=["month", "day", "code"]))
    for made in (coreset.sample(count), coreset.to_pandas()):
        assert made.price.equals(made.price.round(2))
        assert made.price.nunique() > 1000
        for name in ("rate", "month", "day", "paid", "code"):
            assert (made[name].dtype, set(made[name])) == (rows[name].dtype, set(rows[name]))
        assert made["count"].dtype == np.int64
    assert coreset.points[:, 0].tolist() == coreset.to_pandas().price.tolist()


def test_a_release_gives_whole_numbers_and_no_idle_indicators():
    rows = table(6000).assign(a=lambda each: (3 * each.a).round(), b=lambda each: each.b.round(2))
    spec = sc.Spec.from_data(rows[:1000], size=64)
    sketch = sc.release(rows[1000:], spec, epsilon=50)
    made = sc.coreset(sketch).sample(1000)
    assert (made.a.dtype, made.b.equals(made.b.round(2))) == (np.int64, True)
    assert sc.decode(sketch, "linear", target="c", columns=["a", "b"]).coef.shape == (2,)


def test_null_predictions_name_a_value_that_the_model_has_no_rule_for(tmp_path):
    rows = pd.DataFrame({"work": ["Full-Time", "Retired"] * 50, "pay": np.arange(100.0)})
    model = sc.decode(sc.sketch(rows, sc.Spec.from_data(rows, size=32)), "linear", target="pay")
    cause = 'One has "Full-time" in "work", where the model knows "Full-Time"'
    with pytest.warns(sc.SketchWarning, match=cause):
        workers.predict(pd.DataFrame({"work": ["Retired", "Full-time"]}), model, tmp_path / "p.csv")

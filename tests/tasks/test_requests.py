import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import sketchcore as sc
from tests.samples import blobs


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("kmean", {}, 'no task "kmean"'),
        ("kmeans", {}, "k: a value is needed"),
        ("kmeans", {"k": 0}, "k: "),
        ("kmeans", {"k": 2, "inits": 4}, 'no option "inits"'),
        ("kmeans", {"k": 2, "columns": ["c9"]}, 'does not hold "c9"'),
        ("kmeans", {"k": 2, "groups": ["x"]}, 'no group "x"'),
        ("pca", {"k": 5}, "only 4 coordinates"),
        ("nmf", {"k": 2}, "negative"),
        ("linear", {"target": "label"}, "as its groups"),
        ("linear", {"target": "c0", "columns": ["c0"]}, "used twice"),
        ("linear", {"target": "c0", "alpha": 2}, "needs a penalty"),
        ("classifier", {"target": "c0"}, 'such as "c0" > 0'),
        ("classifier", {"groups": [1]}, "only the class"),
        ("classifier", {"class_weight": {"9": 2}}, "not among"),
    ],
)
def test_a_request_that_cannot_work_names_the_cause(clusters, task, options, cause):
    with pytest.raises(sc.TaskError, match=cause):
        sc.decode(clusters[1], task, **options)


def test_small_and_ungrouped_sketches_name_their_limits():
    frame = blobs(4)[0]
    sketch = sc.sketch(frame, sc.Spec.from_data(frame, size=8))
    with pytest.raises(sc.TaskError, match="only 4 rows"):
        sc.decode(sketch, "kmeans", k=5)
    with pytest.raises(sc.TaskError, match="needs labels"):
        sc.decode(sketch, "classifier")
    with pytest.raises(sc.TaskError, match="no rows"):
        sc.decode(sc.Sketch.empty(sketch.spec), "pca")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"task": "kmeans", "columns": ["nope"], "centers": [[1], [2]]}, 'does not hold "nope"'),
        ({"task": "kmeans", "columns": ["c0"], "centers": [[1, 2]]}, "shape"),
        ({"task": "kmeans", "columns": ["c0"], "centers": [[1], [1, 2]]}, "centers"),
        ({"task": "kmeans", "version": 7}, "upgrade"),
        ({"task": "pca", "columns": ["c0"], "mean": [0], "components": [[3]]}, "orthonormal"),
        ({"centers": []}, 'no "task"'),
        ("model.json", "no known loss"),
    ],
)
def test_a_model_that_cannot_be_scored_names_the_cause(clusters, model, cause):
    with pytest.raises(sc.TaskError, match=cause):
        sc.risk(clusters[1], model)


def test_each_row_gets_a_prediction_or_a_marked_gap(clusters):
    frame, sketch = clusters
    rows = frame[:3].assign(c0=[50, np.nan, 51])
    assert list(sc.decode(sketch, "kmeans", k=2).predict(rows) < 0) == [False, True, False]
    assert list(pd.isna(sc.decode(sketch, "classifier").predict(rows))) == [False, True, False]
    line = sc.decode(sketch, "linear", target="c1")
    assert list(np.isnan(line.predict(rows.drop(columns="c1")))) == [False, True, False]
    assert line.predict(rows[:0]).shape == (0,)
    with pytest.warns(sc.SketchWarning, match="1 rows"):
        risk = sc.risk(rows, line)
    assert (risk.count, risk.skipped) == (2, 1)


def test_a_sweep_gives_the_models_that_single_decodes_give(clusters):
    models = sc.sweep(clusters[1], "kmeans", k=range(1, 5))
    risks = [model.risk.estimate for model in models]
    assert risks == sorted(risks, reverse=True)
    assert risks[0] == pytest.approx(4)
    assert models[2] == sc.decode(clusters[1], "kmeans", k=3)


@pytest.mark.filterwarnings("ignore:The sketch leaves")
def test_centres_of_a_log_column_come_back_in_its_own_units():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(np.log([[10.0], [10_000.0]]).repeat(2000, axis=0), 0.2))
    sketch = sc.sketch(values, sc.Spec.from_data(values, log=["x0"], size=128))
    centres = np.sort(sc.decode(sketch, "kmeans", k=2).centers.ravel())
    np.testing.assert_allclose(centres, [10, 10_000], rtol=0.02)


def test_the_coreset_holds_rows_that_the_table_could_hold(mixed, tmp_path):
    frame, sketch = mixed
    sc.coreset(sketch).save(tmp_path / "points.parquet")
    points = pd.read_parquet(tmp_path / "points.parquet")
    assert list(points) == ["weight", "price", "items", "size", "site", "_weight"]
    assert points["items"].dtype == np.int64
    assert frame.price.min() * 0.999 <= points.price.min() < points.price.max() <= 5000.001
    for keys in (["site"], ["size"], [points.weight.isna()]):
        decoded = points.groupby(keys)["_weight"].sum()
        truth = frame.groupby(keys if isinstance(keys[0], str) else frame.weight.isna()).size()
        pd.testing.assert_series_equal(decoded, truth * 1.0, atol=8, check_names=False)


def test_a_csv_export_keeps_formulas_as_text(tmp_path):
    frame = pd.DataFrame({"=a": [-1.0, 2.0] * 20, "kind": ["=1+1", "-5"] * 20})
    spec = sc.Spec.from_data(frame, categories=["kind"], size=64)
    sc.coreset(sc.sketch(frame, spec)).save(tmp_path / "points.csv")
    points = pd.read_csv(tmp_path / "points.csv").sort_values("'=a")
    assert points[["'=a", "kind"]].to_numpy().tolist() == [[-1, "'=1+1"], [2, "-5"]]


def test_one_name_or_any_collection_names_columns(clusters):
    frame, sketch = clusters
    names = frame.columns[:2]
    assert sc.decode(sketch, "pca", columns=names).columns == ["c0", "c1"]
    assert sc.decode(sketch, "pca", columns="c0", groups=1).risk.count == (frame.label == 1).sum()
    assert sc.decode(sketch, "classifier", target="label").label == "label"
    assert [model.k for model in sc.sweep(sketch, "pca", 3)] == [3]
    assert [model.k for model in sc.sweep(sketch, "pca", np.arange(1, 3))] == [1, 2]
    for columns in (names, "c0"):
        total = sc.risk(frame, lambda rows: rows.sum(axis=1), columns=columns)
        assert total.estimate == pytest.approx(np.sum(frame[columns].mean()))
    line = sc.coreset(sketch).fit(Ridge(), target="c2", columns=names)
    assert list(line.feature_names_in_) == ["c0", "c1"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda rows, sketch: sc.sweep(sketch, "pca", None), "values of k"),
        (lambda rows, sketch: sc.sweep(sketch, "pca", "2-3"), "k: "),
        (lambda rows, sketch: sc.sweep(sketch, "pca", range(10**12)), "values of k"),
        (lambda rows, sketch: sc.coreset(sketch, seed=None), "seed="),
        (lambda rows, sketch: sc.coreset(sketch).fit(Ridge, target="c0"), "an instance"),
        (lambda rows, sketch: sc.coreset(sketch).fit(Ridge(), target=["c0"]), "target="),
        (lambda rows, sketch: sc.risk(rows, Ridge, target="c0"), "is a class"),
        (lambda rows, sketch: sc.risk(rows, Ridge(), target=["c0", "c1"]), "target="),
        (lambda rows, sketch: sc.risk(rows, lambda frame: frame.c9), "c9"),
        (lambda rows, sketch: sc.risk(rows, lambda frame: ["a"] * len(frame)), "one number"),
        (lambda rows, sketch: sc.decode(sketch, "gmm", k=1).sample(2.5), "whole number"),
    ],
)
def test_a_wrong_argument_is_named(clusters, call, cause):
    with pytest.raises(sc.TaskError, match=cause):
        call(*clusters)


def test_a_table_of_only_categories_has_a_coreset():
    frame = pd.DataFrame({"kind": ["p", "q", "q", "q"] * 50})
    sketch = sc.sketch(frame, sc.Spec.from_data(frame, categories=["kind"], size=32))
    counts = sc.coreset(sketch).to_pandas().groupby("kind").weight.sum()
    assert counts.to_dict() == pytest.approx({"p": 50, "q": 150}, abs=1)

"""Exported models against our own predictions, in the runtimes that read them."""

import json
import subprocess
import sys

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost

import sketchcore as sc
from sketchcore.evaluation import blocks_of

pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves", "ignore:This model is of the")

CATEGORIES = ["shop name", "floor", "open", "colour"]
NUMBERS = {"columns": ["weight", "price"]}
TREES = {"trees": 12, "leaves": 12}
TERMS = ["spline(weight, 3)", "colour", "floor", "colour:open:spline(price, 2)"]
EXPRESSIONS = [
    "colour IN ('red', 'blue')",
    "coalesce(sqrt(weight), 0) * -floor",
    "weight IS NULL",
    "ln(weight - 7) > 1 OR weight IS NULL",
    "weight > 9 AND NOT price >= 9 OR price < 2 OR open AND weight <> 10 OR weight IS NULL",
    "greatest(weight, price, 5) + least(log10(price), weight) ^ 2",
    "CASE WHEN colour = 'blue' THEN log(2, price) WHEN weight <= 8 THEN abs(weight) ELSE 1 END",
]
CASES = [
    ("kmeans", {"k": 4, "columns": ["weight", "price", "colour"]}),
    ("kmedians", {"k": 3, **NUMBERS}),
    ("gmm", {"k": 2, **NUMBERS}),
    ("gmm", {"k": 2, "covariance": "diagonal", **NUMBERS}),
    ("pca", {"k": 2, **NUMBERS}),
    ("linear", {"target": ["price", "items"]}),
    ("classifier", {"target": "colour"}),
    ("classifier", {"target": "open", "loss": "hinge"}),
    ("mlp", {"target": "price", "hidden": [8, 4], "epochs": 2}),
    ("glm", {"target": "items", "family": "poisson"}),
    ("glm", {"target": "items > 3"}),
    ("glm", {"target": "items", "family": "poisson", "terms": TERMS, "offset": "ln(price) / 9"}),
    ("glm", {"target": "items > 3", "terms": EXPRESSIONS, "weights": "price"}),
    ("boosted", {"target": "price", **TREES}),
    ("boosted", {"target": "takings", **TREES}),
    ("boosted", {"target": "colour", **TREES}),
    ("boosted", {"target": "items > 3", **TREES}),
]


def shops(count=3000, seed=0):
    rng = np.random.default_rng(seed)
    shop, floor = rng.integers(0, 40, count), rng.integers(-1, 4, count)
    weight, colour = rng.normal(10, 3, count).round(1), rng.integers(0, 3, count)
    has_no_shop = rng.random(count) < 0.1
    effect = np.where(has_no_shop, 1.0, np.sin(shop * 7.0))
    return pd.DataFrame(
        {
            "shop name": np.where(has_no_shop, None, [f"shop {each}" for each in shop]),
            "floor": floor,
            "open": rng.random(count) < 0.4 + 0.1 * colour,
            "colour": np.array(["red", "grün", "blue"])[colour],
            "weight": np.where(rng.random(count) < 0.1, np.nan, weight),
            "price": np.exp(effect + weight / 10 + colour / 2 + rng.normal(0, 0.2, count)).round(2),
            "items": rng.poisson(3 + effect + floor / 2),
            "takings": 1e6 * (3 + 4 * effect + floor % 2 + rng.normal(0, 0.3, count)),
        }
    )


@pytest.fixture(scope="module")
def sketch():
    rows = shops()
    return sc.sketch(rows, sc.Spec.from_data(rows, categories=["floor"], log=["price"], size=256))


@pytest.fixture(scope="module")
def rows():
    """Other rows, of which some hold what the models have no rule for."""
    rows = shops(400, 1)
    rows.loc[0, "colour"], rows.loc[1, "floor"], rows.loc[2, "takings"] = "pink", 9, np.nan
    return rows


def own_outputs(model, rows):
    *_, block = blocks_of(rows, model.request)
    return model.predict_block(block).to_pandas()


def onnx_outputs(model, rows, path):
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    feed = {
        each.name: np.array(rows[each.name].tolist(), object if "string" in each.type else float)
        for each in session.get_inputs()
    }
    names = [each.name for each in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed), strict=True)))


def assert_onnx_agrees(model, rows, path):
    ours, theirs = own_outputs(model, rows), onnx_outputs(model, rows, path / "model.onnx")
    assert list(theirs) == list(ours)
    for name, expected in ours.items():
        if theirs[name].dtype == float:
            np.testing.assert_allclose(theirs[name], expected, rtol=0, atol=1e-5)
        else:
            assert (
                theirs[name].tolist() == expected.fillna(-1 if name == "cluster" else "").tolist()
            )
    return ours


@pytest.mark.parametrize(("task", "options"), CASES)
def test_onnx_predicts_what_we_do_and_leaves_the_same_rows_out(
    sketch, rows, tmp_path, task, options
):
    model = sc.decode(sketch, task, **options)
    unscored = assert_onnx_agrees(model, rows, tmp_path).iloc[:, -1].isna()
    assert unscored[0] == ("colour" in model.columns)
    assert unscored.mean() < 0.25


def test_a_term_that_onnx_cannot_hold_is_named(sketch, tmp_path):
    model = sc.decode(sketch, "glm", target="items", terms=["round(weight)"])
    with pytest.raises(sc.TaskError, match=r"`round\(weight\)`, which has ROUND"):
        model.export(tmp_path / "model.onnx")


@pytest.mark.parametrize("target", ["takings", "colour", "items > 3"])
def test_lightgbm_predicts_what_we_do(sketch, rows, tmp_path, target):
    model = sc.decode(sketch, "boosted", target=target, **TREES)
    model.export(tmp_path / "trees.txt")
    table = rows[3:][model.columns].astype({c: "category" for c in CATEGORIES if c != target})
    theirs = lightgbm.Booster(model_file=tmp_path / "trees.txt").predict(table)
    ours = model.predict_proba(rows[3:]) if model.classes else model.predict(rows[3:])
    np.testing.assert_allclose(theirs, ours[:, 1] if target == "items > 3" else ours, 0, 1e-5)


def by_colour(rule, missing_left, unseen):
    tree = {"column": [0], "threshold": [rule], "missing_left": [missing_left]}
    tree |= {"left": [-1], "right": [-2], "values": [1, 2]}
    fields = {"columns": ["c"], "encodings": [{"name": "c", "levels": ["a", "b"]}], "trees": [tree]}
    more = {"missing": "keep", "unseen": unseen, "intercept": [10]}
    return sc.Model.from_dict({"task": "boosted", "target": "y", **fields, **more})


@pytest.mark.parametrize(
    ("rule", "missing_left", "unseen", "values"),
    [
        ([0], True, ["c=(other)"], ["a", "b", None]),
        ([0, 2], False, ["c=(missing)"], ["a", "b", "rare"]),
        ([1, 2], True, [], ["a", "b", "rare", None]),
        ([], False, [], ["a", "b", "rare", None]),
    ],
)
def test_gaps_and_rare_values_take_their_own_side(tmp_path, rule, missing_left, unseen, values):
    model, rows = by_colour(rule, missing_left, unseen), pd.DataFrame({"c": values, "id": 1})
    model.export(tmp_path / "trees.txt")
    booster = lightgbm.Booster(model_file=tmp_path / "trees.txt")
    assert booster.predict(rows[["c"]].astype("category")).tolist() == model.predict(rows).tolist()
    assert_onnx_agrees(model, rows, tmp_path)


def test_another_librarys_trees_keep_their_missing_value(rows, tmp_path):
    table = rows[["weight", "price"]].fillna(-999.0)
    trained = xgboost.XGBRegressor(n_estimators=5, missing=-999.0).fit(table, rows["items"])
    predicted = assert_onnx_agrees(sc.Model.from_dict(trained), table, tmp_path)
    np.testing.assert_allclose(predicted.iloc[:, 0], trained.predict(table), atol=1e-5)


def test_a_list_column_is_one_input(tmp_path):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3, 40))[rng.integers(0, 3, 500)] + rng.normal(0, 0.2, (500, 40))
    rows = pd.DataFrame({"cluster": list(vectors)})
    model = sc.decode(
        sc.sketch(rows, sc.Spec.from_data(rows, ["cluster"], size=128)), "kmeans", k=3
    )
    theirs = onnx_outputs(model, rows, tmp_path / "model.onnx")
    assert theirs["cluster_predicted"].tolist() == model.predict(rows).tolist()


def test_what_a_format_cannot_hold_is_refused(sketch, tmp_path):
    logged = sc.decode(sketch, "boosted", target="price", trees=1)
    for model, name, cause in [
        (logged, "a.txt", "log scale. Export to ONNX"),
        (logged, "a.json", "End its name in .onnx"),
        (by_colour([0], True, []), "a.txt", 'rare value of "c" as a gap'),
        (sc.decode(sketch, "linear", target="items"), "a.txt", "this is a linear model"),
        (sc.decode(sketch, "quantiles", **NUMBERS), "a.onnx", "no formula"),
    ]:
        with pytest.raises(sc.TaskError, match=cause):
            model.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


WITHOUT_SKETCHCORE = """
import json, sys
sys.modules["sketchcore"] = None
import lightgbm, onnxruntime, pandas as pd
rows = pd.read_parquet("rows.parquet")
feed = {"weight": rows["weight"].to_numpy(), "shop name": rows["shop name"].to_numpy(object)}
first = onnxruntime.InferenceSession("model.onnx").run(None, feed)[0]
second = lightgbm.Booster(model_file="trees.txt").predict(rows.astype({"shop name": "category"}))
print(json.dumps([first.tolist(), second.tolist()]))
"""


def test_both_files_work_where_sketchcore_cannot_be_imported(sketch, rows, tmp_path):
    model = sc.decode(sketch, "boosted", target="takings", columns=["weight", "shop name"], **TREES)
    model.export(tmp_path / "model.onnx")
    model.export(tmp_path / "trees.txt")
    rows[model.columns].to_parquet(tmp_path / "rows.parquet")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_SKETCHCORE], cwd=tmp_path)
    np.testing.assert_allclose(json.loads(printed), [model.predict(rows)] * 2, rtol=0, atol=1e-5)

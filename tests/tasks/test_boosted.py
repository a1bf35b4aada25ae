"""Our boosted trees against LightGBM on the rows, and dumps against their own libraries."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss

import sketchcore as sc
from tests.samples import shops

ROWS = shops(1500).astype({"plan": "category"})
ROWS["shelf"] = pd.Categorical(np.arange(len(ROWS)) % 3 * 5)
ROWS["zeros"] = np.maximum(ROWS.noise, 0)
ROWS = ROWS.rename(columns={"hours": "opening hours"})
INPUTS = ROWS[["age", "opening hours", "plan", "shelf", "zeros"]]
LIGHT = {"n_estimators": 8, "num_leaves": 8, "verbose": -1, "n_jobs": 1}
EXTREME = {"n_estimators": 8, "max_depth": 3, "enable_categorical": True, "n_jobs": 1}
TIERS = np.digitize(ROWS.spend, [10, 14])

ESTIMATORS = {
    "lightgbm": (lightgbm.LGBMRegressor(**LIGHT), ROWS.spend),
    "zeros": (lightgbm.LGBMRegressor(**LIGHT, zero_as_missing=True), ROWS.spend + ROWS.zeros),
    "poisson": (lightgbm.LGBMRegressor(**LIGHT, objective="poisson"), ROWS.visits),
    "forest": (
        lightgbm.LGBMRegressor(**LIGHT, boosting_type="rf", subsample=0.5, subsample_freq=1),
        ROWS.spend,
    ),
    "binary": (lightgbm.LGBMClassifier(**LIGHT, sigmoid=2), ROWS.left),
    "classes": (lightgbm.LGBMClassifier(**LIGHT), TIERS),
    "xgboost": (xgboost.XGBRegressor(**EXTREME), ROWS.spend),
    "xgboost poisson": (xgboost.XGBRegressor(**EXTREME, objective="count:poisson"), ROWS.visits),
    "xgboost dart": (xgboost.XGBRegressor(**EXTREME, booster="dart", rate_drop=0.5), ROWS.spend),
    "xgboost binary": (xgboost.XGBClassifier(**EXTREME), ROWS.left == "yes"),
    "xgboost classes": (xgboost.XGBClassifier(**EXTREME), TIERS),
}


def trained(name, inputs=INPUTS):
    estimator, target = ESTIMATORS[name]
    estimator.fit(inputs, target)
    if name.startswith("xgboost"):
        return estimator, json.loads(estimator.get_booster().save_raw("json"))
    return estimator, json.loads(json.dumps(estimator.booster_.dump_model()))


@pytest.mark.filterwarnings("ignore:The sketch leaves")
def test_trees_on_the_coreset_come_near_trees_on_the_rows(shop_sketch):
    rows, sketch = shop_sketch
    names, test = ["age", "hours", "plan", "noise"], shops(seed=1)
    model = sc.decode(sketch, "boosted", columns=names, trees=60, leaves=8)
    typed = [each[names].astype({"plan": "category"}) for each in (rows, test)]
    peer = lightgbm.LGBMRegressor(**LIGHT | {"n_estimators": 60}).fit(typed[0], rows.spend)
    assert sc.risk(test, model).estimate < 1.15 * np.mean(
        (peer.predict(typed[1]) - test.spend) ** 2
    )
    gains = peer.booster_.feature_importance("gain")
    assert model.importances == pytest.approx(gains / gains.sum(), abs=0.05)
    assert np.isfinite(model.predict(test.assign(hours=np.nan))).all()


@pytest.mark.filterwarnings("ignore:The sketch leaves")
def test_a_category_as_target_makes_a_classifier(shop_sketch):
    rows, sketch = shop_sketch
    model = sc.decode(sketch, "boosted", target="left", trees=20, leaves=4)
    chances, risk = model.predict_proba(rows), sc.risk(rows, model)
    assert model.classes == ["no", "yes"]
    assert risk.estimate == pytest.approx(log_loss(rows.left, chances))
    assert risk.accuracy == np.mean(model.predict(rows) == rows.left) > 0.65
    pipeline = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert pipeline.predict_proba(rows).tolist() == chances.tolist()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_dump_predicts_what_its_library_does(name):
    estimator, dump = trained(name)
    model = sc.Model.from_dict(json.loads(sc.Model.from_dict(dump).to_json()))
    # Gaps where training had none, and values exactly on XGBoost's bounds.
    rows = INPUTS.mask(np.random.default_rng(0).random(INPUTS.shape) < 0.1)
    method = "predict_proba" if hasattr(estimator, "classes_") else "predict"
    assert getattr(model, method)(rows) == pytest.approx(getattr(estimator, method)(rows), rel=2e-5)


def test_an_infinite_value_is_a_number_to_lightgbm():
    estimator, dump = trained("lightgbm")
    rows = INPUTS.assign(age=np.inf, **{"opening hours": -np.inf})
    assert sc.Model.from_dict(dump).predict(rows) == pytest.approx(estimator.predict(rows))


def test_ordered_and_constant_categories_are_matched_to_their_columns():
    inputs = INPUTS.assign(plan=INPUTS.plan.cat.as_ordered(), kind=pd.Categorical(["a"] * 1500))
    estimator, dump = trained("lightgbm", inputs)
    assert sc.Model.from_dict(dump).predict(inputs) == pytest.approx(estimator.predict(inputs))


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_risk_takes_an_estimator_its_booster_and_its_dump(name, tmp_path):
    estimator, dump = trained(name)
    expected = np.mean((estimator.predict(INPUTS) - ROWS.spend) ** 2)
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    for data in (ROWS, tmp_path / "rows.csv"):
        for model in (estimator, estimator._Booster, dump):
            risk = sc.risk(data, model, target="spend")
            assert (risk.estimate, risk.count) == (pytest.approx(expected, rel=1e-5), len(ROWS))
    with pytest.raises(sc.TaskError, match="does not say which column"):
        sc.risk(ROWS, dump)


@pytest.mark.filterwarnings("ignore:The sketch leaves")
def test_a_dump_is_scored_on_a_sketch_with_its_labels_found(shop_sketch):
    rows, sketch = shop_sketch
    inputs = rows[["age", "hours", "plan"]].astype({"plan": "category"})
    estimator = lightgbm.LGBMClassifier(**LIGHT).fit(inputs, rows.left)
    with pytest.warns(sc.SketchWarning, match="sorted order.*no, yes"):
        risk = sc.risk(sketch, estimator.booster_.dump_model(), target="left")
    assert risk.low < log_loss(rows.left, estimator.predict_proba(inputs)) < risk.high


@pytest.mark.parametrize("labels", [(1, 2, 3), (1, 2), (-1, 0, 1)])
def test_labels_are_not_taken_for_codes_at_a_site_that_lacks_one(labels):
    rows = ROWS[["age", "spend"]].assign(tier=np.array(labels)[TIERS.clip(max=len(labels) - 1)])
    estimator = lightgbm.LGBMClassifier(**LIGHT).fit(rows[["age", "spend"]], rows.tier)
    dump, site = (
        estimator.booster_.dump_model(),
        rows[rows.tier != (-1 if 0 in labels else labels[-1])],
    )
    stored = json.loads(sc.Model.from_dict(dump).to_json())
    for data in (site, sc.sketch(site, sc.Spec.from_data(site, size=8))):
        for model in (dump, stored):
            with pytest.raises(sc.TaskError, match='Add "classes"'):
                sc.risk(data, model, target="tier")
    accuracy = estimator.score(site[["age", "spend"]], site.tier)
    for model in (dump | {"classes": labels}, sc.Model.from_dict(estimator)):
        assert sc.risk(site, model, target="tier").accuracy == pytest.approx(accuracy)


def test_after_early_stopping_a_booster_and_an_estimator_each_predict_as_they_do(tmp_path):
    estimator = xgboost.XGBRegressor(**EXTREME, early_stopping_rounds=3)
    estimator.fit(INPUTS, ROWS.spend, eval_set=[(INPUTS, 25 - ROWS.spend)], verbose=False)
    booster = estimator.get_booster()
    every_tree = booster.predict(xgboost.DMatrix(INPUTS, enable_categorical=True))
    assert np.abs(every_tree - estimator.predict(INPUTS)).max() > 1
    for source, expected in ((booster, every_tree), (estimator, estimator.predict(INPUTS))):
        source.save_model(tmp_path / "trees.json")
        for model in (sc.Model.from_dict(source), sc.Model.load(tmp_path / "trees.json")):
            assert model.predict(INPUTS) == pytest.approx(expected, rel=2e-5)


def test_xgboosts_marker_of_a_missing_value_is_followed_or_asked_for():
    inputs = INPUTS.fillna({"opening hours": -999})
    estimator = xgboost.XGBRegressor(**EXTREME, missing=-999).fit(inputs, ROWS.spend)
    dump, expected = json.loads(estimator.get_booster().save_raw("json")), estimator.predict(inputs)
    for model in (estimator, dump | {"missing": -999}):
        assert sc.Model.from_dict(model).predict(inputs) == pytest.approx(expected, rel=2e-5)
    for model in (dump, estimator.get_booster()):
        with pytest.raises(sc.TaskError, match='"missing": -999'):
            sc.Model.from_dict(model).predict(inputs)
    assert sc.Model.from_dict(dump).predict(INPUTS) == pytest.approx(expected, rel=2e-5)
    plain = estimator.set_params(missing=np.nan).predict(inputs)
    assert sc.Model.from_dict(dump | {"missing": None}).predict(inputs) == pytest.approx(
        plain, 2e-5
    )


def test_a_new_level_is_scored_only_by_a_library_that_has_a_rule_for_it():
    rows = INPUTS.assign(plan=pd.Categorical(["new"] * len(INPUTS)))
    estimator, dump = trained("lightgbm")
    assert sc.Model.from_dict(dump).predict(rows) == pytest.approx(estimator.predict(rows))
    assert np.isnan(sc.Model.from_dict(trained("xgboost")[1]).predict(rows)).all()


def test_dumps_that_cannot_be_followed_are_refused(tmp_path):
    estimator, dump = trained("xgboost")
    with pytest.raises(sc.TaskError, match="save_model"):
        sc.Model.from_dict([json.loads(estimator.get_booster().get_dump(dump_format="json")[0])])
    dump["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = 0
    with pytest.raises(sc.TaskError, match="not a whole XGBoost model"):
        sc.Model.from_dict(dump)
    estimator, dump = trained("lightgbm")
    with pytest.raises(sc.TaskError, match="lambdarank"):
        sc.Model.from_dict(dump | {"objective": "lambdarank"})
    estimator.booster_.save_model(tmp_path / "model.txt")
    with pytest.raises(sc.TaskError, match="dump_model"):
        sc.Model.load(tmp_path / "model.txt")


@pytest.mark.parametrize(
    "damage",
    [{"left": [0]}, {"right": [-1]}, {"column": [2]}, {"threshold": [[0]]}, {"output": 1}]
    + [{"column": [1], "threshold": [each]} for each in ([3], 0.5)],
)
def test_a_tree_that_would_lead_outside_itself_is_refused(damage):
    stump = {"column": [0], "threshold": [1.5], "missing_left": [True], "left": [-1], "right": [-2]}
    stump["values"] = [10, 20]
    content = {"task": "boosted", "columns": ["x", "c"], "intercept": [1], "trees": [stump]}
    content["encodings"] = [{"name": "c", "levels": ["a", "b"]}]
    rows = pd.DataFrame({"x": [1.5, 2], "c": "a"})
    assert sc.Model.from_dict(content).predict(rows).tolist() == [11, 21]
    with pytest.raises(sc.TaskError, match="not valid"):
        sc.Model.from_dict(content | {"trees": [stump | damage]})

import json
import pickle

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sketchcore as sc
from tests.samples import blobs

ROWS = blobs(300, width=3)[0]
NORTH, SOUTH = ROWS[:100], ROWS[100:]


def centre_at(value):
    return {"task": "kmeans", "columns": ["c0"], "centers": [[value]]}


def unmarked(risk):
    return sc.Risk.model_validate(risk.model_dump(exclude={"model"}))


def test_a_sum_keeps_every_warning():
    sites = [site.assign(c0=site.c0.shift(gaps)) for site, gaps in ((NORTH, 2), (SOUTH, 3))]
    with pytest.warns(sc.SketchWarning, match="not scored"):
        risks = [sc.risk(site, centre_at(0)) for site in sites]
    total = sum(risks)
    assert total.warnings == [risks[0].warnings[0], risks[1].warnings[0]]
    assert (total.count, total.skipped) == (295, 5)


def test_risks_of_different_models_do_not_add():
    stored = sc.Risk.model_validate_json(sc.risk(SOUTH, centre_at(1)).model_dump_json())
    with pytest.raises(sc.TaskError, match="different models"):
        sc.risk(NORTH, centre_at(0)) + stored


def test_a_stored_models_risk_is_known_to_be_its_own():
    spec = sc.Spec.from_data(ROWS, size=8)
    north, south = (sc.decode(sc.sketch(site, spec), "pca", k=1) for site in (NORTH, SOUTH))
    content = json.loads(north.to_json())
    assert "model" not in content["risk"]
    loaded = sc.Model.from_dict(content)
    total = loaded.risk + sc.risk(SOUTH, north)
    assert total.estimate == pytest.approx(sc.risk(ROWS, north).estimate)
    with pytest.raises(sc.TaskError, match="different models"):
        loaded.risk + south.risk


def test_a_risk_with_no_fingerprint_adds_with_a_warning():
    north, south = (sc.risk(site, centre_at(0)) for site in (NORTH, SOUTH))
    with pytest.warns(sc.SketchWarning, match="could not be checked"):
        total = unmarked(north) + south
    assert (total.estimate, total.model) == ((north + south).estimate, south.model)
    assert len(total.warnings) == 1


def test_with_no_fingerprint_the_constant_still_tells_models_apart():
    line = {"task": "linear", "columns": ["c0"], "target": "c1", "intercept": 0}
    flat, steep = (unmarked(sc.risk(ROWS, {**line, "coef": [slope]})) for slope in (0, 2))
    with pytest.raises(sc.TaskError, match="different models"):
        flat + steep


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_pipeline(StandardScaler(), Ridge()),
        lambda: RandomForestRegressor(2, max_depth=2, random_state=0),
        lambda: HistGradientBoostingRegressor(max_iter=2),
        lambda: KMeans(2, random_state=0),
        KNeighborsRegressor,
    ],
)
def test_an_estimator_adds_with_its_copy_and_not_with_another_fit(make):
    model, other = (make().fit(site[["c0", "c1"]], site.c2) for site in (NORTH, SOUTH))
    north = sc.risk(NORTH, model, target="c2")
    total = north + sc.risk(SOUTH, pickle.loads(pickle.dumps(model)), target="c2")
    assert total.estimate == pytest.approx(sc.risk(ROWS, model, target="c2").estimate)
    with pytest.raises(sc.TaskError, match="different models"):
        north + sc.risk(SOUTH, other, target="c2")


def test_a_function_is_known_by_its_code_and_its_numbers():
    def distance_from(centre):
        return lambda frame: np.abs(frame.c0 - centre)

    north = sc.risk(NORTH, distance_from(1.0))
    assert (north + sc.risk(SOUTH, distance_from(1.0))).count == len(ROWS)
    for other in (distance_from(2.0), lambda frame: frame.c0):
        with pytest.raises(sc.TaskError, match="different models"):
            north + sc.risk(SOUTH, other)

"""Laws that hold for each task, on a table with every kind of column."""

import json
import pickle

import numpy as np
import pytest

import sketchcore as sc
from sketchcore.decoding.transport import transport_distance
from sketchcore.tasks import TASKS

# The sketch is small, and one target has gaps.
pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves", "ignore:.*were not scored")

CASES = [
    ("kmeans", {"k": 4}),
    ("kmeans", {"k": 3, "decoder": "matching", "columns": ["price", "weight"]}),
    ("kmedians", {"k": 3, "standardize": False}),
    ("gmm", {"k": 2, "columns": ["price", "items"], "regularization": 0.05}),
    ("gmm", {"k": 2, "columns": ["price"], "covariance": "diagonal", "decoder": "matching"}),
    ("pca", {"k": 2}),
    ("nmf", {"k": 2}),
    ("dictionary", {"k": 4, "alpha": 0.5}),
    ("linear", {"target": "price"}),
    ("linear", {"target": "weight", "penalty": "ridge"}),
    ("linear", {"target": ["price", "items"], "loss": "absolute"}),
    ("mlp", {"target": "price", "hidden": [8], "epochs": 4}),
    ("classifier", {}),
    ("classifier", {"loss": "hinge", "class_weight": "balanced"}),
    ("classifier", {"loss": "squared_hinge", "class_weight": {"east": 2}}),
    ("quantiles", {}),
    ("mlp", {"target": "size", "hidden": [8], "epochs": 4}),
    ("boosted", {"target": "items", "trees": 10, "leaves": 4}),
    ("boosted", {"target": "size", "trees": 5, "leaves": 4}),
    ("glm", {"target": "price"}),
    ("glm", {"target": "items", "family": "poisson"}),
    ("glm", {"target": "site = 'east'"}),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join([case[0], *case[1]]))
def model(request, mixed):
    task, options = request.param
    return sc.decode(mixed[1], task, **options)


def test_every_task_has_a_case():
    assert {task for task, _ in CASES} == set(TASKS)


def test_json_keeps_the_whole_model(model, tmp_path):
    model.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["columns"] == model.columns
    assert sc.Model.load(tmp_path / "model.json") == model


def test_risk_from_the_sketch_matches_risk_from_rows(model, mixed):
    frame, sketch = mixed
    truth = sc.risk(frame, model)
    assert (truth.kind, truth.count + truth.skipped) == ("exact", len(frame))
    assert sc.risk(sketch, model) == model.risk
    tolerance = 1e-9 if model.risk.kind == "exact" else 0.06
    assert model.risk.estimate == pytest.approx(truth.estimate, rel=tolerance)


def test_exact_risks_of_sites_add_up(model, mixed):
    frame = mixed[0]
    total, whole = (
        sum(sc.risk(site, model) for site in (frame[:700], frame[700:])),
        sc.risk(frame, model),
    )
    assert total.estimate == pytest.approx(whole.estimate)
    assert (total.count, total.confusion) == (whole.count, whole.confusion)


def test_the_sklearn_pipeline_agrees_on_raw_rows_in_any_column_order(model, mixed):
    rows = mixed[0].iloc[:300, ::-1]
    if model.task in ("kmedians", "quantiles"):
        with pytest.raises(sc.TaskError, match="no estimator"):
            model.to_sklearn()
    elif model.task in ("pca", "nmf", "dictionary"):
        np.testing.assert_allclose(
            model.to_sklearn().transform(rows), model.predict(rows), atol=1e-2
        )
    elif getattr(model, "classes", None):
        assert list(model.to_sklearn().predict(rows)) == list(model.predict(rows))
    else:
        np.testing.assert_allclose(model.to_sklearn().predict(rows), model.predict(rows))


def test_the_wasserstein_constant_bounds_the_change_in_risk(model, mixed):
    bound = model.risk.wasserstein
    if model.task in ("gmm", "boosted") or model.risk.loss == "poisson_deviance":
        assert bound.constant is None
        assert "Lipschitz" in bound.reason
        return
    rows = mixed[0].dropna().query("site == 'east'")
    if getattr(model, "target", None) == "size":
        rows = rows[rows["size"] == "small"]
    sides = rows[:200], rows[200:400].assign(weight=rows.weight[200:400] + 3, items=9)
    first, second = (sc.risk(side, model).estimate ** (1 / bound.order) for side in sides)
    blocks = (next(sc.tables.open_table(side).blocks(model.encoding.request())) for side in sides)
    points = [model.encoding.encode(block) / model.unit for block in blocks]
    assert 0 < abs(first - second) <= bound.constant * transport_distance(*points, bound.order)


def test_a_pickle_keeps_the_whole_model(model):
    copy = pickle.loads(pickle.dumps(model))
    assert (type(copy), copy, copy.risk) == (type(model), model, model.risk)

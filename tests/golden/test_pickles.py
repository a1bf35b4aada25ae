"""Pickles made by the first release still load, and new ones name no module that may move."""

import io
import json
import pickle

import numpy as np
import pytest

import sketchcore as sc
from tests.golden.test_stored_files import FOLDER, table

pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")

EXPECTED = json.loads((FOLDER / "pickles/predictions.json").read_text())
NUMBERS = table()[["x", "y"]].dropna()


def released(name):
    return pickle.loads((FOLDER / f"pickles/{name}.pickle").read_bytes())


def copied(value):
    """Return a copy made by pickling, having checked which modules of ours it names."""
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    copy = Recorder(io.BytesIO(pickle.dumps(value))).load()
    ours = {module for module in modules if module.startswith("sketchcore")}
    assert ours <= {"sketchcore", "sketchcore.pickling", "sketchcore.estimators"}
    return copy


def test_a_released_pipeline_predicts_as_it_did():
    assert released("pipeline").predict(table()[:12]) == pytest.approx(EXPECTED["pipeline"])


def test_a_released_estimator_predicts_as_it_did_and_takes_more_rows():
    kmeans = released("kmeans")
    for each in (kmeans, copied(kmeans)):
        assert each.predict(NUMBERS[:12]).tolist() == EXPECTED["kmeans"]
        assert each.cluster_centers_.tolist() == EXPECTED["centers"]
        assert each.model_.risk.count == len(NUMBERS)
    assert kmeans.partial_fit(NUMBERS).sketch_.count == 2 * len(NUMBERS)


def test_a_new_pipeline_with_a_log_target_outlives_a_move():
    model = sc.decode(sc.load(FOLDER / "mixed.sketch"), "linear", target="y")
    np.testing.assert_allclose(copied(model.to_sklearn()).predict(table()), model.predict(table()))


def test_a_new_estimator_outlives_a_move():
    spec = sc.Spec.load(FOLDER / "plain.json")
    mixture = sc.SketchGaussianMixture(2, spec=spec).fit(NUMBERS)
    assert copied(mixture).score(NUMBERS) == mixture.score(NUMBERS)

"""Pickles made by the first release are converted, and new ones name no module that may move."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sketchcore as sc
from sketchcore.migrations import migrate
from tests.golden.test_format_1 import FOLDER, table

EXPECTED = json.loads((FOLDER / "pickles/predictions.json").read_text())
NUMBERS = table()[["x", "y"]].dropna()


@pytest.fixture
def released(tmp_path):
    def migrated(name):
        path = Path(shutil.copy(FOLDER / f"pickles/{name}.pickle", tmp_path))
        assert migrate(str(path)).startswith("Converted")
        assert Path(f"{path}.0.1.0").read_bytes() == (FOLDER / "pickles" / path.name).read_bytes()
        return pickle.loads(path.read_bytes())

    return migrated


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


def test_a_released_pipeline_predicts_as_it_did(released):
    assert released("pipeline").predict(table()[:12]) == pytest.approx(EXPECTED["pipeline"])


def test_a_released_estimator_predicts_as_it_did_and_takes_more_rows(released):
    kmeans = released("kmeans")
    for each in (kmeans, copied(kmeans)):
        assert each.predict(NUMBERS[:12]).tolist() == EXPECTED["kmeans"]
        assert each.cluster_centers_.tolist() == EXPECTED["centers"]
        assert each.model_.risk.count == len(NUMBERS)
    assert kmeans.partial_fit(NUMBERS).sketch_.count == 2 * len(NUMBERS)


def test_released_results_are_converted(released):
    sketch, coreset, comparison = released("results")
    assert sketch.close_to(sc.load(FOLDER / "mixed.sketch"))
    assert coreset.to_pandas().weight.sum() == pytest.approx(40)
    assert (comparison.drift, round(comparison.p_value, 3)) == (False, 0.964)


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "model.pickle").write_bytes(content := pickle.dumps(Hostile()))
    with pytest.raises(sc.SketchError, match="mkdir, which is not loaded"):
        migrate(str(path))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


def test_what_needs_no_conversion_is_left_alone(tmp_path):
    (path := tmp_path / "new.pickle").write_bytes(pickle.dumps(sc.load(FOLDER / "plain.sketch")))
    assert migrate(str(path)).endswith("is up to date.")
    with pytest.raises(sc.SketchError, match="open as they are"):
        migrate(str(FOLDER / "plain.sketch"))


def test_a_new_file_loads_no_migration():
    program = (
        "import sys, sketchcore as sc; sc.load(sys.argv[1]); "
        "assert not [name for name in sys.modules if 'sketchcore.migrations' in name]"
    )
    subprocess.run([sys.executable, "-c", program, FOLDER.parent / "v3/default.sketch"], check=True)


def test_a_new_pipeline_with_a_log_target_outlives_a_move():
    model = sc.decode(sc.load(FOLDER / "mixed.sketch"), "linear", target="y")
    np.testing.assert_allclose(copied(model.to_sklearn()).predict(table()), model.predict(table()))


@pytest.mark.filterwarnings("ignore:The sketch leaves this model")  # Its size is 16.
def test_a_new_estimator_outlives_a_move():
    spec = sc.Spec.load(FOLDER / "plain.json")
    mixture = sc.SketchGaussianMixture(2, spec=spec).fit(NUMBERS)
    assert copied(mixture).score(NUMBERS) == mixture.score(NUMBERS)

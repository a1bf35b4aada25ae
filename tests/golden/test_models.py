"""Models of every format, which every later release must read and know by their fingerprints.

`python -m tests.golden.test_models FILE` writes a set. Never replace an old one.
"""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.tasks import TASKS
from tests.golden.test_format_1 import table as short_table

FOLDER = Path(__file__).parent
OPTIONS = {
    **{task: {"k": 2} for task in ("kmeans", "kmedians", "gmm", "pca", "nmf", "dictionary")},
    "linear": {"target": "y", "penalty": "ridge"},
    "mlp": {"target": "kind", "hidden": [2], "epochs": 2},
    "classifier": {"target": "y > 3"},
    "quantiles": {"bins": 2},
    "boosted": {"target": "x", "trees": 2, "leaves": 3},
    "glm": {"target": "y"},
}
# What the second release gave the models of format 1, which its risks and updates carry.
FINGERPRINTS = {
    "kmeans": "1fb04759ea6c7dc4",
    "linear": "5a7c3e89b2eb0350",
    "mlp": "d10879fe0b4390bc",
    "classifier": "d3b9ae6d202ffcc6",
}


def table():
    return short_table().assign(z=lambda rows: rows.y + rows.index % 3)


def write(path):
    rows = table()
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=16, extremes=False))
    with path.open("w") as file:
        for task, options in OPTIONS.items():
            model = sc.decode(sketch, task, **options)
            stored = {"model": json.loads(model.to_json()), "fingerprint": model.fingerprint}
            print(json.dumps(stored | {"risk_on_rows": sc.risk(rows, model).estimate}), file=file)


def stored(version):
    lines = (FOLDER / f"v{version}/models.jsonl").read_text().splitlines()
    return {each["model"]["task"]: each for each in map(json.loads, lines)}


@pytest.mark.filterwarnings("ignore:.*1 rows have a gap")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("task", TASKS)
def test_a_stored_model_scores_as_it_did_and_keeps_its_fingerprint_when_saved_again(version, task):
    old = stored(version)[task]
    again = json.loads(sc.Model.from_dict(old["model"]).to_json())
    assert (old["model"]["version"], again["version"]) == (version, 3)
    for content in (old["model"], again):
        risk = sc.risk(table(), content)
        assert (risk.estimate, risk.model) == (
            pytest.approx(old["risk_on_rows"]),
            old["fingerprint"],
        )


def test_a_model_of_format_1_keeps_its_fingerprint_until_it_changes():
    models = {task: sc.Model.from_dict(stored(1)[task]["model"]) for task in FINGERPRINTS}
    assert {task: model.fingerprint for task, model in models.items()} == FINGERPRINTS
    moved = models["kmeans"].copy_with(centers=models["kmeans"].centers + 1)
    assert moved.fingerprint != FINGERPRINTS["kmeans"]


@pytest.mark.parametrize("task", ["linear", "classifier", "glm"])
def test_an_old_model_scores_no_level_that_it_was_fitted_without(task):
    rows = table()[:3].assign(kind=["p", "new", None])
    predicted = sc.Model.from_dict(stored(2)[task]["model"]).predict(rows)
    assert pd.isna(predicted).tolist() == [False, True, True]


def test_a_model_of_a_later_format_is_refused():
    with pytest.raises(sc.TaskError, match="upgrade"):
        sc.Model.from_dict(stored(3)["pca"]["model"] | {"version": 4})


if __name__ == "__main__":
    write(Path(sys.argv[1]))

"""Files of format version 1, which every later release must read, whole."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.sketching import Sums

FOLDER = Path(__file__).with_name("v1")
# Their specs skip the row that has a gap.
pytestmark = pytest.mark.filterwarnings("ignore:.*skipped 1 rows:sketchcore.SketchWarning")

SPECS = ["plain", "mixed", "kernel"]
TASKS = [
    "kmeans",
    "kmedians",
    "gmm",
    "pca",
    "nmf",
    "dictionary",
    "linear",
    "mlp",
    "classifier",
    "quantiles",
]


def table():
    """Return rows that depend on no random stream, with a gap and a far value."""
    steps = np.arange(600.0)
    rows = pd.DataFrame({"x": 1 + np.sin(steps), "y": 1 + steps % 7})
    rows.loc[5, "x"], rows.loc[6, "x"] = np.nan, 500
    return rows.assign(kind=["p", "q", "q"] * 200, site=["a", "b"] * 300)


@pytest.mark.parametrize("name", SPECS)
def test_an_old_sketch_equals_a_new_one_made_with_the_old_spec(name):
    old = sc.load(FOLDER / f"{name}.sketch")
    new = sc.sketch(table(), sc.Spec.load(FOLDER / f"{name}.json"))
    assert old.close_to(new)
    assert old.close_to(sc.Sketch.from_bytes(old.to_bytes()))
    assert (old.missing, (old + new).count) == ({"x": 1}, 2 * new.count)
    np.testing.assert_array_equal(old.pooled.extent, new.pooled.extent)
    assert old.pooled.shells.keys() == new.pooled.shells.keys() != set()
    for level, shell in old.pooled.shells.items():
        twin = new.pooled.shells[level]
        assert Sums(shell.moments, shell.features).close_to(Sums(twin.moments, twin.features))
    if old.spec.local:
        np.testing.assert_allclose(old.pooled.local, new.pooled.local, rtol=1e-3)


def test_an_old_release_keeps_its_guarantee_and_its_noise():
    old = sc.load(FOLDER / "private.sketch")
    assert (old.privacy.epsilon, old.privacy.delta, list(old.groups)) == (5, 1e-6, ["a", "b"])
    assert 0 < old.summary().noise["count"] < 15
    assert old.mean == pytest.approx([table().y.mean()], abs=0.3)


def test_an_old_summary_gives_its_moments():
    spec = sc.Spec.from_summaries([sc.Summary.load(FOLDER / "summary.json")])
    assert spec.centre == pytest.approx(table()[["x", "y"]].dropna().mean().to_numpy())


def test_old_models_score_rows_as_they_did():
    stored = [json.loads(line) for line in (FOLDER / "models.jsonl").read_text().splitlines()]
    assert [each["model"]["task"] for each in stored] == list(TASKS)
    for each in stored:
        assert sc.risk(table(), each["model"]).estimate == pytest.approx(each["risk_on_rows"])

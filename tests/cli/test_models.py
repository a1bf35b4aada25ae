import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import confusion_matrix

import sketchcore as sc
from sketchcore.tasks import TASKS
from tests.samples import blobs

FLAGS = {
    "boosted": "--target c1 --trees 5",
    "glm": "--target c1",
    "kmeans": "-k 3 --no-standardize",
    "kmedians": "-k 2",
    "gmm": "-k 2 --covariance diagonal",
    "pca": "",
    "nmf": "-k 1 --columns c0",
    "dictionary": "-k 1 --alpha 0.5",
    "linear": "--target c0 --penalty ridge --alpha 2",
    "mlp": "--target c1 --hidden 3,2 --epochs 2",
    "classifier": "--loss hinge --class-weight a=2,b=1",
    "quantiles": "--probabilities 0.1,0.5 --bins 4",
}


@pytest.fixture(scope="module")
def frame():
    rows, labels = blobs(1500, width=2, clusters=3)
    return rows.assign(kind=np.where(labels, "a", "b"), id=[f"{n:05}" for n in range(len(rows))])


@pytest.fixture(scope="module")
def sketch(frame):
    return sc.sketch(frame, sc.Spec.from_data(frame, ["c0", "c1"], by="kind", size=128))


@pytest.fixture(autouse=True)
def files(shell, frame, sketch, monkeypatch):
    frame.to_csv("rows.csv", index=False)
    sketch.save("all.sketch")
    # A sketch keeps its coreset, so handing out the same one spares a decode in each test.
    load = sc.load
    monkeypatch.setattr(sc, "load", lambda path: sketch if load(path).close_to(sketch) else None)


@pytest.mark.parametrize("task", TASKS)
def test_every_task_prints_its_risk_and_saves_a_model(shell, task):
    shown = shell(f"decode all.sketch {task} {FLAGS[task]} -o model.json")
    model = sc.Model.load("model.json")
    assert model.task == task
    assert f"{model.risk.estimate:.6g}" in shown
    assert "verdict" in shown


def test_decode_gives_what_python_gives(shell, sketch):
    found = shell.json("decode all.sketch kmeans -k 2 --columns c1 --groups a --seed 3")
    expected = sc.decode(sketch, "kmeans", k=2, columns=["c1"], groups=["a"], seed=3)
    assert sc.Model.from_dict(found) == expected


def test_coefficients_are_those_of_least_squares(shell, frame):
    expected = LinearRegression().fit(frame[["c1"]], frame["c0"])
    lines = [line.split() for line in shell("decode all.sketch linear --target c0").splitlines()]
    assert lines[1] == ["c1", f"{expected.coef_[0]:.6g}"]
    assert lines[2] == ["(intercept)", f"{expected.intercept_:.6g}"]


def test_sweep_gives_a_model_and_a_falling_risk_for_each_k(shell):
    models = shell.json("decode all.sketch kmeans -k 1-2,3 -o m.json")
    assert [len(model["centers"]) for model in models] == [1, 2, 3]
    risks = [model["risk"]["estimate"] for model in models]
    assert risks == sorted(risks, reverse=True)
    assert json.loads(Path("m-k2.json").read_text()) == models[1]
    assert f"{risks[2]:.6g}" in shell("decode all.sketch kmeans -k 1:3")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("decode all.sketch kmean -k 2", 'no task "kmean"'),
        ("decode all.sketch kmeans", "k: a value is needed"),
        ("decode all.sketch kmeans -k two", "-k takes a whole number"),
        ("decode all.sketch kmeans -k 1-999999999", "at most 64"),
        ("decode all.sketch kmeans -k 0", "greater than or equal to 1"),
        ("decode all.sketch kmeans -k 2 --target c0", 'no option "target"'),
        ("decode all.sketch kmeans -k 2 --columns nope", '"nope"'),
        ("decode all.sketch pca --groups nope", "nope"),
        ("decode all.sketch classifier --groups a", "class"),
        ("decode all.sketch pca -o all.sketch", "is an input"),
        ("coreset all.sketch -o points.xlsx", ".parquet or .csv"),
        ("risk all.sketch", "then the model file"),
        ("risk all.sketch rows.csv", "rows.csv is not a model"),
    ],
)
def test_request_that_cannot_work_names_its_cause(shell, line, cause):
    assert cause in shell.refusal(line)


def test_risk_from_the_sketch_is_close_to_the_exact_risk_from_rows(shell, frame):
    model = shell.json("decode all.sketch kmeans -k 3 -o model.json")
    gaps = (frame[["c0", "c1"]].to_numpy()[:, None] - model["centers"]) / model["scale"]
    truth = (gaps**2).sum(axis=2).min(axis=1).mean()
    exact = shell.json("risk rows.csv model.json")
    assert (exact["kind"], exact["count"]) == ("exact", len(frame))
    assert exact["estimate"] == pytest.approx(truth, rel=1e-9)
    estimated = shell.json("risk all.sketch model.json")
    assert estimated["kind"] == "estimate"
    assert estimated["estimate"] == pytest.approx(truth, rel=0.2)


def test_sites_risks_add_up_to_that_of_the_pooled_rows(shell, frame):
    shell("decode all.sketch classifier --columns c1 -o model.json")
    for site, rows in enumerate((frame[:400], frame[400:])):
        rows.to_parquet(f"{site}.parquet")
        shell(f"risk {site}.parquet model.json -o {site}.json")
    total = shell.json("risk --add 0.json 1.json")
    assert total["estimate"] == pytest.approx(shell.json("risk rows.csv model.json")["estimate"])
    expected = confusion_matrix(frame["kind"], sc.Model.load("model.json").predict(frame))
    assert [[total["confusion"][t].get(p, 0) for p in "ab"] for t in "ab"] == expected.tolist()
    assert "true \\ predicted" in shell("risk --add 0.json 1.json")


@pytest.mark.parametrize("output", ["labels", "labels.parquet"])
def test_predict_keeps_order_and_columns_and_gives_null_for_a_gap(shell, frame, output):
    shell("decode all.sketch kmeans -k 3 -o model.json")
    frame.assign(c0=frame["c0"].mask(frame.index == 7)).to_csv("gaps.csv", index=False)
    written = shell.json(f"predict gaps.csv model.json --keep id -o {output}")
    assert written == {"rows": len(frame), "unscored": 1, "columns": ["id", "cluster"]}
    found = pd.read_parquet(output)
    expected = pd.Series(sc.Model.load("model.json").predict(frame)).mask(frame.index == 7)
    assert found["id"].tolist() == frame["id"].tolist()
    np.testing.assert_array_equal(found["cluster"], expected)


def test_coreset_has_the_tables_count_and_mean(shell, frame):
    shell("coreset all.sketch -o points.csv")
    points = pd.read_csv("points.csv")
    assert list(points) == ["c0", "c1", "kind", "weight"]
    assert points["weight"].sum() == pytest.approx(len(frame))
    mean = np.average(points["c1"], weights=points["weight"])
    assert mean == pytest.approx(frame["c1"].mean(), abs=0.02 * frame["c1"].std())

import csv
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import sketchcore as sc
from sketchcore.decoding import points as cloud
from sketchcore.tasks import TASKS
from sketchcore_service import Selection, ServiceError
from tests.samples import blobs
from tests.service.servers import eventually, refusal, served
from tests.storage.batches import batch, day, rows, spec

OPTIONS = {
    "kmeans": {"k": 3, "standardize": False},
    "kmedians": {"k": 3},
    "gmm": {"k": 3, "covariance": "diagonal"},
    "pca": {"k": 1},
    "nmf": {"k": 1},
    "dictionary": {"k": 2},
    "linear": {"target": "c1", "penalty": "ridge"},
    "mlp": {"target": "c1", "hidden": [4], "epochs": 2},
    "classifier": {"class_weight": {"=1+1": 2}},
    "boosted": {"target": "c1", "trees": 5},
    "glm": {"target": "c1"},
    "quantiles": {"columns": ["c0"]},
}


@pytest.fixture(scope="module")
def frame():
    table, labels = blobs(2000, width=2, clusters=3)
    return (table + 200).assign(kind=np.where(labels == 0, "=1+1", "plain"))


@pytest.fixture(scope="module")
def filled(service, frame):
    collection = service.client.create("filled", sc.Spec.from_data(frame, by="kind", size=128))
    collection.push(frame[:1200], site="a", start=day(0))
    collection.push(frame[1200:], site="b", start=day(1))
    return collection


@pytest.fixture(scope="module")
def total(filled):
    return filled.sketch()


@pytest.mark.parametrize("task", TASKS)
def test_every_task_gives_the_model_that_python_does(filled, total, task):
    model, expected = filled.decode(task, **OPTIONS[task]), sc.decode(total, task, **OPTIONS[task])
    assert type(model) is TASKS[task]
    assert model.risk.estimate == pytest.approx(expected.risk.estimate, rel=0.05, abs=0.01)
    assert filled.risk(model).estimate == pytest.approx(model.risk.estimate)


def test_openapi_shows_each_tasks_own_options(service):
    schemas = service.http.get(f"{service.url}/openapi.json").json()["components"]["schemas"]
    for task, kind in TASKS.items():
        shown = schemas[f"{task.title()}Decode"]["properties"]
        assert set(shown) == {*kind.Options.model_fields, "task", "select"}


@pytest.mark.parametrize(
    ("asked", "chosen"),
    [
        ({"select": Selection(sites=["b"])}, "index >= 1200"),
        ({"select": Selection(end=day(1))}, "index < 1200"),
        ({"select": Selection(groups=["plain"])}, "kind == 'plain'"),
        ({"select": Selection(sites=["a"]), "groups": ["plain"]}, "index < 1200 & kind == 'plain'"),
    ],
)
def test_a_model_is_of_the_selected_rows(filled, frame, asked, chosen):
    own = frame.query(chosen)
    model = filled.decode("linear", target="c1", **asked)
    assert model.coef == pytest.approx(LinearRegression().fit(own[["c0"]], own.c1).coef_)
    assert (model.risk.kind, model.risk.count) == ("exact", len(own))


@pytest.mark.parametrize("label", [1, 1.0, "1"])
def test_a_number_selects_its_group(service, label):
    pool = service.client.create("numbered", spec(by="g"))
    pool.push(rows(0).assign(g=[1] * 30 + [2] * 10), site="a")
    question = {"task": "pca", "select": {"groups": [label]}}
    answer = service.http.post("/collections/numbered/decode", json=question)
    assert answer.json()["risk"]["count"] == 30


def test_a_model_written_by_hand_gets_its_risk(filled, frame):
    line = {"task": "linear", "columns": ["c0"], "target": "c1", "coef": [2], "intercept": -1}
    own = frame[1200:]
    exact = ((own.c1 - 2 * own.c0 + 1) ** 2).mean()
    assert filled.risk(line, Selection(sites=["b"])).estimate == pytest.approx(exact)
    centres = frame[["c0", "c1"]].to_numpy()[:4]
    risk = filled.risk({"task": "kmeans", "columns": ["c0", "c1"], "centers": centres})
    squares = ((frame[["c0", "c1"]].to_numpy()[:, None] - centres) ** 2).sum(axis=2)
    assert risk.kind == "estimate"
    assert risk.estimate == pytest.approx(squares.min(axis=1).mean(), rel=0.05)


def test_a_sweep_gives_each_k_in_order(filled):
    models = filled.sweep("kmeans", [3, 1, 2])
    assert [len(model.centers) for model in models] == [3, 1, 2]
    assert np.argsort([model.risk.estimate for model in models]).tolist() == [0, 2, 1]


def test_a_coreset_is_the_same_in_each_format_and_csv_runs_no_formula(service, filled, frame):
    path = "/collections/filled/coreset"
    plain, table = service.http.post(path).json(), filled.coreset().to_pandas()
    text = service.http.post(path, json={"format": "csv"}).text
    for other in (table, pd.read_csv(io.StringIO(text))):
        np.testing.assert_allclose(other[["c0", "c1"]], plain["points"])
        np.testing.assert_allclose(other["weight"], plain["weights"])
    weights = table.groupby("kind").weight.sum().to_dict()
    assert weights == pytest.approx(frame.kind.value_counts().to_dict())
    assert plain["groups"] == list(table.kind)
    assert {line["kind"] for line in csv.DictReader(io.StringIO(text))} == {"'=1+1", "plain"}


def test_synthetic_rows_are_drawn_from_the_coreset(service, filled, frame):
    drawn = filled.coreset(rows=300).to_pandas()
    assert (list(drawn), len(drawn)) == (list(frame), 300)
    assert set(drawn.c0) <= set(filled.coreset()["c0"].to_pylist())
    assert drawn.kind.eq("plain").mean() == pytest.approx(frame.kind.eq("plain").mean(), abs=0.01)
    path = "/collections/filled/coreset"
    assert len(service.http.post(path, json={"rows": 7, "format": "csv"}).text.splitlines()) == 8
    for body, cause in (({"rows": 7}, "csv"), ({"rows": 10**7, "format": "csv"}, "1000000")):
        status, detail = refusal(service.http.post(path, json=body))
        assert (status, cause in detail) == (422, True)


def test_a_classifier_of_a_condition_is_fitted_and_scored(filled, frame):
    model = filled.decode("classifier", target="c1 > 250")
    assert (model.columns, model.classes) == (["c0"], ["false", "true"])
    assert filled.risk(model).accuracy == pytest.approx(sc.risk(frame, model).accuracy, abs=0.03)


def test_a_coreset_is_decoded_once_until_its_selection_changes(pool, monkeypatch):
    decoded, decode = [], cloud._decode
    monkeypatch.setattr(
        cloud, "_decode", lambda sketch, *how: decoded.append(sketch.count) or decode(sketch, *how)
    )
    only_a = Selection(sites=["a"])
    pool.push(batch(0, 200), site="a")
    model = pool.decode("kmeans", k=2)
    pool.coreset()  # k-means on numbers has a coreset of its own.
    first = len(decoded)
    pool.push(batch(1), site="b")
    pool.risk(model, only_a)
    pool.coreset(only_a)
    assert len(decoded) == first > 0
    pool.push(batch(2), site="a")
    assert sum(pool.coreset(only_a)["weight"].to_pylist()) == pytest.approx(240)


KMEANS = {"task": "kmeans", "k": 2}
CENTRES = {"task": "kmeans", "columns": ["c0"], "centers": [[1]]}


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("decode", {"task": "svm"}, 422, "kmeans"),
        ("decode", {"k": 2}, 422, "task"),
        ("decode", {"task": "kmeans"}, 422, "k: a value is needed"),
        ("decode", KMEANS | {"clusters": 3}, 422, "clusters"),
        ("decode", KMEANS | {"k": 900, "select": {"sites": ["b"]}}, 422, "only 800 rows"),
        ("decode", KMEANS | {"columns": ["height"]}, 422, "height"),
        ("decode", KMEANS | {"select": {"sites": ["c"]}}, 404, '"c"'),
        ("decode", KMEANS | {"select": {"groups": ["odd"]}}, 422, '"odd"'),
        ("decode", KMEANS | {"select": {"start": "2031-01-01T00:00:00Z"}}, 422, "no rows"),
        ("decode", KMEANS | {"groups": ["plain"], "select": {"groups": ["plain"]}}, 422, "both"),
        ("decode", {"task": "classifier", "groups": ["plain"]}, 422, "class"),
        ("sweep", KMEANS | {"k": list(range(1, 100))}, 422, "at most 64"),
        ("sweep", {"task": "linear", "k": [1]}, 422, "kmeans"),
        ("risk", {"model": CENTRES | {"columns": ["height"]}}, 422, "height"),
        ("risk", {"model": CENTRES | {"centers": [[1, 2]]}}, 422, "shape"),
        ("risk", {"model": CENTRES | {"centers": [[1], [1, 2]]}}, 422, "centers"),
        ("risk", {"model": CENTRES | {"centers": [[1e300]]}}, 422, "overflows"),
        ("coreset", {"format": "xlsx"}, 422, "parquet"),
    ],
)
def test_a_question_with_no_answer_is_refused_by_cause(service, filled, route, body, status, cause):
    answer = refusal(service.http.post(f"/collections/filled/{route}", json=body))
    assert answer[0] == status
    assert cause in answer[1]


def test_the_minimum_row_count_holds_for_every_question(pool):
    pool.push(rows(0), site="a")
    pool.push(rows(1, 200), site="b")
    pool.set_policy(min_rows=100)
    model, few = pool.decode("pca"), Selection(sites=["a"])
    for ask in (
        lambda: pool.decode("pca", select=few),
        lambda: pool.sweep("pca", [1], select=few),
        lambda: pool.risk(model, few),
        lambda: pool.coreset(few),
        lambda: pool.sketch(few),
        lambda: pool.info(few),
    ):
        with pytest.raises(ServiceError, match="100 rows"):
            ask()


def test_a_full_pool_says_when_to_retry_and_holds_up_nothing_else(tmp_path, monkeypatch):
    release, decode = threading.Event(), sc.decode
    monkeypatch.setattr(
        sc, "decode", lambda *given: release.wait(60) and decode(*given), raising=False
    )
    with (
        served(tmp_path, heavy_workers=1, heavy_queue=1) as running,
        ThreadPoolExecutor() as threads,
    ):
        pool = running.client.create("pool", spec())
        pool.push(batch(0), site="a")
        admitted = [threads.submit(pool.decode, "pca") for _ in range(2)]
        try:
            eventually(lambda: '"heavy"} 2' in running.http.get(f"{running.url}/metrics").text)
            busy = running.http.post("/collections/pool/coreset")
            assert (refusal(busy)[0], busy.headers["retry-after"]) == (429, "2")
            assert pool.push(batch(1), site="a").outcome == "added"
            assert pool.info().count == 80
        finally:
            release.set()
        assert [one.result().task for one in admitted] == ["pca", "pca"]
        assert pool.decode("pca").risk.count == 80

"""Models kept by name, their served predictions, and the monitors that name them."""

import io
from datetime import timedelta

import onnxruntime
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Store, models
from sketchcore_service import Client, Selection, ServiceError
from sketchcore_service.server.routes import stored_models
from tests.cli.conftest import shell  # noqa: F401
from tests.service.servers import eventually, refusal, served
from tests.service.test_monitors import WEEK, hooked, listening
from tests.storage.batches import day, files, rows, spec


def line(slope):
    fields = {"task": "linear", "columns": ["x"], "target": "y", "coef": [slope], "intercept": 1}
    return sc.Model.from_dict(fields)


@pytest.fixture
def predict(service, pool):
    pool.save_model("a line", line(2))
    path = f"/collections/{pool.name}/models/a line/predict"
    return lambda **request: service.http.post(path, **request)


@pytest.mark.parametrize(
    "body",
    [
        b"id,x\n007,1\n8,\n9,-3\n",
        b"id;X\r\n007;1\r\n8;NA\r\n9;-3\r\n",
        b'[{"id": "007", "x": 1}, {"id": "8", "x": null}, {"x": -3, "id": "9"}]',
        pd.DataFrame({"id": ["007", "8", "9"], "x": [1, None, -3]}).to_parquet(),
    ],
)
def test_each_row_gets_its_prediction_in_order(predict, body):
    answer = predict(content=body, params={"keep": "id"}).json()
    assert [list(row.values()) for row in answer["predictions"]] == [
        ["007", 3],
        ["8", None],
        ["9", -5],
    ]
    assert (answer["unscored"], answer["fingerprint"]) == (1, line(2).fingerprint)
    assert 'null. One has no "x".' in answer["warnings"][0]


def test_one_row_and_files_as_answers(predict):
    assert predict(json={"x": 2}).json()["predictions"] == [{"predicted_y": 5}]
    sent = {"json": [{"x": 0, "id": "=1+1"}]}
    written = predict(**sent, params={"output": "csv", "keep": "id"}).text
    assert written.splitlines()[1] == '"\'=1+1",1'
    table = pd.read_parquet(io.BytesIO(predict(**sent, params={"output": "parquet"}).content))
    assert table.predicted_y.tolist() == [1]


def test_rows_that_cannot_be_answered_are_refused(predict, monkeypatch):
    assert '"x"' in refusal(predict(json=[{"z": 1}]))[1]
    monkeypatch.setattr(stored_models, "MAX_PREDICTED_CELLS", 2)
    assert refusal(predict(json=[{"x": 1}] * 3))[0] == 413


def test_a_private_collection_scores_no_rows(service):
    pool = service.client.create("private", spec(), private=True)
    pool.save_model("line", line(2))
    answer = service.http.post("/collections/private/models/line/predict", json=[{"x": 1}])
    assert "takes no rows" in refusal(answer)[1]


def test_models_outlive_the_service_and_leave_no_file_behind(tmp_path, monkeypatch):
    with served(tmp_path) as service:
        pool = service.client.create("pool", spec())
        for name, slope in [("a", 1), ("b", 2), ("a", 3), ("c", 4)]:
            pool.save_model(name, line(slope))
        pool.delete_model("c")
        with pytest.raises(ServiceError, match='no stored model "c"'):
            pool.model("c")
    collection = Store(tmp_path).collection("pool")
    assert [collection.models.get(one.name) for one in collection.models.all()] == [
        line(3),
        line(2),
    ]
    first, _ = files(tmp_path, "models")
    first.with_name("0" * 26).write_bytes(b"left by a crash")
    monkeypatch.setattr(models, "ORPHAN_SECONDS", -1)
    collection.compact(thorough=True)
    assert (len(files(tmp_path, "models")), list(collection.verify())) == (2, [])
    first.write_bytes(b"damaged")
    assert len(list(collection.verify())) == 1


def test_a_monitor_follows_the_model_that_it_names_and_sends_no_past(tmp_path):
    def days(numbers):
        tables = (rows(at, 300).assign(at=day(at) + timedelta(hours=1)) for at in numbers)
        return pd.concat(
            t.eval(f"y = x * {1 if n < 8 else -1} + y / 4")
            for n, t in zip(numbers, tables, strict=True)
        )

    def checks():
        return {reason.check for alarm in pool.alarms() for reason in alarm.reasons}

    with listening() as (url, received), hooked(tmp_path, url) as service:
        pool = service.client.create("pool", spec())
        pool.push(days(range(10)), site="a", time_column="at")
        settings = {"reference": WEEK, "select": Selection(end=day(10)), "model": "line"}
        with pytest.raises(ServiceError, match='no stored model "line"'):
            pool.save_monitor("daily", **settings)
        pool.save_model("line", line(0))
        pool.save_monitor("daily", **settings)
        assert "risk" not in checks()
        pool.save_model("line", line(1))
        eventually(lambda: "risk" in checks())
        assert (received, pool.monitors()[0].unsent) == ([], 0)
        with pytest.raises(ServiceError, match='monitor "daily" checks'):
            pool.delete_model("line")
        token = Store(tmp_path).tokens.create("site", collection="pool", site="a")[0]
        with Client(service.url, token) as site, pytest.raises(ServiceError, match="no stored"):
            site.collection("pool").drift(last=5, select=Selection(sites="a"), model="line")


def test_the_shell_stores_scores_and_exports(shell, service, pool):  # noqa: F811
    url = f"{service.url}/v1/collections/{pool.name}"
    line(2).save("line.json")
    rows(0).to_csv("rows.csv", index=False)
    shell(f"model save {url} line line.json")
    assert shell(f"model list {url}").split()[-5:-3] == ["line", "linear"]
    shell(f"model get {url} line -o copy.json")
    assert sc.Model.load("copy.json") == line(2)
    shell(f"predict rows.csv {url}/models/line -o scores.csv")
    expected = pytest.approx(2 * rows(0).x + 1)
    assert pd.read_csv("scores.csv").predicted_y.tolist() == expected
    assert shell.json(f"risk rows.csv {url}/models/line")["kind"] == "exact"
    shell(f"export {url}/models/line -o line.onnx")
    fetched = service.http.get(f"/collections/{pool.name}/models/line", params={"format": "onnx"})
    for content in ("line.onnx", fetched.content):
        session = onnxruntime.InferenceSession(content)
        assert session.run(None, {"x": rows(0).x.to_numpy()})[0] == expected
    assert "End its name in .onnx" in shell.refusal("export line.json -o line.pkl")
    shell(f"model delete {url} line")
    assert pool.models() == []

"""Streams, splits and releases from Python, against a real service."""

import pickle
import threading
import uuid
from contextlib import closing
from functools import partial

import pandas as pd
import pytest

import sketchcore as sc
from sketchcore_service import ServiceError
from sketchcore_service.cli import _spell, invoke
from sketchcore_service.cli.console import run
from sketchcore_service.client.connection import Connection
from tests.storage.batches import batch, day, pooled, rows, spec


def hourly(count):
    return rows(0, count).assign(at=pd.date_range("2024-01-01", periods=count, freq="h", tz="UTC"))


@pytest.fixture
def private(service):
    return service.client.create(uuid.uuid4().hex, spec(), budget_epsilon=1, budget_period="day")


def test_a_push_splits_rows_by_the_days_of_a_zone(pool):
    pool.push(hourly(48), site="a", time_column="at", zone="Asia/Tokyo")
    assert [one.count for one in pool.contributions()] == [15, 24, 9]
    assert pool.sketch().close_to(sc.sketch(hourly(48), spec()))


def test_a_followed_stream_that_starts_over_adds_only_its_new_rows(pool):
    receipts = []
    for length, added in ((2, 80), (3, 40), (3, 0)):
        stream = map(rows, range(length))
        assert pool.follow(stream, site="a", flush_rows=50, on_receipt=receipts.append) == added
        assert pool.sketch().close_to(pooled(range(length)))
    assert [receipt.count for receipt in receipts[:2]] == [50, 30]


def test_a_stopped_stream_pushes_every_row_that_it_took(pool):
    stop, seeds = threading.Event(), []

    def endless():
        while True:
            seeds.append(len(seeds))
            yield rows(seeds[-1])

    added = pool.follow(
        endless(), site="a", flush_rows=70, stop=stop, on_receipt=lambda _: stop.set()
    )
    assert added == 40 * len(seeds)
    assert pool.sketch().close_to(pooled(seeds))


def test_a_stream_reports_the_rows_that_it_leaves_out(pool):
    frame = hourly(30)
    frame.loc[:2, "at"] = pd.NaT
    with pytest.warns(sc.SketchWarning, match="3 rows have no time"):
        read = sc.ReadOptions(malformed="missing")
        assert pool.follow(frame, site="a", flush_rows=30, time_column="at", read=read) == 27


def test_a_released_frame_is_noisy_and_a_retry_spends_nothing(private, tmp_path):
    options = {"site": "a", "id": "one", "epsilon": 1, "outbox": str(tmp_path)}
    options |= {"time_column": "at", "start": day(0), "end": day(3)}
    receipts = [private.push(hourly(48), **options) for _ in range(2)]
    assert [receipt.outcome for receipt in receipts] == ["added", "replayed"]
    assert private.info().kind == "noisy"
    assert [one.epsilon for one in private.budget("a").spent] == pytest.approx([1, 1, 1])
    with pytest.raises(sc.SketchError, match=r"has changed.*replace=True"):
        private.push(hourly(47), **options)


def test_python_and_the_shell_know_a_release_by_the_same_name(service, private, tmp_path):
    rows(0, 3000).to_csv(file := tmp_path / "a.csv", index=False)
    start, url = "2024-01-01T09:00:00+09:00", f"{service.url}/v1/collections/{private.name}"
    flags = ["--site", "a", "--epsilon", "1", "--time", start, "--outbox", str(tmp_path)]
    assert invoke(["push", str(file), url, *flags]) == 0
    receipt = private.push(file, site="a", epsilon=1, start=start, outbox=tmp_path)
    assert receipt.outcome == "replayed"


@pytest.mark.parametrize(
    ("method", "data", "options", "advice"),
    [
        ("push", rows, {"delta": 1e-6}, "epsilon="),
        ("push", batch, {"epsilon": 1}, "leave out epsilon="),
        ("push", batch, {"time_column": "at"}, "leave out time_column="),
        ("push", rows, {"period": "hour"}, "time_column="),
        ("push", rows, {"time_column": "at", "start": day(0)}, "not both"),
        ("follow", rows, {}, "flush_rows="),
        ("follow", rows, {"flush_rows": -1}, "greater than 0"),
        ("follow", rows, {"flush_rows": 5, "start": "2024-01-01T00:00"}, "zone"),
    ],
)
def test_options_that_do_not_fit_send_nothing(
    pool, method, data, options, advice, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with pytest.raises(sc.SketchError, match=advice):
        getattr(pool, method)(data(0), site="a", **options)
    assert pool.summary().count == 0


def test_the_services_advice_is_spelled_for_python_and_for_the_shell(service, pool, capsys):
    path, content = f"collections/{pool.name}/sites/a/rows", "x,y\n1,2\n3,4\n12-34,5\n"
    with closing(Connection(service.url, None, patience=0)) as connection:
        upload = partial(connection.send, "POST", path, content=content)
        with pytest.raises(ServiceError, match=r'read=ReadOptions\(na="12-34"\)') as refusal:
            upload()
        assert run(upload, partial(_spell, ["push"])) == 1
    assert "--na 12-34" in capsys.readouterr().err
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (copy.status, copy.advice) == (422, refusal.value.advice)

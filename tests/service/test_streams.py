"""A stream counts each row once, however it is stopped and started again."""

import gzip
import os
import signal
import threading
import time
import uuid
import warnings
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore_service import ServiceError
from sketchcore_service.cli import invoke
from sketchcore_service.client.connection import Connection
from tests.service.servers import eventually
from tests.storage.batches import rows, spec

LOG = rows(0, 3100).assign(at=pd.date_range("2024-01-01", periods=3100, freq="min", tz="UTC"))
STOP = object()


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("sketchcore_service.counting.streams._LIVE_SECONDS", 0.5)
    monkeypatch.setattr("sketchcore_service.counting.streams._DRAIN_SECONDS", 0.5)


def text(start, stop, header=None):
    return LOG[start:stop].to_csv(index=False, header=not start if header is None else header)


def holds(pool, frame):
    return pool.sketch().close_to(sc.sketch(frame, pool.spec))


@pytest.fixture(params=["shell", "python"])
def follow(request, service, pool, tmp_path, capsys):
    """Follow a pipe that is fed texts, pauses in seconds, and STOP. Return what was said."""
    os.mkfifo(pipe := tmp_path / "pipe")

    def run(*script, **options):
        stop = threading.Event()
        options = options or {"flush_rows": 1000}

        def feed():
            with suppress(BrokenPipeError), pipe.open("wb", buffering=0) as sink:
                for step in script:
                    if step is STOP and request.param == "shell":
                        os.kill(os.getpid(), signal.SIGTERM)
                    elif step is STOP:
                        stop.set()
                    elif isinstance(step, str):
                        sink.write(step.encode())
                    else:
                        time.sleep(step)

        feeder = threading.Thread(target=feed, daemon=True)
        feeder.start()
        if request.param == "python":
            with warnings.catch_warnings(action="always", record=True) as caught:
                pool.follow(pipe, site="a", stop=stop, **options)
            said = " ".join(str(warning.message) for warning in caught)
        else:
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            url = f"{service.url}/v1/collections/{pool.name}"
            assert invoke(["push", str(pipe), url, "--site", "a", *flags]) == 0
            said = capsys.readouterr().err
        feeder.join()
        return said

    return run


def test_a_pause_during_the_replay_adds_nothing(follow, pool):
    follow(text(0, 3000), flush_seconds=1)
    follow(text(0, 1500), 1.5, text(1500, 3000), flush_seconds=1)
    assert holds(pool, LOG[:3000])


def test_a_stop_during_the_replay_adds_nothing(follow, pool):
    follow(text(0, 3000))
    assert "nothing was sent" in follow(text(0, 1500), 0.1, STOP)
    follow(text(0, 3000))
    assert holds(pool, LOG[:3000])


@pytest.mark.parametrize("flush", [{"flush_rows": 1000}, {"flush_seconds": 1}])
def test_retracted_rows_stay_out_and_new_ones_count(follow, pool, flush):
    follow(text(0, 3000))
    assert pool.retract("a", pool.contributions()[0].batch).count == 1000
    follow(text(0, 3100), **flush)
    assert pool.summary().count == 2100
    assert holds(pool, LOG[1000:])


@pytest.mark.parametrize("start", [1234, 2990])
def test_a_pipe_that_starts_inside_a_stream_is_refused_and_the_advice_works(pool, start):
    pool.follow(chunks(LOG[:3000]), site="a", flush_rows=1000)
    with pytest.raises(sc.DataError, match=f"the first {3000 - start:,} are already counted"):
        pool.follow(chunks(LOG[start:]), site="a", flush_rows=40)
    for added in (100, 0):
        assert pool.follow(chunks(LOG[3000:]), site="a", flush_rows=40) == added
    assert holds(pool, LOG)


def test_a_pipe_that_lies_inside_a_stream_is_refused(pool):
    pool.follow(chunks(LOG[:3000]), site="a", flush_rows=1000)
    with pytest.raises(ServiceError, match="shares rows"):
        pool.follow(chunks(LOG[500:1500]), site="a", flush_rows=40)


def test_a_line_counts_only_once_it_is_whole(follow, pool):
    cut = text(0, 100) + text(100, 101)[:25]
    assert "no line end" in follow(cut)
    assert pool.summary().count == 100
    follow(text(0, 200))
    assert holds(pool, LOG[:200])


def test_only_the_late_row_is_held_back_and_it_counts_once_it_has_company(follow, pool):
    pool.set_policy(min_rows=10)
    late = rows(1, 10).assign(at=pd.Timestamp("2023-06-01", tz="UTC"))
    lines = late.to_csv(index=False, header=False).splitlines(keepends=True)
    first = text(0, 500) + lines[0] + text(500, 3000)
    options = {"flush_rows": 1000, "time_column": "at", "period": "month"}
    for _ in range(2):
        said = follow(first, **options)
        assert holds(pool, LOG[:2999]) and "2 rows were held back" in said
    for _ in range(2):
        assert "held back" not in follow(first, *lines[1:], text(3000, 3100), **options)
        assert holds(pool, pd.concat([LOG, late]))


def chunks(frame, size=250):
    return (frame[at : at + size] for at in range(0, len(frame), size))


def test_only_the_rare_group_is_held_back(service):
    pool = service.client.create(uuid.uuid4().hex, spec(by="g", extremes=False), min_rows=10)
    frame = LOG.assign(g=np.where(LOG.index % 300 == 7, "rare", "common"))
    with pytest.warns(sc.SketchWarning, match="7 rows were held back"):
        pool.follow(chunks(frame[:2000]), site="a", flush_rows=500)
    assert pool.sketch().groups == {"common": 1993}
    pool.follow(chunks(frame), site="a", flush_rows=5000)
    assert holds(pool, frame)


def test_a_stream_sends_what_came_before_a_bad_row(pool):
    with pytest.raises(sc.DataError, match="oops"):
        pool.follow(iter([LOG[:40], LOG[:1].assign(x="oops")]), site="a", flush_rows=100)
    assert holds(pool, LOG[:40])


def test_a_stream_keeps_its_place_after_its_rows_expire(pool):
    start = datetime.now(UTC) - timedelta(days=10)
    pool.follow(chunks(LOG[:3000]), site="a", flush_rows=1000, start=start)
    pool.set_policy(retention_days=5)
    assert pool.follow(chunks(LOG), site="a", flush_rows=1000) == 100
    assert holds(pool, LOG[3000:])


def test_rows_past_the_retention_do_not_stop_a_stream(pool):
    pool.set_policy(retention_days=5)
    frame = LOG.assign(at=LOG["at"].where(LOG.index < 3000, pd.Timestamp.now("UTC")))
    with pytest.warns(sc.SketchWarning, match="retention"):
        assert pool.follow(chunks(frame), site="a", flush_rows=1000, time_column="at") == 100


@pytest.mark.parametrize("edit", ["first row", "middle row", "rows in front"])
def test_a_stream_that_was_edited_is_refused_and_the_advice_works(pool, edit):
    pool.follow(chunks(LOG[:3000]), site="a", flush_rows=1000)
    edited = LOG.assign(x=LOG.x.mask(LOG.index == (0 if edit == "first row" else 1500), 0))
    edited = pd.concat([rows(1), LOG]) if edit == "rows in front" else edited
    with pytest.raises(sc.DataError, match=r"differ from it.*id=") as refusal:
        pool.follow(chunks(edited), site="a", flush_rows=1000)
    assert pool.retract("a", str(refusal.value).split('"')[3]).count == 3000
    pool.follow(chunks(edited), site="a", flush_rows=1000, id="edited")
    assert holds(pool, edited)


def test_streams_of_other_names_or_other_rows_all_count(pool):
    for id, frame in [("p", LOG[:100]), ("p", LOG[200:400]), (None, LOG[100:200])]:
        assert pool.follow(chunks(frame), site="a", flush_rows=70, id=id) == len(frame)
    with pytest.raises(ServiceError, match='"p"'):
        pool.follow(chunks(LOG[:100]), site="a", flush_rows=70, id="q")
    assert pool.follow(chunks(LOG[:100]), site="a", flush_rows=70, id="q", append=True) == 100
    assert pool.retract("a", "p").count == 300


def test_equal_readings_at_other_times_are_other_rows(pool):
    flat = LOG.assign(x=1.0, y=0.0)
    for frame, added in [(flat[:100], 100), (flat[100:300], 200), (flat[100:350], 50)]:
        assert pool.follow(chunks(frame, 30), site="a", flush_rows=70, time_column="at") == added


def test_a_batch_whose_answer_was_lost_counts_once(pool, monkeypatch):
    send = Connection.send

    def twice(self, method, path, **request):
        send(self, method, path, **request)
        return send(self, method, path, **request)

    monkeypatch.setattr(Connection, "send", twice)
    pool.follow(chunks(LOG), site="a", flush_rows=1000)
    assert holds(pool, LOG)


def test_of_two_readers_of_one_stream_the_slower_is_refused(pool):
    def overtake(receipt):
        pool.follow(chunks(LOG), site="a", flush_rows=700)

    with pytest.raises(ServiceError, match="another reader"):
        pool.follow(chunks(LOG), site="a", flush_rows=1000, on_receipt=overtake)
    assert holds(pool, LOG)


def test_a_file_can_be_pushed_and_then_followed(pool, tmp_path):
    (file := tmp_path / "a.csv").write_text(text(0, 1000))
    pool.push(file, site="a")
    file.write_text(text(0, 2000))
    assert pool.follow(file, site="a", flush_rows=700) == 1000
    file.write_text(text(0, 3000))
    assert pool.push(file, site="a").new == 1000
    assert holds(pool, LOG[:3000])


@contextmanager
def tailing(pool, path, **options):
    stop, failures = threading.Event(), []

    def run():
        try:
            pool.follow(path, site="a", tail=True, flush_seconds=0.1, stop=stop, **options)
        except Exception as error:
            failures.append(error)

    def reaches(count):
        eventually(lambda: failures or pool.summary().count >= count, 30)
        assert (failures, pool.summary().count) == ([], count)

    (thread := threading.Thread(target=run)).start()
    try:
        yield reaches
    finally:
        stop.set()
        thread.join()
    assert failures == []


def append(path, content):
    with path.open("a") as file:
        file.write(content)


def test_a_followed_file_outlasts_rotation_truncation_and_restarts(pool, tmp_path):
    (log := tmp_path / "app.csv").write_text(text(0, 1000))
    with tailing(pool, log) as reaches:
        reaches(1000)
        old = log.rename(tmp_path / "app.csv.1")
        log.touch()
        append(old, text(1000, 1100))  # The writer has not yet opened the new file.
        append(log, text(1100, 1103, header=True))
        reaches(1103)
        append(log, text(1103, 1500))
        reaches(1500)
        log.write_text(text(1500, 2500))  # Truncated, with no header, and at once longer.
        reaches(2500)
    # While nothing follows it, it grows, and is rotated twice.
    append(log, text(2500, 2600))
    (tmp_path / "app.csv.3.gz").write_bytes(gzip.compress(log.read_bytes()))
    time.sleep(0.02)
    (tmp_path / "app.csv.2").write_text(text(2600, 2700, header=True))
    log.write_text(text(2700, 3000, header=True))
    for _ in range(2):
        with tailing(pool, log) as reaches:
            append(log, text(3000 + 50 * _, 3050 + 50 * _))
            reaches(3050 + 50 * _)
    assert holds(pool, LOG)


def test_rows_held_back_at_a_rotation_count_with_the_next_file(pool, tmp_path):
    pool.set_policy(min_rows=10)
    (log := tmp_path / "app.csv").write_text(text(0, 100))
    with tailing(pool, log) as reaches:
        reaches(100)
        append(log, text(100, 104))
        log.rename(tmp_path / "app.csv.1")
        log.write_text(text(104, 200, header=True))
        reaches(200)
    with tailing(pool, log) as reaches:
        append(log, text(200, 300))
        reaches(300)
    assert holds(pool, LOG[:300])


def test_the_shell_follows_a_file_until_it_is_told_to_stop(service, pool, tmp_path, capsys):
    (log := tmp_path / "app.jsonl").write_text("")
    lines = rows(0, 300).round(6)

    def write():
        try:
            append(log, lines[:200].to_json(orient="records", lines=True))
            eventually(lambda: pool.summary().count == 200)
            log.rename(tmp_path / "app.jsonl.1")
            log.write_text(lines[200:].to_json(orient="records", lines=True))
            eventually(lambda: pool.summary().count == 300)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    flags = [f"{service.url}/v1/collections/{pool.name}", "--site", "a", "--flush-seconds", "0.1"]
    assert invoke(["push", "--follow", str(tmp_path / "absent"), *flags]) == 1
    assert "absent" in capsys.readouterr().err
    threading.Thread(target=write).start()
    assert invoke(["push", "--follow", str(log), *flags]) == 0
    assert holds(pool, lines)

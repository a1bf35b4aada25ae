import json
import subprocess
import sys
import threading

import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service.cli import invoke
from tests.s3 import free_ports
from tests.service.servers import COMMAND, ServiceProcess, eventually
from tests.storage.batches import batch, day, files, pooled, rounded_otherwise, rows, spec


@pytest.fixture
def push(service, pool, capsys):
    def run(*arguments):
        url = f"{service.url}/v1/collections/{pool.name}"
        status = invoke(["push", str(arguments[0]), url, "--site", "a", *map(str, arguments[1:])])
        return status, *capsys.readouterr()

    return run


def test_a_table_and_its_sketch_are_one_contribution(push, pool, tmp_path):
    rows(0).to_csv(tmp_path / "a.csv", index=False)
    rounded_otherwise(0).save(tmp_path / "a.sketch")
    assert "Added 40 rows" in push(tmp_path / "a.csv")[1]
    assert "Already counted" in push(tmp_path / "a.sketch")[1]
    assert pool.sketch().close_to(batch(0))


def test_a_push_carries_its_time_and_replaces_only_when_told(push, pool, tmp_path):
    for seed in range(2):
        batch(seed).save(tmp_path / f"{seed}.sketch")
    place = ["--id", "one", "--time", "2024-01-02T09:00", "--zone", "Asia/Tokyo"]
    assert push(tmp_path / "0.sketch", *place)[0] == 0
    status, _, error = push(tmp_path / "1.sketch", *place)
    assert (status, error.count("\n"), "replace" in error) == (1, 1, True)
    receipt = json.loads(push(tmp_path / "1.sketch", *place, "--replace", "--json")[1])
    assert receipt["outcome"] == "replaced"
    assert [one.start for one in pool.contributions()] == [day(1)]


def test_a_push_splits_by_time(push, pool, tmp_path):
    frame = rows(0, 25).assign(at=pd.date_range("2024-01-01", periods=25, freq="h"))
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert push(tmp_path / "a.csv", "--time-column", "at")[0] == 0
    assert [one.count for one in pool.contributions()] == [24, 1]


def test_equal_batches_of_a_stream_all_count_and_a_rerun_adds_nothing(push, pool, tmp_path):
    pd.concat([rows(0), rows(0), rows(1, 15)]).to_csv(tmp_path / "a.csv", index=False)
    for _ in range(2):
        assert push(tmp_path / "a.csv", "--flush-rows", 40)[0] == 0
        assert sorted(one.count for one in pool.contributions()) == [15, 40, 40]


@pytest.mark.parametrize("split", [(), ("--time-column", "at")])
def test_a_stream_that_starts_over_adds_only_its_new_rows(push, pool, tmp_path, split):
    frame = rows(0, 200).assign(at=pd.date_range("2024-01-01", periods=200, freq="h"))
    runs = {55: ("--flush-rows", 40), 90: ("--flush-seconds", 60), 200: ("--flush-rows", 7)}
    for length, flush in runs.items():
        frame[:length].to_csv(tmp_path / "a.csv", index=False)
        assert push(tmp_path / "a.csv", *flush, *split)[0] == 0
        assert pool.sketch().close_to(sc.sketch(frame[:length], spec()))


def test_another_stream_loses_nothing_to_an_earlier_one(push, pool, tmp_path):
    for seed in range(2):
        rows(seed).to_csv(tmp_path / "a.csv", index=False)
        assert push(tmp_path / "a.csv", "--flush-rows", 15)[0] == 0
    assert pool.sketch().close_to(pooled(range(2)))


def test_a_followed_pipe_outlasts_the_service_and_flushes_when_stopped(tmp_path):
    service = ServiceProcess(tmp_path, port=free_ports(1)[0])
    Store(tmp_path).create("pool", spec())
    collection = Store(tmp_path).collection("pool")
    url = f"http://127.0.0.1:{service.port}/v1/collections/pool"
    command = [*COMMAND, "push", "-", url, "--site", "a", "--flush-seconds", "1"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with service, subprocess.Popen(command, text=True, **pipes) as follower:
        watchdog = threading.Timer(120, follower.kill)
        watchdog.start()

        def feed(seed):
            follower.stdin.write(rows(seed).to_csv(index=False, header=seed == 0))
            follower.stdin.flush()

        try:
            feed(0)
            eventually(lambda: collection.summary().count == 40)
            service.kill()
            feed(1)
            assert "Trying again" in follower.stderr.readline()
            service.start()
            eventually(lambda: collection.summary().count == 80)
            feed(2)
            follower.terminate()
            assert follower.wait() == 0
        finally:
            watchdog.cancel()
            follower.kill()
    assert collection.sketch().close_to(pooled(range(3)))


def test_a_service_that_stays_away_is_one_line(tmp_path, capsys):
    batch(0).save(tmp_path / "a.sketch")
    url = f"http://127.0.0.1:{free_ports(1)[0]}/v1/collections/pool"
    assert invoke(["push", str(tmp_path / "a.sketch"), url, "--site", "a", "--patience", "0"]) == 1
    assert capsys.readouterr().err.startswith("Error: Cannot reach")


def test_a_setting_comes_from_its_flag_or_else_its_variable(monkeypatch):
    started = []
    monkeypatch.setattr(
        "sketchcore_service.server.serve", lambda settings, _: started.append(settings)
    )
    monkeypatch.setattr("sketchcore_service.server.log_as_json", lambda level: None)
    for name, value in {"STORE": "here", "CACHE_MB": "7", "PORT": "1"}.items():
        monkeypatch.setenv(f"SKETCHCORE_{name}", value)
    assert invoke(["serve", "--port", "2"]) == 0
    assert [(one.store, one.cache_mb, one.port) for one in started] == [("here", 7, 2)]


def test_the_service_starts_without_the_slow_libraries():
    code = "import sys; from sketchcore_service.server import serve; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"distributed", "numba", "pandas", "scipy.stats", "sklearn"} & set(loaded)


def test_tokens_are_made_hashed_listed_and_revoked(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SKETCHCORE_STORE", str(tmp_path))
    assert invoke(["token", "create", "--role", "admin", "--label", "ops"]) == 0
    secret = capsys.readouterr().out.strip()
    assert not any(secret[-20:].encode() in path.read_bytes() for path in files(tmp_path, "log"))
    invoke(["token", "list", "--json"])
    (listed,) = json.loads(capsys.readouterr().out)
    assert Store(tmp_path).tokens.check(secret)[0].label == listed["label"] == "ops"
    assert invoke(["token", "revoke", listed["id"]]) == 0
    assert Store(tmp_path).tokens.check(secret) == (None, True)
    assert invoke(["token", "create", "--role", "site", "--site", "a"]) == 1


def test_verify_names_damage_and_fails(tmp_path, capsys):
    command = ["store", "verify", "--store", str(tmp_path)]
    assert invoke(command) == 1
    Store(tmp_path).create("pool", spec())
    Store(tmp_path).collection("pool").add("a", batch(0), id="one")
    assert invoke(command) == 0
    files(tmp_path, "blobs")[0].unlink()
    assert invoke(command) == 1
    assert '"one" of site "a") is missing' in capsys.readouterr().out

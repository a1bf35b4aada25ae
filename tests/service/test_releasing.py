import json
import re
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Policy, PolicyError, Store
from sketchcore_service.cli import invoke
from sketchcore_service.client.connection import Connection
from sketchcore_service.client.outbox import Outbox, PendingRelease
from tests.service.servers import refusal, served
from tests.storage.batches import batch, day, rows, spec

# The command, but dying as a power cut would once the upload has been answered, or before it.
DYING = """
import os, sys
from sketchcore_service.cli import main
from sketchcore_service.client.connection import Connection
send = Connection.send
def dying(self, method, path, **request):
    if "content" in request:
        open(os.environ["UPLOAD"], "wb").write(request["content"])
        if os.environ["ARRIVES"]:
            send(self, method, path, **request)
        os._exit(9)
    return send(self, method, path, **request)
Connection.send = dying
main()
"""


@pytest.fixture(autouse=True)
def site_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    rows(0, 3000).to_csv("a.csv", index=False)


@pytest.fixture
def uploads(monkeypatch):
    """The bodies that this process sends from now on."""
    bodies, send = [], Connection.send

    def recording(self, method, path, **request):
        bodies.extend([request["content"]] if "/sites/" in path and "content" in request else [])
        return send(self, method, path, **request)

    monkeypatch.setattr(Connection, "send", recording)
    return bodies


@pytest.fixture
def pool(service):
    return service.client.create(uuid.uuid4().hex, spec(), budget_epsilon=1)


@pytest.fixture
def push(service, pool, capsys):
    def run(*arguments, source="a.csv"):
        return invoke([*command(service, pool, source), *map(str, arguments)]), *capsys.readouterr()

    return run


def command(service, pool, source="a.csv"):
    return ["push", source, f"{service.url}/v1/collections/{pool.name}", "--site", "a"]


def test_the_sketch_command_releases_and_says_so(capsys):
    assert invoke(["spec", "--range", "x=-5:5,y=-5:5", "--size", "32", "-o", "s.json"]) == 0
    flags = ["--epsilon", "2", "--delta", "1e-8", "-o", "a.sketch"]
    assert invoke(["sketch", "a.csv", "--spec", "s.json", *flags]) == 0
    assert "counts are noisy" in capsys.readouterr().err
    assert invoke(["info", "a.sketch", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["kind"], shown["minimum"]) == ("noisy", None)
    assert (shown["privacy"]["epsilon"], shown["privacy"]["delta"]) == (2, 1e-8)
    assert abs(shown["count"] - 3000) < 7 * shown["noise"]["count"]
    assert invoke(["info", "a.sketch"]) == 0
    assert "epsilon 2, delta 1e-08" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--epsilon", "1", "--public"], "needs --spec"),
        (["--epsilon", "1", "--spec", "own.json"], "not stated to be public"),
        (["--epsilon", "0", "--spec", "public.json"], "epsilon"),
        (["--delta", "1e-6", "--spec", "public.json"], "needs --epsilon"),
    ],
)
def test_the_sketch_command_never_falls_back_to_a_plain_sketch(flags, reason, tmp_path, capsys):
    sc.Spec.from_data(rows(0)).save("own.json")
    spec().save("public.json")
    assert invoke(["sketch", "a.csv", *flags, "-o", "a.sketch"]) != 0
    error = capsys.readouterr().err
    assert (reason in error, error.count("\n")) == (True, 1)
    assert not (tmp_path / "a.sketch").exists()


@pytest.mark.parametrize("arrives", ["", "yes"])
def test_a_retry_after_a_crash_sends_the_same_file(
    arrives, service, pool, push, uploads, monkeypatch, tmp_path
):
    monkeypatch.setenv("UPLOAD", "upload")
    monkeypatch.setenv("ARRIVES", arrives)
    crashing = [sys.executable, "-c", DYING, *command(service, pool), "--epsilon", "1"]
    assert subprocess.run(crashing, check=False).returncode == 9
    for expected in ("Already counted" if arrives else "Added", "Already counted"):
        status, said, _ = push("--epsilon", 1)
        assert (status, said.startswith(expected)) == (0, True)
    assert uploads == 2 * [(tmp_path / "upload").read_bytes()]
    assert pool.budget("a").spent[0].epsilon == pytest.approx(1)


def test_what_is_sent_again_does_not_depend_on_whether_the_rows_changed(push, pool, uploads):
    assert push("--epsilon", 0.5, "--id", "one")[0] == 0
    rows(0, 3001).to_csv("a.csv", index=False)
    status, _, error = push("--epsilon", 0.5, "--id", "one")
    assert (status, "NOT sent" in error, uploads[1]) == (1, True, uploads[0])
    assert "already released, with epsilon 0.5" in push("--epsilon", 0.4, "--id", "one")[2]
    assert push("--epsilon", 0.5, "--id", "one", "--replace")[1].startswith("Replaced")
    assert push("--epsilon", 0.5, "--id", "one")[0] == 0
    assert len(uploads) == 4
    assert uploads[3] == uploads[2] != uploads[0]
    assert pool.budget("a").spent[0].rho == 2 * pool.contributions()[0].rho


def test_nothing_that_would_be_refused_leaves_the_site(push, pool, uploads):
    batch(0).save("plain.sketch")
    assert push("--epsilon", 0.5, "--id", "one")[0] == 0
    refused = [
        (push(), "requires privacy"),
        (push("--flush-rows", 1000), "requires privacy"),
        (push(source="plain.sketch"), "requires privacy"),
        (push("--epsilon", 1, source="plain.sketch"), "clipped"),
        (push("--epsilon", 0.1, "--flush-rows", 1000), "flushed"),
        (push("--epsilon", 0.9), "overspend"),
        (push("--epsilon", 0.1, "--replace"), "--id"),
        (push("--epsilon", 0.1, "--id", "one", "--outbox", "new"), "has no record"),
        (push("--epsilon", 0.1, "--outbox", "a.csv"), "Cannot use the outbox"),
        (push("--epsilon", 0.1, "--time-column", "x"), "Declare the span"),
    ]
    for (status, _, error), reason in refused:
        assert (status != 0, reason in error, error.count("\n")) == (True, True, 1), error
    with pytest.raises(PolicyError):
        pool.push_periods({(day(0), day(1)): batch(0)}, site="a")
    assert len(uploads) == 1


def test_a_push_releases_each_declared_period_within_its_own_budget(push, pool, uploads):
    pool.set_policy(budget_period="day", budget_zone="Asia/Tokyo")
    times = pd.to_datetime(["2024-01-01", "2024-01-03"]).repeat(1500)
    rows(0, 3000).assign(at=times).to_csv("a.csv", index=False)
    flags = ["--time-column", "at", "--zone", "Asia/Tokyo", "--epsilon", 1, "--time", "2024-01-01"]
    for _ in range(2):
        assert push(*flags, "--end", "2024-01-05")[0] == 0
    assert uploads == 2 * uploads[:1]
    assert [round(one.count / 1500) for one in pool.contributions()] == [1, 0, 1, 0]
    assert [one.epsilon_left for one in pool.budget("a").spent] == [0, 0, 0, 0]
    assert "overspend" in push(*flags, "--end", "2024-01-06")[2]


def test_a_private_collection_takes_no_rows_and_no_plain_sketch(service, pool, data_root):
    rows(0).to_csv(data_root / "rows.csv", index=False)
    http, path = service.http, f"/collections/{pool.name}"
    for answer in (
        http.post(f"{path}/sites/a/rows", content=rows(0).to_csv(index=False)),
        http.post(f"{path}/jobs", json={"source": "rows.csv"}),
        http.put(f"{path}/sites/a/contributions/one", content=batch(0).to_bytes()),
    ):
        status, detail = refusal(answer)
        assert (status, "requires privacy" in detail) == (422, True)
    assert (pool.summary().count, service.client.jobs()) == (0, [])
    for bad in ({"budget_zone": "../x"}, {"budget_epsilon": 0}, {"budget_delta": 1}):
        assert refusal(http.patch(path, json=bad))[0] == 422
    pool.set_policy(budget_epsilon=None)
    assert "always will" in refusal(http.patch(path, json={"private": False}))[1]


def test_a_site_sees_only_its_own_budget(tmp_path):
    with served(tmp_path / "store") as running:
        running.client.create("pool", spec(), private=True)
        secret, _ = Store(tmp_path / "store").tokens.create("site", collection="pool", site="a")
        running.http.headers["Authorization"] = f"Bearer {secret}"
        answers = [running.http.get(f"/collections/pool/sites/{site}/budget") for site in "ab"]
    assert [answer.status_code for answer in answers] == [200, 403]


def test_of_two_pushes_at_once_both_get_the_first_release(tmp_path):
    first, second, third = (PendingRelease("settings", "rows", bytes([at])) for at in range(3))
    assert [Outbox(tmp_path).put("name", one, None) for one in (first, second)] == [first, first]
    assert [Outbox(tmp_path).put("name", one, first) for one in (second, third)] == [second, second]
    assert (tmp_path / "releases.sqlite").stat().st_mode & 0o077 == 0


def test_the_manual_runs_as_written(capsys):
    manual = (Path(__file__).parents[2] / "docs" / "privacy.md").read_text()
    shell, python = (
        re.search(rf"```{kind}\n(.*?)```", manual, re.S)[1] for kind in ("sh", "python")
    )
    visits = rows(0, 3000).set_axis(["age", "cost"], axis=1) * [15, 500] + [50, 2000]
    visits.assign(ward=["north", "south"] * 1500).to_csv("visits.csv", index=False)
    for line in shell.splitlines()[1:]:
        assert invoke(line.split()[1:]) == 0
    assert sc.Model.load("model.json").risk.kind == "estimate"
    capsys.readouterr()
    exec(python, {})
    assert f"# {capsys.readouterr().out.splitlines()[0]}\n" in python


@pytest.mark.parametrize("outbox_kept_costs", [True, False])
def test_a_restored_backup_refunds_no_budget(tmp_path, uploads, outbox_kept_costs):
    Store("store").create("pool", spec(), Policy(budget_epsilon=1, budget_period="day"))
    shutil.copytree("store", "backup")
    options = {"site": "a", "epsilon": 0.9, "outbox": "outbox", "start": day(0)}
    with served("store") as running:
        running.client.collection("pool").push("a.csv", id="one", **options)
    if not outbox_kept_costs:  # As an earlier release left it.
        with closing(sqlite3.connect("outbox/releases.sqlite")) as database:
            database.execute("DROP TABLE spending")
    with served("backup") as running:
        pool = running.client.collection("pool")
        for again in ({"id": "two"}, {"id": "one", "replace": True}):
            with pytest.raises(PolicyError, match=r"overspend.*outbox"):
                pool.push("a.csv", **again, **options)
        assert pool.push("a.csv", id="one", **options).outcome == "added"
        assert uploads == 2 * uploads[:1]
        assert pool.push("a.csv", id="two", **options | {"start": day(1)}).outcome == "added"
        pool.delete()
        pool = running.client.create("pool", spec(), budget_epsilon=1)
        assert pool.push("a.csv", id="three", **options).outcome == "added"


def test_a_release_says_nothing_of_its_rows_or_its_file(push, pool, service, uploads):
    assert push("--epsilon", 0.5)[0] == 0
    (upload,) = uploads
    assert sc.Sketch.from_bytes(upload).privacy and upload.startswith(b"PK")
    path = f"/collections/{pool.name}/sites/a"
    preamble = b'{"origin":{"mark":{"rows":3000,"digest":"00"}}}\n'
    answer = service.http.post(f"{path}/contributions", content=preamble + upload)
    assert "say nothing" in refusal(answer)[1]
    assert [one.source for one in pool.contributions()] == [""]

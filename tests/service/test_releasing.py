import base64
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

import sketchcore as sc
from sketchcore.storage import ConflictError, Policy, PolicyError, Store
from sketchcore_service import Client, ServiceError
from sketchcore_service.cli import invoke
from sketchcore_service.client.connection import Connection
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
        open(os.environ["UPLOAD"], "wb").writelines(request["content"])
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
        if "/sites/" in path and (body := request.get("content")) is not None:
            bodies.append(body if isinstance(body, bytes) else b"".join(body))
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
        (["--epsilon", "1", "--spec", "own.json"], "was made from"),
        (["--epsilon", "0", "--spec", "public.json"], "epsilon"),
        (["--delta", "1e-6", "--spec", "public.json"], "needs --epsilon"),
    ],
)
def test_the_sketch_command_never_falls_back_to_a_plain_sketch(flags, reason, tmp_path, capsys):
    sc.Spec.from_data("a.csv", size=32).save("own.json")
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
    assert uploads == ([] if arrives else [(tmp_path / "upload").read_bytes()])
    assert pool.budget("a").spent[0].epsilon == pytest.approx(1)


def test_a_changed_table_is_released_again_only_when_told(push, pool, uploads):
    assert push("--epsilon", 0.5)[0] == 0
    rows(1, 3000).to_csv("a.csv", index=False)
    status, _, error = push("--epsilon", 0.5)
    assert (status, "has changed" in error, len(uploads)) == (1, True, 1)
    assert push("--epsilon", 0.5, "--replace")[1].startswith("Replaced")
    assert push("--epsilon", 0.5, "--replace")[1].startswith("Already counted")
    assert len(uploads) == 2
    assert pool.budget("a").spent[0].rho == 2 * pool.contributions()[0].rho


def test_a_growing_table_is_charged_once_and_another_table_again(pool):
    for count in (3000, 3500):
        pd.concat([dated(0, 0, 1), rows(5, count).assign(at=day(1))]).to_csv("a.csv", index=False)
        pool.push("a.csv", site="a", epsilon=1, time_column="at", start=day(0), end=day(2))
    assert (len(pool.contributions()), pool.budget("a").spent[0].epsilon) == (3, pytest.approx(1))
    with pytest.raises(PolicyError, match="overspend"):
        pool.push(rows(9, 500), site="a", epsilon=1, start=day(0))


def test_nothing_that_would_be_refused_leaves_the_site(push, pool, uploads):
    batch(0).save("plain.sketch")
    rows(1, 100).assign(at=day(0)).to_csv("b.csv", index=False)
    assert push("--epsilon", 0.5, "--id", "one")[0] == 0
    refused = [
        (push(), "requires privacy"),
        (push("--flush-rows", 1000), "requires privacy"),
        (push(source="plain.sketch"), "requires privacy"),
        (push("--epsilon", 1, source="plain.sketch"), "clipped"),
        (push("--epsilon", 0.9, source="b.csv"), "overspend"),
        (push("--epsilon", 0.1, "--id", "one", "--outbox", "new"), "has no record"),
        (push("--epsilon", 0.1, "--outbox", "a.csv"), "Cannot use the outbox"),
        (push("--epsilon", 0.1, "--time-column", "at", source="b.csv"), "Declare the span"),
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
    assert len(uploads) == 1
    assert [round(one.count / 1500) for one in pool.contributions()] == [1, 0, 1, 0]
    assert [one.epsilon_left for one in pool.budget("a").spent] == [0, 0, 0, 0]
    assert push(*flags, "--end", "2024-01-06")[0] == 0
    assert len(pool.budget("a").spent) == len(pool.contributions()) == 5
    rows(1, 100).assign(at=times[0]).to_csv("b.csv", index=False)
    assert "overspend" in push(*flags, "--end", "2024-01-06", source="b.csv")[2]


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


def test_the_manual_runs_as_written(service, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "privacy.md").read_text()
    pushing, releasing = re.findall(r"```sh\n(.*?)```", manual, re.S)[:2]
    python = re.search(r"```python\n(.*?)```", manual, re.S)[1]
    rows(0, 3000).to_csv("north.csv", index=False)
    sc.summarize(rows(1, 3000)).save("south.json")
    for line in (pushing + releasing).splitlines():
        if "URL" in line:
            service.client.create("manual", sc.Spec.load("spec.json"))
        line = line.replace("URL", f"{service.url}/v1/collections/manual")
        assert invoke(shlex.split(line, comments=True)[1:]) == 0
    assert sc.load("north.sketch").privacy.epsilon == 1
    capsys.readouterr()
    exec(python, {"sc": sc})
    assert f"# {capsys.readouterr().out.splitlines()[0]}\n" in python


def test_a_restored_backup_refunds_no_budget(tmp_path, uploads):
    Store("store").create("pool", spec(), Policy(budget_epsilon=1, budget_period="day"))
    shutil.copytree("store", "backup")
    options = {"site": "a", "epsilon": 0.9, "outbox": "outbox", "start": day(0)}
    with served("store") as running:
        running.client.collection("pool").push("a.csv", **options)
    with served("backup") as running:
        pool = running.client.collection("pool")
        with pytest.raises(PolicyError, match="overspend"):
            pool.push(rows(1, 500), **options)
        assert pool.push("a.csv", **options).outcome == "added"
        assert uploads == 2 * uploads[:1]
        assert pool.push(rows(1, 500), **options | {"start": day(1)}).outcome == "added"
        pool.delete()
        pool = running.client.create("pool", spec(), budget_epsilon=1)
        assert pool.push("a.csv", **options).outcome == "added"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A service with tokens, and an admin's client."""
    store = Store(folder := tmp_path_factory.mktemp("guarded"))
    secret, _ = store.tokens.create("admin")
    with served(folder) as running, Client(running.url, secret, patience=0) as admin:
        yield SimpleNamespace(store=store, folder=folder, admin=admin, running=running)


@pytest.fixture
def site(guarded):
    """A default collection, as its site "a" and as its admin see it."""
    pool = guarded.admin.create(uuid.uuid4().hex, spec())
    secret, _ = guarded.store.tokens.create("site", collection=pool.name, site="a")
    with Client(guarded.running.url, secret, patience=0) as client:
        own = client.collection(pool.name)
        yield SimpleNamespace(own=own, push=partial(own.push, site="a"), pool=pool, secret=secret)


def about(pool, step=500):
    """Return each contribution's noisy count, in steps."""
    assert all(one.rho for one in pool.contributions())
    return [round(one.count / step) for one in pool.contributions()]


def dated(seed, *days):
    return pd.concat([rows(seed + n, 500).assign(at=day(n)) for n in days])


def test_a_site_releases_by_default_and_an_admin_does_not(site, guarded):
    receipt = site.push("a.csv")
    assert (receipt.epsilon, site.pool.sketch().privacy.epsilon) == (8, 8)
    assert site.push("a.csv").outcome == "replayed"
    site.push(rows(1, 500))
    ref = guarded.store.collection(site.pool.name).ref
    log = b"".join(path.read_bytes() for path in guarded.folder.glob(f"*/{ref.uid}/log/*"))
    assert b"a.csv" in log
    assert [word for word in (b"digest", b"sample", b"stamp", b'"end":{') if word in log] == []
    assert (Path("state/sketchcore/outbox/store").stat().st_mode & 0o077) == 0
    assert site.pool.push(rows(2), site="b").epsilon is None
    assert site.pool.contributions()[-1].rho is None


def test_a_site_keeps_to_both_limits_on_epsilon(site, uploads):
    site.pool.set_policy(site_epsilon=16)
    with pytest.raises(PolicyError, match="own limit of 8"):
        site.push("a.csv")
    with pytest.raises(PolicyError, match="collection's limit of 16"):
        site.push("a.csv", epsilon=20, max_epsilon=30)
    with pytest.raises(PolicyError, match="at most 8"):
        site.push(sc.release(rows(1), spec(), epsilon=12))
    assert uploads == []
    assert site.push("a.csv", max_epsilon=16).epsilon == 16
    assert site.push(rows(1, 500), epsilon=2).epsilon == 2


@pytest.mark.parametrize(("allowed", "meant"), list(itertools.product([False, True], repeat=2)))
def test_exact_sums_leave_only_if_site_and_collection_agree(site, guarded, uploads, allowed, meant):
    site.pool.set_policy(allow_exact=allowed)
    ways = [
        partial(site.push, batch(1)),
        partial(site.own.push_periods, {(day(0), day(1)): batch(2)}, site="a"),
    ]
    for send in ways + [partial(site.push, "a.csv")] * meant:
        with nullcontext() if allowed and meant else pytest.raises(PolicyError, match="exact"):
            send(exact=meant)
    assert len(uploads) == 3 * (allowed and meant)
    line = {"start": "2024-02-01T00:00:00Z", "end": "2024-02-02T00:00:00Z"}
    bodies = [
        ("rows", rows(3).to_csv(index=False)),
        ("contributions", batch(4).to_bytes()),
        ("contributions", sc.release(rows(5), spec(), epsilon=1000).to_bytes()),
        ("batches", json.dumps(line | {"sketch": base64.b64encode(batch(6).to_bytes()).decode()})),
    ]
    for route, body in bodies:
        answer = guarded.running.http.post(
            f"/collections/{site.pool.name}/sites/a/{route}",
            params={"exact": meant},
            content=body,
            headers={"Authorization": f"Bearer {site.secret}"},
        )
        assert answer.status_code == (201 if allowed and meant else 422), answer.text


def test_rows_that_were_sent_one_way_are_not_counted_again_the_other(site, monkeypatch):
    site.pool.set_policy(allow_exact=True)
    monkeypatch.setenv("SKETCHCORE_EXACT", "1")
    assert site.push("a.csv").count == 3000
    with pytest.raises(ConflictError, match="no record"):
        site.push("a.csv", exact=False)
    site.push("a.csv", exact=False, replace=True)
    assert about(site.pool) == [6]
    with pytest.raises(ServiceError, match="changed"):
        site.push("a.csv")
    with pytest.raises(ConflictError, match="no record"):
        site.push(rows(0, 3000), exact=False, outbox="lost")


def test_a_growing_folder_releases_each_row_once(site, tmp_path):
    (folder := tmp_path / "exports").mkdir()
    for seed in range(3):
        rows(seed, 500).to_csv(folder / f"{seed}.csv", index=False)
    site.push(folder)
    first = site.pool.contributions()
    rows(0, 1000).to_csv(folder / "0.csv", index=False)
    rows(3, 500).to_csv(folder / "3.csv", index=False)
    shutil.copy(folder / "1.csv", folder / "copy.csv")
    site.push(folder)
    assert (about(site.pool), site.pool.contributions()[:1]) == ([3, 2], first)
    (folder / "copy.csv").unlink()
    (folder / "3.csv").unlink()
    site.push(folder, replace=True)
    assert sum(about(site.pool)) == 4
    site.own.retract("a", "exports")
    with pytest.raises(ConflictError, match="retracted"):
        site.push(folder)
    site.push(folder, replace=True)
    assert about(site.pool) == [4]


def test_the_days_between_a_sites_rows_are_released_too(site):
    dated(0, 0, 2).to_csv("a.csv", index=False)
    site.push("a.csv", time_column="at")
    first = site.pool.contributions()
    dated(0, 0, 2, 4).to_csv("a.csv", index=False)
    site.push("a.csv")
    assert (about(site.pool), site.pool.contributions()[:3]) == ([1, 0, 1, 0, 1], first)


def test_a_lake_that_rewrites_released_rows_waits_for_the_sites_word(site):
    for seed in range(2):
        write_deltalake("lake", rows(seed, 500), mode="append")
        site.push("lake")
    DeltaTable("lake").optimize.compact()
    with pytest.raises(ConflictError, match="costs more"):
        site.push("lake")
    site.push("lake", replace=True)
    assert about(site.pool) == [2]


def test_a_stream_releases_each_period_once_when_it_closes(site):
    log, seen = dated(0, 0, 1, 2, 3), []

    def follow(count, **options):
        pieces = (log[at : at + 100] for at in range(0, count, 100))
        site.own.follow(pieces, site="a", flush_rows=200, time_column="at", **options)

    def crash(receipt):
        seen.append(about(site.pool))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        follow(1500, on_receipt=crash)
    assert seen == [[1]]
    for count in (1500, 2000, 2000):
        follow(count)
        assert about(site.pool) == [1] * (count // 500)

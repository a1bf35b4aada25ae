import socket
import threading

import pandas as pd
import pytest

from sketchcore.storage import Store
from sketchcore_service import Client, ServiceError
from sketchcore_workers import CancelledError
from tests.service.servers import ServiceProcess, eventually, refusal, served
from tests.storage.batches import pooled, rows, spec


@pytest.fixture(scope="module", autouse=True)
def tables(data_root, tmp_path_factory):
    (data_root / "good").mkdir()
    for seed in range(3):
        rows(seed).to_csv(data_root / "good" / f"{seed}.csv", index=False)
    outside = data_root.with_name(data_root.name + "-private")
    outside.mkdir()
    rows(9).to_csv(outside / "secret.csv", index=False)
    (data_root / "links").mkdir()
    (data_root / "links" / "file.csv").symlink_to(outside / "secret.csv")
    (data_root / "door").symlink_to(outside)
    (data_root / "alias.csv").symlink_to(data_root / "good" / "0.csv")


@pytest.fixture
def held_job(monkeypatch):
    """Make each job report some progress, then wait until it is cancelled."""
    cancelled = threading.Event()

    def wait(runner, id, running, *_):
        running.report(3, 10)
        running.cancel.wait(60)
        cancelled.set()
        raise CancelledError("cancelled")

    monkeypatch.setattr("sketchcore_service.server.runner.Runner._push", wait)
    return cancelled


def test_a_job_adds_its_source_once(service, pool):
    first = service.client.wait(pool.submit("good/*.csv", site="a").id)
    again = service.client.wait(pool.submit("good", site="a").id)
    assert (first.outcome, first.count, again.outcome) == ("added", 120, "replayed")
    assert first.done == first.total > 0
    assert pool.sketch().close_to(pooled(range(3)))
    assert [job.id for job in service.client.jobs()[:2]] == [again.id, first.id]
    assert refusal(service.http.delete(f"/jobs/{first.id}"))[0] == 409


def test_a_job_splits_by_time(service, pool, data_root):
    frame = rows(0, 90).assign(at=pd.date_range("2013-01-01", periods=90, tz="UTC"))
    frame.to_parquet(data_root / "dated.parquet")
    service.client.wait(pool.submit("dated.parquet", time_column="at", period="month").id)
    assert [one.count for one in pool.contributions()] == [31, 28, 31]


def test_a_failed_job_names_the_file_and_cause_and_adds_nothing(service, pool, data_root):
    (data_root / "bad").mkdir()
    (data_root / "bad" / "a.csv").write_text("x,y\n1,2\n")
    (data_root / "bad" / "b.csv").write_text("x,y\n1,2\n3,4\n5,oops\n")
    with pytest.raises(ServiceError, match=r"^bad/b\.csv.*oops"):
        service.client.wait(pool.submit("bad").id)
    assert pool.summary().count == 0


@pytest.mark.parametrize(
    "source",
    [
        "../{private}/secret.csv",
        "good/../../{private}/*.csv",
        "{root}-private/secret.csv",
        "{root}/../{private}",
        "file://{root}-private/secret.csv",
        "{service}/healthz",
        "links/file.csv",
        "links",
        "links/*",
        "door/secret.csv",
        "door/absent.csv",
        "*/secret.csv",
        "**/*.csv",
        ".",
    ],
)
def test_no_source_leads_out_of_the_data_root(service, pool, data_root, source):
    source = source.format(root=data_root, private=f"{data_root.name}-private", service=service.url)
    for path in (f"/collections/{pool.name}/jobs", "/specs"):
        assert refusal(service.http.post(path, json={"source": source}))[0] == 403


def test_a_full_path_or_a_link_inside_the_data_root_is_read(service, pool, data_root):
    assert service.client.wait(pool.submit(str(data_root / "alias.csv")).id).count == 40


def test_without_a_data_root_no_file_is_read(tmp_path, data_root):
    with served(tmp_path) as running, pytest.raises(ServiceError, match="--data-root"):
        running.client.create("pool", spec()).submit(str(data_root / "good"))


def test_a_data_root_on_s3_is_read_and_not_left(tmp_path, s3_url):
    from sketchcore.storage.backends import open_backend

    for key in ("data/a.csv", "data-private/b.csv"):
        open_backend(s3_url).put(key, rows(0).to_csv(index=False).encode())
    with served(tmp_path, data_root=f"{s3_url}/data") as running:
        pool = running.client.create("pool", spec())
        assert running.client.wait(pool.submit("*.csv").id).count == 40
        for source in ("../data-private/b.csv", f"{s3_url}/data-private/b.csv"):
            with pytest.raises(ServiceError, match="outside"):
                pool.submit(source)


def test_another_process_sees_progress_and_can_cancel(tmp_path, data_root, held_job):
    with (
        served(tmp_path, data_root=str(data_root), max_jobs=1) as owner,
        served(tmp_path) as other,
    ):
        pool = owner.client.create("pool", spec())
        id = pool.submit("good").id
        eventually(lambda: other.client.job(id).done == 3)
        busy = owner.http.post("/collections/pool/jobs", json={"source": "good"})
        assert (busy.status_code, "retry-after" in busy.headers) == (429, True)
        assert other.client.cancel(id).state == "cancelled"
        assert held_job.wait(30)
    collection = Store(tmp_path).collection("pool")
    assert (collection.jobs.get(id).state, collection.summary().count) == ("cancelled", 0)


def test_a_shutdown_reports_its_jobs_as_failed(tmp_path, data_root, held_job):
    with served(tmp_path, data_root=str(data_root)) as running:
        pool = running.client.create("pool", spec())
        ids = [pool.submit("good").id for _ in range(3)]
    jobs = Store(tmp_path).collection("pool").jobs
    assert all("service stopped" in jobs.get(id).error for id in ids)


def test_a_job_whose_process_is_killed_is_reported_failed(tmp_path, data_root):
    # A scheduler that never answers keeps the job running until the kill.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = ["--data-root", data_root, "--scheduler", f"127.0.0.1:{silent.getsockname()[1]}"]
        with ServiceProcess(tmp_path, *flags) as doomed, Client(doomed.url) as client:
            id = client.create("pool", spec()).submit("good").id
    with served(tmp_path, data_root=str(data_root), job_lease_seconds=1) as running:
        with pytest.raises(ServiceError, match="service stopped"):
            running.client.wait(id, timeout=30)
        assert running.client.collection("pool").summary().count == 0


def test_a_job_runs_on_worker_processes(tmp_path, data_root):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=True, **loopback) as cluster,
        served(tmp_path, data_root=str(data_root), scheduler=cluster.scheduler_address) as running,
    ):
        pool = running.client.create("pool", spec())
        running.client.wait(pool.submit("good").id, timeout=120)
        assert pool.sketch().close_to(pooled(range(3)))
        assert cluster.scheduler.n_tasks > 0


def test_advice_on_a_source_is_json_that_works(service, pool, data_root):
    (data_root / "odd.csv").write_text("x,y\n1,2\n3,4\n5,12-34\n")
    advice = '"read": {"na": "12-34"}'

    def run(body):
        job = service.http.post(f"/collections/{pool.name}/jobs", content=body).json()
        eventually(lambda: service.http.get(f"/jobs/{job['id']}").json()["finished"])
        return service.http.get(f"/jobs/{job['id']}").json()

    assert advice in run('{"source": "odd.csv"}')["error"]
    assert run(f'{{"source": "odd.csv", {advice}}}')["count"] == 3
    problem = service.http.post("/specs", json={"source": "odd.csv", "columns": ["y"]}).json()
    assert advice in problem["detail"]
    assert {"option": "na", "value": "12-34"} in problem["parts"]

import os
import shutil
import signal
import subprocess
import time

import pytest
from dask import config
from distributed import Client, LocalCluster

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore.errors import ReadOption
from sketchcore_workers.passes import Pass
from sketchcore_workers.worker import Work
from tests.s3 import free_ports
from tests.workers.conftest import LOOPBACK


def test_corrupt_file_fails_the_pass_by_name(client, tmp_path, path, spec):
    shutil.copy(path, tmp_path / "good.parquet")
    (tmp_path / "torn.parquet").write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(sc.DataError, match=r"torn\.parquet"):
        workers.sketch(tmp_path, spec, client=client)


def test_error_from_a_worker_keeps_its_advice(client, tmp_path, frame, spec):
    frame.assign(price=frame.price.astype(str).mask(frame.row == 900, "?")).to_csv(
        tmp_path / "a.csv"
    )
    with pytest.raises(sc.DataError, match="line 902") as raised:
        workers.sketch(tmp_path / "a.csv", spec, client=client)
    assert raised.value.advice[0] == ReadOption("na", "?")


def test_worker_with_another_version_is_named(client, path, spec):
    def claim(version):
        import sketchcore

        sketchcore.__version__ = version

    client.run(claim, "0.0.1")
    try:
        with pytest.raises(workers.ClusterError, match=r"worker has sketchcore 0\.0\.1"):
            workers.sketch(path, spec, client=client)
    finally:
        client.run(claim, sc.__version__)


@pytest.mark.parametrize("as_collection", [False, True])
def test_another_python_is_found_before_any_task_is_submitted(path, spec, as_collection):
    import dask.array

    source = dask.array.zeros((100, 2), chunks=50) if as_collection else path
    with (
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        (worker,) = cluster.workers.values()
        worker.handlers["versions"] = lambda packages: {"host": {"python": "3.9.1.final.0"}}
        with pytest.raises(workers.ClusterError, match=r"worker at \S+ runs Python 3\.9, and"):
            workers.sketch(source, spec, client=client)
        assert cluster.scheduler.n_tasks == 0


def test_cluster_with_no_workers_says_so(path, spec):
    with (
        LocalCluster(n_workers=0, processes=False, **LOOPBACK) as cluster,
        workers.connect(cluster.scheduler_address) as client,
        config.set({"sketchcore.worker-wait": "0.5s"}),
        pytest.raises(workers.ClusterError, match="no workers"),
    ):
        workers.sketch(path, spec, client=client)


def test_scheduler_that_goes_away_ends_the_pass(path, spec):
    with (
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster.scheduler_address, timeout=1, set_as_default=False) as client,
        pytest.raises(workers.ClusterError, match="went away"),
    ):
        workers.sketch(path, spec, client=client, progress=lambda n, _: n == 2 and cluster.close())


def test_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("sketchcore_workers.cluster._CONNECT_SECONDS", 0.5)
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with pytest.raises(workers.ClusterError, match=address), workers.connect(address):
        pass


def test_embedded_cluster_listens_only_on_loopback():
    import psutil

    with workers.connect():
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}


def test_killed_worker_changes_no_bit(client, path, spec):
    expected = workers.sketch(path, spec, client=client).to_bytes()
    victim = min(client.run(os.getpid).values())

    def kill(done, total):
        if done == 2:
            os.kill(victim, signal.SIGKILL)

    assert workers.sketch(path, spec, client=client, progress=kill).to_bytes() == expected
    client.wait_for_workers(2, timeout=120)
    assert victim not in client.run(os.getpid).values()


def test_tls_certificates_come_from_dask_configuration(tmp_path, path, frame, spec):
    if shutil.which("openssl") is None:
        pytest.skip("`openssl` is not on PATH")
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test"
    subprocess.run(
        [*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    pair = {"cert": cert, "key": key}
    settings = {
        f"{role}.{n}": v for role in ("client", "scheduler", "worker") for n, v in pair.items()
    }
    settings = {f"distributed.comm.tls.{n}": v for n, v in (settings | {"ca-file": cert}).items()}
    with (
        config.set(settings),
        LocalCluster(n_workers=1, processes=False, **LOOPBACK | {"protocol": "tls://"}) as cluster,
        workers.connect(cluster.scheduler_address) as client,
    ):
        assert cluster.scheduler_address.startswith("tls://")
        assert workers.sketch(path, spec, client=client).count == len(frame)


class SlowToSend(int):
    def __reduce__(self):
        time.sleep(0.03)
        return int, (int(self),)


def count_slowly(blocks, number):
    return SlowToSend(sum(map(len, blocks)))


def test_result_that_is_slow_to_arrive_is_waited_for(path, frame, spec, monkeypatch):
    monkeypatch.setattr("sketchcore_workers.passes._POLL_SECONDS", 0.005)
    run = Pass.over(path, None, None, None, None)
    assert sum(run.results(Work(spec.request, count_slowly))) == len(frame)

"""Real processes, killed and starved."""

import itertools
import json
import random
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from sketchcore.storage import Store
from sketchcore_service import Client, ServiceError
from tests.service.servers import ServiceProcess, eventually
from tests.storage.batches import batch, spec


@pytest.mark.parametrize("backend", ["disk", "s3"])
def test_each_acknowledged_contribution_counts_once_despite_kills(request, tmp_path, backend):
    location = request.getfixturevalue("s3_url") if backend == "s3" else tmp_path
    Store(location).create("pool", spec())
    acknowledged, finishing, both_up = [], threading.Event(), threading.Event()

    def sketch_of(site, number):
        return batch(2 * number + int(site[-1]), 20 + number % 16)

    def write(writer, urls):
        # Writers come in pairs that send the same ids, so replays race with first sends.
        site, rng = f"site{writer // 2}", random.Random(writer)
        with ExitStack() as stack:
            pools = [
                stack.enter_context(Client(url, patience=0)).collection("pool") for url in urls
            ]
            for number in itertools.takewhile(lambda _: not finishing.is_set(), itertools.count()):
                # Only retries go on during a restart, which leaves it the processor.
                both_up.wait()
                receipt = None
                while receipt is None:
                    try:
                        receipt = rng.choice(pools).push(
                            sketch_of(site, number), site=site, id=str(number)
                        )
                    except ServiceError as error:
                        assert error.status in (None, 503), error
                        time.sleep(0.02)
                acknowledged.append((site, number, receipt.outcome))

    with ExitStack() as stack:
        services = [stack.enter_context(ServiceProcess(location)) for _ in range(2)]
        threads = stack.enter_context(ThreadPoolExecutor(4))
        writers = [threads.submit(write, n, [one.url for one in services]) for n in range(4)]
        try:
            for turn in range(6 if backend == "disk" else 3):
                goal = len(acknowledged) + 16
                both_up.set()
                eventually(lambda goal=goal: len(acknowledged) >= goal, 120)
                services[turn % 2].kill()
                both_up.clear()
                services[turn % 2].start()
        finally:
            finishing.set()
            both_up.set()
        for writer in writers:
            writer.result()

    sent = {(site, number) for site, number, _ in acknowledged}
    added = [(site, number) for site, number, outcome in acknowledged if outcome == "added"]
    collection = Store(location).collection("pool")
    assert sorted((one.site, int(one.batch)) for one in collection.contributions()) == sorted(sent)
    assert len(added) == len(set(added))
    assert collection.sketch().close_to(sum(sketch_of(*each) for each in sent))
    assert Store(location).verify() == []


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_service_that_cannot_write_says_so_and_goes_on_reading(tmp_path):
    import resource

    with ServiceProcess(tmp_path) as service, Client(service.url, patience=0) as client:
        pool = client.create("pool", spec())
        for seed in range(9):
            pool.push(batch(seed), site="a")
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (1000, hard))
        with pytest.raises(ServiceError, match="free space") as error:
            pool.push(batch(9), site="a")
        assert error.value.status == 503
        assert pool.sketch().count == 9 * 40
        assert Store(tmp_path).verify() == []
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
        assert pool.push(batch(9), site="a").outcome == "added"


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size")
def test_a_service_starts_on_a_full_disk_and_serves_reads(tmp_path, monkeypatch):
    import resource

    Store(tmp_path / "store").create("pool", spec())
    Store(tmp_path / "store").collection("pool").add("a", batch(0))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (0, r.RLIM_INFINITY))"
    program = [sys.executable, "-c", f"{limit}; from sketchcore_service.cli import main; main()"]
    monkeypatch.setattr("tests.service.servers.COMMAND", program)
    with (
        ServiceProcess(tmp_path / "store", no_auth=False) as service,
        Client(service.signed_in, patience=0) as client,
    ):
        assert httpx.get(f"{service.url}/v1/collections", trust_env=False).status_code == 401
        pool = client.collection("pool")
        assert pool.sketch().close_to(batch(0))
        assert pool.query("SELECT count(*) AS n FROM t").to_pandas().n[0] == 40
        assert len(pool.decode("kmeans", k=1).centers) == 1
        with pytest.raises(ServiceError, match="free space"):
            pool.push(batch(1), site="a")
        with pytest.raises(ServiceError, match="may be full"):
            pool.coreset()
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert pool.push(batch(1), site="a").outcome == "added"


def test_a_shutdown_finishes_requests_and_the_log_holds_no_secret(tmp_path):
    store = Store(tmp_path / "store")
    store.create("pool", spec())
    secret, token = store.tokens.create("admin")
    with (
        (tmp_path / "log").open("w") as log,
        ServiceProcess(tmp_path / "store", log=log) as service,
        httpx.Client(headers={"Authorization": f"Bearer {secret}"}, trust_env=False) as http,
    ):
        site = f"{service.url}/v1/collections/pool/sites/a"
        refused = http.post(
            f"{site}/rows?na=hush", content="x,y\n1,2\n3,4\n5,hush-hush\n", timeout=60
        )
        assert "hush-hush" in refused.text

        def port_is_closed():
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", service.port)):
                return False
            return True

        def body():
            content = batch(0).to_bytes()
            yield content[:100]
            metrics = f"{service.url}/metrics"
            eventually(lambda: 'pool="sketch"} 1' in httpx.get(metrics, trust_env=False).text)
            service.process.terminate()
            eventually(port_is_closed)
            yield content[100:]

        assert http.post(f"{site}/contributions", content=body()).status_code == 201
        assert service.process.wait(30) == 0
    text = (tmp_path / "log").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    assert [(line["status"], line["token_id"]) for line in lines] == [
        (422, token.id),
        (201, token.id),
    ]
    assert "hush" not in text
    assert secret not in text

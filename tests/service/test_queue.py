"""Heavy work is shared among tokens, and stops when nobody wants it."""

import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore.threads import helper_threads, stoppable, stopping_point
from tests.service.servers import eventually, refusal, served
from tests.storage.batches import batch, rows, spec

PATH = "/collections/pool"
LONG_SWEEP = {"task": "gmm", "k": list(range(137, 201)), "select": {"sites": ["a"]}}


def consortium(folder):
    """Return the headers of two tokens for site a, one for b and one for c."""
    store = Store(folder)
    store.create("pool", spec())
    for site in "abc":
        store.collection("pool").add(site, batch(ord(site), 2000))
    tokens = (store.tokens.create("site", collection="pool", site=site)[0] for site in "aabc")
    return [{"Authorization": f"Bearer {token}"} for token in tokens]


def pca_of(site):
    return {"task": "pca", "select": {"sites": [site]}}


def admitted(running):
    metrics = httpx.get(f"{running.url}/metrics", trust_env=False).text
    return int(re.search(r'pool="heavy"\} (\d+)', metrics)[1])


def test_ten_sweeps_keep_no_other_site_waiting_and_end_with_their_connections(tmp_path):
    a, also_a, b, _ = consortium(tmp_path)
    with served(tmp_path, shutdown_seconds=1, heavy_seconds=60) as running:
        body, connections = json.dumps(LONG_SWEEP), []
        for token in [a, also_a] * 5:
            connections.append(socket.create_connection(("127.0.0.1", httpx.URL(running.url).port)))
            connections[-1].sendall(
                f"POST /v1{PATH}/sweep HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
                f"Authorization: {token['Authorization']}\r\n\r\n{body}".encode()
            )
        eventually(lambda: admitted(running) == 10)
        assert refusal(running.http.post(f"{PATH}/sweep", json=LONG_SWEEP, headers=a))[0] == 429
        answer = running.http.post(f"{PATH}/decode", json=pca_of("b"), headers=b)
        assert answer.json()["risk"]["count"] == 2000
        assert admitted(running) == 9
        for connection in connections:
            connection.close()
        eventually(lambda: admitted(running) == 0, seconds=30)


def test_callers_take_turns(tmp_path, monkeypatch):
    a, _, b, c = consortium(tmp_path)
    order, go, decode = [], threading.Event(), sc.decode

    def held(sketch, task, seed):
        order.append(seed)
        go.wait(60)
        return decode(sketch, task)

    monkeypatch.setattr(sc, "decode", held, raising=False)
    with served(tmp_path, heavy_workers=1) as running, ThreadPoolExecutor(6) as threads:
        for count, (token, seed) in enumerate([(a, 1), (a, 2), (a, 3), (b, 11), (b, 12), (c, 21)]):
            question = pca_of("abc"[seed // 10]) | {"seed": seed}
            threads.submit(running.http.post, f"{PATH}/decode", json=question, headers=token)
            eventually(lambda count=count: admitted(running) == count + 1)
        go.set()
    assert order == [1, 11, 21, 2, 12, 3]


def test_work_past_its_deadline_is_stopped_with_advice(tmp_path):
    a, *_ = consortium(tmp_path)
    with served(tmp_path, heavy_seconds=0.2) as running:
        status, detail = refusal(running.http.post(f"{PATH}/sweep", json=LONG_SWEEP, headers=a))
    assert (status, "after 0.2 s" in detail, "--heavy-seconds" in detail) == (422, True, True)


@pytest.fixture(scope="module")
def decoded():
    sketch = sc.sketch(rows(0, 2000).abs(), spec())
    sc.decode(sketch, "kmeans", k=1)
    return sketch


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("kmeans", {"k": 20}),
        ("kmedians", {"k": 20}),
        ("gmm", {"k": 20}),
        ("nmf", {"k": 256}),
        ("dictionary", {"k": 5}),
        ("mlp", {"target": "y", "epochs": 500}),
        ("linear", {"target": "y", "loss": "absolute"}),
    ],
)
def test_each_long_fit_can_be_stopped_on_the_way(decoded, task, options):
    passed = []

    def stop_at_the_third():
        passed.append(True)
        if len(passed) == 3:
            raise InterruptedError

    with stoppable(stop_at_the_third), pytest.raises(InterruptedError):
        sc.decode(decoded, task, **options)


def test_a_helper_thread_stops_with_its_owner():
    with stoppable(lambda: 1 / 0), helper_threads(1) as thread, pytest.raises(ZeroDivisionError):
        thread.submit(stopping_point).result()

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from sketchcore.storage import ConflictError, Store, backends
from sketchcore.storage.backends import LocalBackend, open_backend, require_atomic_create
from sketchcore.storage.errors import StoreError
from tests.storage.batches import batch, spec


def test_a_key_is_created_once(location):
    backend = open_backend(location)
    with ThreadPoolExecutor(2) as pool:
        won = list(pool.map(lambda n: backend.create("a/b", bytes([n])), range(2)))
    assert won.count(True) == 1
    assert backend.get("a/b") == bytes([won.index(True)])


def test_keys_are_listed_in_order_replaced_and_removed(location):
    backend = open_backend(location)
    for key in ("a/2", "a/1", "a/3", "ab/1"):
        backend.put(key, b"old")
    backend.put("a/1", b"new")
    assert backend.get("a/1") == b"new"
    assert backend.names("a") == ["1", "2", "3"]
    assert backend.names("a", after="1") == ["2", "3"]
    backend.delete("a/2")
    backend.delete("a/2")
    assert backend.get("a/2") is None
    backend.clear("a")
    assert backend.names("a") == []
    assert backend.names("ab") == ["1"]


def test_wrong_s3_keys_are_an_error_and_not_an_empty_store(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
    with pytest.raises(StoreError, match="AWS_"):
        open_backend(s3_url).get("format")


def test_other_url_schemes_are_refused():
    with pytest.raises(StoreError, match="s3://"):
        open_backend("gs://bucket")


class CheckThenWrite(LocalBackend):
    """Refuses a second writer only once the first is done, as SeaweedFS 4.09 does."""

    def create(self, key, content):
        if self.get(key) is not None:
            return False
        time.sleep(0.01)
        self.put(key, content)
        return True


def test_the_start_up_check_finds_a_create_that_fails_only_in_a_race(tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "LocalBackend", CheckThenWrite)
    store = Store(tmp_path)
    with pytest.raises(StoreError, match="overlap"):
        store.require_atomic_create()


def test_a_sound_store_passes_the_race_and_keeps_nothing_of_it(location):
    require_atomic_create(backend := open_backend(location), raced=True)
    assert backend.walk() == []


@pytest.fixture
def conflicts(s3_url, monkeypatch):
    """Put a proxy before S3. It gives AWS's 409 to so many PUTs under each folder in this dict."""
    upstream, left = httpx.Client(base_url=os.environ["AWS_ENDPOINT_URL"], trust_env=False), {}

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            folder = self.path.split("/")[-2]
            if self.command == "PUT" and left.get(folder):
                left[folder] -= 1
                answer = httpx.Response(
                    409, text="<Error><Code>ConditionalRequestConflict</Code></Error>"
                )
            else:
                answer = upstream.request(
                    self.command, self.path, headers=self.headers.items(), content=body
                )
            self.send_response_only(answer.status_code)
            for name in answer.headers.keys() - {"transfer-encoding", "content-length"}:
                self.send_header(name, answer.headers[name])
            self.send_header("content-length", len(answer.content))
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_PUT = do_POST = do_DELETE = forward

    with upstream, ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setattr(backends, "_CONFLICT_WAITS", (0.001,) * 3)
        yield left
        proxy.shutdown()


def test_a_conflict_on_s3_is_retried_and_never_acknowledged_unstored(s3_url, conflicts):
    store = Store(s3_url)
    store.create("pool", spec())
    conflicts.update(blobs=2, log=2)
    assert store.collection("pool").add("north", batch(0)).outcome == "added"
    assert conflicts == {"blobs": 0, "log": 0}
    conflicts.update(blobs=100)
    with pytest.raises(StoreError, match="conflict"):
        store.collection("pool").add("north", batch(1))
    reopened = Store(s3_url)
    assert reopened.verify() == []
    assert reopened.collection("pool").sketch().close_to(batch(0))


def test_a_copy_is_whole_and_never_overwrites_a_store(location, tmp_path):
    store = Store(location)
    store.create("pool", spec())
    store.collection("pool").add("north", batch(0))
    assert store.copy_to(tmp_path / "copy").collection("pool").sketch().close_to(batch(0))
    with pytest.raises(ConflictError, match="already a store"):
        store.copy_to(tmp_path / "copy")

"""The token that a service makes when it first starts, and serving without one."""

import asyncio
import os
import socket
import stat
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service import Client, ServiceError, Settings, create_app
from sketchcore_service.cli import invoke
from tests.service.servers import ServiceProcess, refusal, served, under_prefix
from tests.storage.batches import batch, rows, spec


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    """The folder of this user's tokens."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state" / "sketchcore" / "tokens"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def test_only_the_user_who_started_the_service_is_let_in(store, kept, monkeypatch, capsys):
    with served(store, no_auth=False) as service:
        assert refusal(service.http.get("/collections"))[0] == 401
        assert service.client.create("pool", spec()).push(batch(0), site="a").count == 40
        assert invoke(["collection", "list", service.url.replace("127.0.0.1", "localhost")]) == 0
        assert "pool" in capsys.readouterr().out

        (file,) = kept.iterdir()
        assert [stat.S_IMODE(path.stat().st_mode) for path in (kept, file)] == [0o700, 0o600]
        assert invoke(["token", "show", "--store", str(store)]) == 0
        shown = capsys.readouterr().out.strip()
        assert service.http.get("/identity", headers=bearer(shown)).json()["role"] == "admin"
        assert not any(shown.encode() in p.read_bytes() for p in store.rglob("*") if p.is_file())

        with Client(service.url, "skc_wrong") as wrong, pytest.raises(ServiceError, match="valid"):
            wrong.collections()
        monkeypatch.setenv("XDG_STATE_HOME", os.fspath(store.parent / "another user"))
        with Client(service.url) as other, pytest.raises(ServiceError, match="needs a token"):
            other.collections()
        assert invoke(["token", "show", "--store", str(store)]) == 1


def test_a_restart_prints_the_same_address_and_a_client_goes_on(store, monkeypatch):
    with ServiceProcess(store, no_auth=False) as service, Client(service.url) as client:
        client.create("pool", spec())
        printed = service.signed_in
        service.kill()
        assert service.start().signed_in == printed
        assert client.collection("pool").push(batch(0), site="a").count == 40
        monkeypatch.setenv("XDG_STATE_HOME", os.fspath(store.parent / "another user"))
        with Client(printed) as other:
            assert len(other.collections()) == 1
    assert len(Store(store).tokens.all()) == 1


def test_a_revoked_first_token_stays_revoked(store):
    with served(store, no_auth=False) as service:
        assert service.client.collections() == []
        tokens = Store(store).tokens
        tokens.revoke(tokens.all()[0].id)
        with pytest.raises(ServiceError, match="needs a token"):
            service.client.collections()
    with served(store, no_auth=False) as service, pytest.raises(ServiceError, match="a token"):
        service.client.collections()
    assert len(tokens.all()) == 1


def test_an_application_makes_its_token_and_is_found_on_any_port(store, capsys):
    with under_prefix("/sketches", Settings(store=store)) as url, Client(url) as client:
        assert client.collections() == []
        secret = capsys.readouterr().err.partition("#token=")[2].split()[0]
        for headers, status in (({}, 401), (bearer(secret), 200)):
            answer = httpx.get(f"{url}/v1/identity", headers=headers, trust_env=False)
            assert answer.status_code == status


@contextmanager
def listening(port, challenge):
    """Another program on a local port, which repeats a service's challenge and keeps the answer."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_response_only(401)
            self.send_header("Sketch-Challenge", challenge)
            self.end_headers()

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def test_nothing_that_another_listener_hears_opens_the_service(store, kept):
    def overhear(port):
        with (
            listening(port, challenge) as (url, heard),
            Client(url, patience=0) as client,
            pytest.raises(ServiceError, match="needs a token"),
        ):
            client.collections()
        assert heard[0] is None
        assert next(kept.iterdir()).read_text() not in heard[1]
        return {"Authorization": heard[1]}

    with served(store, no_auth=False) as service:
        challenge = service.http.get("/identity").headers["Sketch-Challenge"]
        assert service.http.get("/identity", headers=overhear(0)).status_code == 401
    after_it_stopped = overhear(port := httpx.URL(service.url).port)
    with served(store, no_auth=False, port=port) as service:
        assert service.http.get("/identity", headers=after_it_stopped).status_code == 401


def test_no_auth_makes_no_token_is_for_loopback_and_opens_no_store_that_has_one(store):
    with pytest.raises(sc.SketchError, match="loopback only"):
        Settings(store=store, host="0.0.0.0", no_auth=True)
    app = create_app(Settings(store=store, no_auth=True))

    def status_for(address):
        transport = httpx.ASGITransport(app, client=(address, 1))
        request = httpx.Request("GET", "http://localhost/v1/identity")
        return asyncio.run(transport.handle_async_request(request)).status_code

    with app.state.runtime.running():
        assert (status_for("127.0.0.1"), status_for("192.0.2.1")) == (200, 403)
        assert Store(store).tokens.all() == []
        Store(store).tokens.create("admin")
        assert status_for("127.0.0.1") == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example", "Origin": "http://127.0.0.1.rebound.example"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Host": "sketches.example"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 proxy"},
    ],
)
def test_without_tokens_no_proxy_or_other_page_drives_the_service(service, pool, headers):
    path, body = f"/collections/{pool.name}/sites/a/rows", rows(0).to_csv(index=False)
    assert refusal(service.http.post(path, content=body, headers=headers))[0] == 403
    assert pool.summary().count == 0
    own = service.http.post(path, content=body, headers={"Origin": service.url})
    assert (own.status_code, own.headers["x-frame-options"]) == (201, "DENY")


def test_without_tokens_a_request_as_nginx_forwards_it_is_refused(service):
    url = httpx.URL(service.url)
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(b"GET /v1/identity HTTP/1.0\r\nHost: " + url.netloc + b"\r\n\r\n")
        assert b" 403 " in connection.recv(100)

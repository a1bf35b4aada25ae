"""A real S3 server on loopback. Import `s3_server` and `s3_url` into a conftest to use it."""

import json
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack

import pytest

BUCKET = "sketchcore-tests"
KEY, SECRET = "dummy-key", "dummy-secret"
_running = {}


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [one.getsockname()[1] for one in sockets]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """Start SeaweedFS, and give the environment variables that reach it."""
    if shutil.which("weed") is None:
        pytest.skip("SeaweedFS (`weed`) is not on PATH")
    # Each conftest that imports this fixture gets its own copy, and they share one server.
    if _running:
        yield dict(_running)
        return
    folder = tmp_path_factory.mktemp("seaweedfs")
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    command = [
        "weed",
        "server",
        "-s3",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-master.raftHashicorp",
        "-master.electionTimeout=500ms",
        "-master.heartbeatInterval=100ms",
        "-volume.max=100",
        "-volume.minFreeSpace=0",
        "-s3.port.iceberg=0",
        f"-dir={folder}",
        f"-s3.config={folder / 's3.json'}",
        *(f"-{part}={port}" for part, port in ports.items()),
    ]
    environment = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ALLOW_HTTP": "true",
    }
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        _wait_until_writable(server, environment["AWS_ENDPOINT_URL"], folder / "log")
        _running.update(environment)
        yield environment
    finally:
        _running.clear()
        server.kill()
        server.wait()


def _wait_until_writable(server, endpoint, log):
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    bucket = S3Store(
        BUCKET,
        endpoint=endpoint,
        access_key_id=KEY,
        secret_access_key=SECRET,
        region="us-east-1",
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        try:
            # SeaweedFS makes the bucket on an admin's first write.
            bucket.put("ready", b"ready" * 1000)
            return
        except (BaseError, OSError):
            time.sleep(0.2)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    """Give an empty `s3://` prefix, with the environment set for this process and its children."""
    for name in ("AWS_SESSION_TOKEN", "AWS_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"

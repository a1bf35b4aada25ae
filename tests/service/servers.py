"""Real services for tests: on a thread, or as a process that can be killed."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import uvicorn
from fastapi import FastAPI

from sketchcore_service import Client, Settings, create_app
from sketchcore_service.server.app import serving

COMMAND = [sys.executable, "-m", "sketchcore_service.cli"]


@dataclass
class Served:
    url: str
    http: httpx.Client
    client: Client
    settings: Settings


@contextmanager
def served(store, no_auth=True, port=0, **options):
    """Serve on a thread, with no first token. `http` makes plain requests under /v1."""
    settings = Settings(store=str(store), port=port, no_auth=no_auth, **options)
    with (
        serving(settings) as url,
        httpx.Client(base_url=f"{url}/v1", trust_env=False, timeout=120) as http,
        Client(url, patience=0) as client,
    ):
        yield Served(url, http, client, settings)


@contextmanager
def under_prefix(prefix, settings, *, mounted=True):
    """Serve inside another application, or as if behind a proxy that strips the prefix."""
    app = create_app(settings)
    (outer := FastAPI()).mount(prefix, app)
    options = {"app": outer} if mounted else {"app": app, "root_path": prefix}
    server = uvicorn.Server(uvicorn.Config(**options, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield url + prefix if mounted else url
        finally:
            server.should_exit = True
            thread.join()
            with app.state.runtime.running():  # Leaving it stops the background work.
                pass


class ServiceProcess:
    """`sketchcore serve`, which keeps its port when it is started again."""

    def __init__(self, store, *flags, log=subprocess.DEVNULL, port=0, no_auth=True):
        self._arguments = ["--store", str(store), *flags, *["--no-auth"] * no_auth]
        self._log, self.port = log, port
        self.process = None

    def start(self):
        command = [*COMMAND, "serve", *self._arguments, "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._log, text=True
        )
        with self.process.stdout as output:
            self.url = output.readline().split()[2]
            self.signed_in = None if "--no-auth" in command else output.readline().split()[1]
        self.port = int(self.url.rpartition(":")[2])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


def eventually(condition, seconds=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def refusal(response):
    """Return the status and detail of a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["detail"]

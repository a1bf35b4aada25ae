"""The Compose file, checked by Compose and then run as processes on loopback."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

import sketchcore as sc
from tests.s3 import free_ports
from tests.samples import blobs

ROOT = Path(__file__).parents[2]
KEYS = {"SKETCHCORE_S3_KEY": secrets.token_hex(10), "SKETCHCORE_S3_SECRET": secrets.token_hex(20)}
BARE = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"`{program}` is not on PATH")


def compose_config(variables):
    require("docker-compose")
    command = ["docker-compose", "--env-file", "deploy/env.example", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=BARE | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    return json.loads(compose_config(KEYS).stdout)["services"]


@pytest.mark.parametrize("absent", KEYS)
def test_there_is_no_default_secret(absent):
    refused = compose_config({name: value for name, value in KEYS.items() if name != absent})
    assert refused.returncode
    assert absent in refused.stderr


def test_only_the_api_is_published_and_every_part_has_a_health_check(services):
    published = {name: part["ports"] for name, part in services.items() if "ports" in part}
    assert [(name, port["host_ip"]) for name in published for port in published[name]] == [
        ("api", "127.0.0.1")
    ]
    assert all(part["healthcheck"]["test"][0] == "CMD" for part in services.values())


def test_image_is_built_from_files_that_exist_and_is_not_root():
    lines = [line.split() for line in (ROOT / "deploy/Dockerfile").read_text().splitlines() if line]
    copied = [path for w in lines if w[0] == "COPY" and w[1][0] != "-" for path in w[1:-1]]
    let_in = (ROOT / "deploy/Dockerfile.dockerignore").read_text().split()
    assert all((ROOT / path).exists() and f"!{path}" in let_in for path in copied)
    assert [words[1] for words in lines if words[0] == "USER"] == ["10001"]


class Stack(ExitStack):
    """Runs services with only their host names, ports and mounted folders replaced."""

    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        ports = sorted(set(re.findall(r"\b1?[89]\d{3}\b", json.dumps(services))))
        self.ports = dict(zip(ports, map(str, free_ports(len(ports))), strict=True))

    def local(self, text):
        text = re.sub(r"0\.0\.0\.0|(?<=//)(s3|scheduler)(?=:)", "127.0.0.1", text)
        text = re.sub(r"\b\d{4,5}\b", lambda port: self.ports.get(port[0], port[0]), text)
        return re.sub(r"(/data|/var/lib/store)$", lambda path: str(self.mount(path[0])), text)

    def mount(self, target):
        path = self.folder / Path(target).name
        path.mkdir(exist_ok=True)
        return path

    def how(self, name, words):
        given = self.services[name].get("environment", {})
        environment = BARE | {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        environment |= {key: self.local(value) for key, value in given.items()}
        return {"args": list(map(self.local, words)), "env": environment, "cwd": self.folder}

    def run(self, name, words):
        return subprocess.run(**self.how(name, words), capture_output=True, text=True, timeout=120)

    def start(self, name):
        service, log = self.services[name], self.folder / f"{name}.log"
        how = self.how(name, [*(service["entrypoint"] or []), *service["command"]])
        with log.open("ab") as file:
            process = subprocess.Popen(**how, stdout=file, stderr=file, start_new_session=True)
        self.callback(process.wait)
        self.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        deadline = time.monotonic() + 120
        while self.run(name, service["healthcheck"]["test"][1:]).returncode:
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)


def test_the_same_commands_take_a_file_through_workers_to_s3(services, tmp_path):
    require("weed", "wget")
    frame, _ = blobs()
    spec = sc.Spec.from_data(frame, size=128)
    with Stack(services, tmp_path) as stack:
        frame.to_parquet(stack.mount("/data") / "rows.parquet")
        for name in ("s3", "scheduler", "worker"):
            stack.start(name)
        made = stack.run("api", ["sketchcore", "token", "create", "--role", "admin"])
        assert made.returncode == 0, made.stderr
        stack.start("api")

        assert httpx.get(stack.local("http://s3:8333/sketchcore")).status_code == 403
        base = stack.local("http://0.0.0.0:8000/v1")
        assert httpx.get(f"{base}/collections").status_code == 401
        bearer = {"Authorization": f"Bearer {made.stdout.strip()}"}
        api = stack.enter_context(httpx.Client(base_url=base, headers=bearer, timeout=60))
        api.put("/collections/rows", json=json.loads(spec.to_json())).raise_for_status()
        job = api.post("/collections/rows/jobs", json={"source": "rows.parquet"}).json()
        deadline = time.monotonic() + 120
        while job["state"] == "running" and time.monotonic() < deadline:
            time.sleep(0.2)
            job = api.get(f"/jobs/{job['id']}").json()
        stored = api.get("/collections/rows/sketch")
        assert stored.is_success, job
    assert sc.Sketch.from_bytes(stored.content).close_to(sc.sketch(frame, spec))

"""The Compose file, checked by Compose and then run as processes on loopback."""

import copy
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
from sketchcore.storage import Store
from tests.s3 import free_ports
from tests.samples import blobs

ROOT = Path(__file__).parents[2]
KEYS = {"SKETCHCORE_S3_KEY": secrets.token_hex(10), "SKETCHCORE_S3_SECRET": secrets.token_hex(20)}
S3 = "deploy/compose.s3.yml"
BARE = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
BARE |= {name: os.environ[name] for name in os.environ.keys() & {"PYTHONPATH"}}
FILL = """
import os, numpy, sketchcore as sc
from sketchcore.storage import Store
store, spec = Store(os.environ["SKETCHCORE_STORE"]), sc.Spec.from_ranges({"x0": (0, 1)}, size=8)
store.create("pool", spec)
store.collection("pool").add("north", sc.sketch(numpy.ones((3, 1)), spec))
print(store.tokens.create("admin")[0])
"""


def require(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"`{program}` is not on PATH")


def compose_config(variables, *overrides):
    require("docker-compose")
    files = [word for file in ("docker-compose.yml", *overrides) for word in ("-f", file)]
    command = ["docker-compose", "--env-file", "deploy/env.example", *files, "config"]
    return subprocess.run(
        [*command, "--format", "json"],
        cwd=ROOT,
        env=BARE | variables,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def services():
    return json.loads(compose_config({}).stdout)["services"]


@pytest.fixture(scope="module")
def with_s3():
    return json.loads(compose_config(KEYS, S3).stdout)["services"]


@pytest.mark.parametrize("absent", KEYS)
def test_there_is_no_default_secret(absent):
    refused = compose_config({name: value for name, value in KEYS.items() if name != absent}, S3)
    assert refused.returncode
    assert absent in refused.stderr


def test_only_the_api_is_published_and_every_part_has_a_health_check(services, with_s3):
    for parts in (services, with_s3):
        ports = [(name, port["host_ip"]) for name in parts for port in parts[name].get("ports", ())]
        assert ports == [("api", "127.0.0.1")]
        assert all(part["healthcheck"]["test"][0] == "CMD" for part in parts.values())


def test_all_that_must_last_is_in_a_named_volume(services, with_s3):
    def named_volumes(service):
        return [
            each["target"]
            for each in service["volumes"]
            if each["type"] == "volume" and each["source"]
        ]

    kept = [services["api"]["environment"][name] for name in ("SKETCHCORE_STORE", "XDG_STATE_HOME")]
    assert kept == named_volumes(services["api"])
    assert (
        f"install -d -o 10001 -m 700 {' '.join(kept)}" in (ROOT / "deploy/Dockerfile").read_text()
    )
    s3 = with_s3["s3"]
    (volume,) = named_volumes(s3)
    assert f"-dir={volume}" in s3["command"]
    assert s3["environment"]["WEED_LEVELDB2_DIR"].startswith(f"{volume}/")
    assert set(with_s3["api"]["networks"]) == {"outside", "cluster", "storage"}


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
        return re.sub(r"^/data$|/var/lib/\w+", lambda path: str(self.mount(path[0])), text)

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
        return process


def test_the_same_commands_take_a_file_through_workers_to_the_store(services, tmp_path):
    frame, _ = blobs()
    spec = sc.Spec.from_data(frame, size=128)
    with Stack(services, tmp_path) as stack:
        frame.to_parquet(stack.mount("/data") / "rows.parquet")
        for name in ("scheduler", "worker"):
            stack.start(name)
        stack.start("api")
        made = stack.run("api", ["sketchcore", "token", "show"])
        assert made.returncode == 0, made.stderr
        assert f"/#token={made.stdout.strip()} " in (tmp_path / "api.log").read_text()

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


def test_the_upgrade_keeps_a_store_whose_index_was_in_an_anonymous_volume(
    with_s3, services, tmp_path
):
    require("weed", "wget")
    # The image's own settings, which name the anonymous volume.
    anonymous = tmp_path / "anonymous" / "filerldb2"
    anonymous.mkdir(parents=True)
    (tmp_path / "filer.toml").write_text(f'[leveldb2]\nenabled = true\ndir = "{anonymous}"\n')
    before = copy.deepcopy(with_s3)
    index = before["s3"]["environment"].pop("WEED_LEVELDB2_DIR")
    with Stack(before, tmp_path) as stack:
        stack.start("s3")
        assert httpx.get(stack.local("http://s3:8333/sketchcore")).status_code == 403
        made = stack.run("api", [sys.executable, "-c", FILL])
        assert made.returncode == 0, made.stderr
        stack.close()

        assert f"./filerldb2 s3:{index}" in (ROOT / "docs/operations.md").read_text()
        shutil.move(anonymous, stack.local(index))
        stack.services = with_s3
        stack.start("s3")
        volume = services["api"]["environment"]["SKETCHCORE_STORE"]
        copied = stack.run("api", ["sketchcore", "store", "copy", volume])
        assert copied.returncode == 0, copied.stderr
    store = Store(stack.local(volume), create=False)
    assert store.tokens.check(made.stdout.strip())[0].role == "admin"
    assert store.collection("pool").sketch().count == 3

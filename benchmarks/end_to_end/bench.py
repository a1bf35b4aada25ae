"""What every part is given: this version and the released one, and a place for files."""

from __future__ import annotations

import inspect
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.scale_files import Files

# The command line, which then reports Linux's high-water mark of its memory.
COMMAND = """
import atexit, re
atexit.register(lambda: print(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]))
from sketchcore_service.cli import main
main()
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


@dataclass(frozen=True)
class Side:
    """One version of sketchcore, in processes of its own that are free to use every core."""

    environment: dict[str, str]
    folder: Path

    @classmethod
    def of(cls, checkout: Path, folder: Path) -> Side:
        folder.mkdir()
        path = os.pathsep.join(str(checkout / each) for each in ("", "workers", "service"))
        own = {"PYTHONPATH": path, "SKETCHCORE_CACHE": str(folder / "cache")}
        return cls({**os.environ, **own}, folder)

    def setting(self, **variables: object) -> Side:
        more = {name: str(value) for name, value in variables.items()}
        return replace(self, environment=self.environment | more)

    def command(self, *arguments: object) -> Cost:
        """Run `sketchcore` with these arguments, in `folder`."""
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", COMMAND, *map(str, arguments)],
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{arguments} failed in {self.folder.name}: {done.stderr}")
        return Cost(time.perf_counter() - began, int(done.stdout.split()[-1]) * 1024 / 1e9)

    def _python(self, *arguments: object, **pipes: Any) -> subprocess.Popen[str]:
        command = [sys.executable, "-P", *map(str, arguments)]
        return subprocess.Popen(
            command,
            env=self.environment,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            text=True,
            **pipes,
        )

    @contextmanager
    def process(self) -> Iterator[Callable[..., Any]]:
        """Give `call(function, *arguments)`, which runs functions in one process of this version.

        Only a function's source is sent. It may use `time`, `np`, `pd`, `pa`, `sc`, its own imports
        and the dictionary `kept`, which lasts between calls. Arguments and results are JSON.
        """
        with self._python(Path(__file__).with_name("side.py"), stdin=subprocess.PIPE) as child:

            def call(function: Callable[..., Any], *arguments: object) -> Any:
                source = f"from __future__ import annotations\n{inspect.getsource(function)}"
                message = json.dumps([source, function.__name__, arguments], default=str)
                print(message, file=child.stdin, flush=True)
                return json.loads(child.stdout.readline())

            yield call

    @contextmanager
    def service(self, *flags: object) -> Iterator[str]:
        """Serve a new store with no tokens, and give its address."""
        options = "--store", mkdtemp(dir=self.folder), "--port", 0, *flags
        with self.setting(SKETCHCORE_NO_AUTH=1)._python(
            "-m", "sketchcore_service.cli", "serve", *options, stderr=subprocess.DEVNULL
        ) as child:
            try:
                yield child.stdout.readline().split()[2]
            finally:
                child.kill()


@dataclass(frozen=True)
class Bench:
    ours: Side
    released: Side
    files: Files

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.ours, self.released

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(self.files.data / f"{name}.parquet")

    def saved(self, name: str, table: pd.DataFrame) -> Path:
        table.to_parquet(path := self.files.scratch / f"{name}.parquet", index=False)
        return path


def read_through(path: Path) -> None:
    """Bring a file into the system's cache, so that no side pays for the disk alone."""
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass

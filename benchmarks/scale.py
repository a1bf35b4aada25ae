"""Large tables and clusters, beside peers in the same run.

    python -m benchmarks.scale DATA_FOLDER [--only models,workers,billion,tasks,csv,startup]

DATA_FOLDER holds magic_gamma.parquet. faiss-cpu and dask-ml are shown if they are installed.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask.array as da
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import sketchcore as sc
import sketchcore_workers as workers
from benchmarks import scale_runs
from sketchcore.tables import Request, open_table
from sketchcore_service.cli.common import show_table

GROUP_ROWS = 1_000_000
NAMES = tuple(f"x{index}" for index in range(10))


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """Return the best wall time."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def verdict(claim: str, figure: float, low: float = -math.inf, high: float = math.inf) -> bool:
    met = low <= figure <= high
    target = f"at least {low:g}" if high == math.inf else f"at most {high:g}"
    print(f"{'met   ' if met else 'MISSED'} {claim}: {figure:.3f} ({target})", flush=True)
    return met


class Bench:
    """Each section prints its figures, and returns whether each of its targets was met."""

    def __init__(self, data: Path, scratch: Path, scale: float) -> None:
        self.data, self.scratch, self.scale = data, scratch, scale

    def batches(self, rows: int) -> Iterator[pa.Table]:
        """magic_gamma, standardised and resampled, plus noise of 0.05."""
        base = pq.read_table(self.data / "magic_gamma.parquet").to_pandas().select_dtypes("number")
        columns = np.ascontiguousarray(((base - base.mean()) / base.std(ddof=0)).T, np.float32)
        rng = np.random.default_rng(0)
        for start in range(0, rows, GROUP_ROWS):
            drawn = columns.take(rng.integers(len(base), size=min(GROUP_ROWS, rows - start)), 1)
            drawn += 0.05 * rng.standard_normal(drawn.shape, np.float32)
            yield pa.table(dict(zip(NAMES, drawn, strict=True)))

    def parquet(self) -> Path:
        rows = round(50_000_000 * self.scale)
        path = self.scratch / f"magic-{rows}.parquet"
        if not path.exists():
            schema = pa.schema(dict.fromkeys(NAMES, pa.float32()))
            with pq.ParquetWriter(
                path.with_suffix(".part"), schema, use_dictionary=False
            ) as writer:
                for batch in self.batches(rows):
                    writer.write_table(batch, GROUP_ROWS)
            path.with_suffix(".part").rename(path)
        return path

    def models(self) -> list[bool]:
        """From a Parquet file to 10 centres, each method in a process of its own."""
        path = self.parquet()
        scale_runs.warm_up()
        runs = {name: scale_runs.measure(name, path) for name in scale_runs.available()}
        errors = scale_runs.mean_errors(path, {name: run.centres for name, run in runs.items()})
        peer = runs["KMeans"]
        show_table(
            ["method", "seconds", "peak GB", "error", "error / KMeans"],
            [
                [
                    name,
                    round(run.seconds, 1),
                    round(run.gigabytes, 2),
                    errors[name],
                    errors[name] / errors["KMeans"],
                ]
                for name, run in runs.items()
            ],
        )
        return [
            verdict("speed over KMeans", peer.seconds / runs["sketchcore"].seconds, low=3),
            verdict("error over KMeans", errors["sketchcore"] / errors["KMeans"], high=1.005),
            verdict("peak GB", runs["sketchcore"].gigabytes, high=1),
        ]

    def workers(self) -> list[bool]:
        """The same file on one worker process and on two."""
        path = self.parquet()
        spec = sc.Spec.from_data(path)
        times = {}
        for count in (1, 2):
            with cluster(count) as client:
                times[count] = seconds(partial(workers.sketch, path, spec, client=client), 2)
        show_table(["workers", "seconds"], times.items())
        return [verdict("two workers over one", times[1] / times[2], low=1.7)]

    def billion(self) -> list[bool]:
        """Rows that the workers generate. Memory is the peak of all processes together."""
        spec = sc.Spec.from_ranges(dict.fromkeys(NAMES, (0, 1)))
        figures, own = [], []

        def watch(done: int, total: int) -> None:
            own.append(psutil.Process().memory_info().rss / 1e9)

        with cluster(2) as client:
            for rows in (round(1e8 * self.scale), round(1e9 * self.scale)):
                shape, chunks = (rows, len(NAMES)), (GROUP_ROWS, len(NAMES))
                array = da.random.default_rng(0).random(shape, np.float32, chunks=chunks)
                began = time.perf_counter()
                own.clear()
                count = workers.sketch(array, spec, client=client, progress=watch).count
                each = (time.perf_counter() - began) / count * 1e9
                theirs = client.run(scale_runs.peak_gigabytes).values()
                figures.append([count, each, max(own) + sum(theirs)])
        show_table(["rows", "ns a row", "peak GB"], figures)
        return [
            verdict("time a row, large over small", figures[1][1] / figures[0][1], high=1.1),
            verdict("memory, large over small", figures[1][2] / figures[0][2], high=1.1),
        ]

    def tasks(self) -> list[bool]:
        """What a task costs the process that holds the scheduler and the coordinator."""
        rows = next(self.batches(100))
        pq.write_table(rows, tiny := self.scratch / "tiny.parquet")
        spec = sc.Spec.from_data(rows)
        count = max(50, round(1000 * self.scale))
        table = open_table(tiny)
        (partition,) = table.partitions()
        # Tiny files would be bundled, and here each copy should be a task.
        table.partitions = lambda size: iter([partition] * count)
        with cluster(2) as client:
            began = time.process_time()
            wall = seconds(partial(workers.sketch, table, spec, client=client))
            cost = (time.process_time() - began) / count
        show_table(
            ["tasks", "wall ms each", "scheduler and coordinator CPU ms each", "tasks a second"],
            [[count, 1e3 * wall / count, 1e3 * cost, round(1 / cost)]],
        )
        return []

    def csv(self) -> list[bool]:
        """One thread each: pyarrow into an Arrow table, and sketchcore into numeric blocks."""
        path = self.scratch / "magic.csv"
        pyarrow.csv.write_csv(pa.concat_tables(self.batches(round(2e6 * self.scale))), path)
        one_thread = pyarrow.csv.ReadOptions(use_threads=False)
        spec = sc.Spec.from_data(path)

        def read() -> int:
            parts = open_table(path).partitions()
            return sum(len(block) for part in parts for block in part.blocks(Request(NAMES)))

        times = {
            "pyarrow reads": seconds(partial(pyarrow.csv.read_csv, path, one_thread), 3),
            "sketchcore reads": seconds(read, 3),
            "sc.sketch, reading ahead": seconds(partial(sc.sketch, path, spec), 3),
        }
        megabytes = path.stat().st_size / 1e6
        show_table(["", "MB a second"], [[name, megabytes / t] for name, t in times.items()])
        peer = times.pop("pyarrow reads")
        return [verdict(f"{name}, over pyarrow", peer / t, low=0.7) for name, t in times.items()]

    def startup(self) -> list[bool]:
        """Whole commands, from a new process."""
        program = shutil.which("sketchcore", path=Path(sys.executable).parent) or "sketchcore"
        pyarrow.csv.write_csv(next(self.batches(5000)), small := self.scratch / "small.csv")

        def command(*words: Any, **variables: str) -> Callable[[], object]:
            how: dict[str, Any] = {"env": os.environ | variables, "capture_output": True}
            return partial(subprocess.run, [program, *words], check=True, **how)

        words = ("sketch", small, "-o", self.scratch / "small.sketch")
        with TemporaryDirectory() as cache:
            sketching = command(*words, NUMBA_CACHE_DIR=cache)
            first, later = seconds(sketching), seconds(sketching, 2)
        return [
            verdict("seconds for --help", seconds(command("--help"), 3), high=0.5),
            verdict("seconds to sketch a small file", later, high=4),
            verdict("the same, compiling the kernel first", first, high=4),
        ]


@contextmanager
def cluster(count: int) -> Iterator[Client]:
    """Worker processes of one thread each, with the kernel loaded."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as started,
        Client(started, set_as_default=False) as client,
    ):
        client.run(scale_runs.warm_up)
        yield client


SECTIONS = ("models", "workers", "billion", "tasks", "csv", "startup")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds magic_gamma.parquet")
    parser.add_argument("--only", default=",".join(SECTIONS), help="sections, with commas")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--scratch", type=Path, help="keep the 2 GB of generated files here")
    given = parser.parse_args()
    if unknown := set(given.only.split(",")) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    met = []
    with TemporaryDirectory() as temporary:
        scratch = given.scratch or Path(temporary)
        scratch.mkdir(exist_ok=True)
        bench = Bench(given.data, scratch, given.scale)
        for name in given.only.split(","):
            section = getattr(bench, name)
            print(f"\n{name}: {section.__doc__}", flush=True)
            met += section()
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

"""Large tables and clusters, beside peers in the same run, on two cores.

    python -m benchmarks.scale DATA_FOLDER [--only models,workers,billion,tasks,files,csv,startup]

DATA_FOLDER holds magic_gamma.parquet. faiss-cpu and dask-ml are shown if they are installed.
"""

from __future__ import annotations

import argparse
import os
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
from benchmarks.report import print_table, seconds, verdict
from benchmarks.scale_files import GROUP_ROWS, NAMES, Files
from sketchcore.tables import ColumnSelection, open_table


def models(files: Files, given: argparse.Namespace) -> list[bool]:
    """From a Parquet file to 10 centres, each method in a new process, imports included."""
    path = files.large_parquet()
    scale_runs.warm_up()
    runs = {}
    for name in ("sketchcore", "KMeans", *given.peers):
        limit = given.patience if name in given.peers else None
        if run := scale_runs.measure(name, path, limit):
            runs[name] = run
    errors = scale_runs.mean_errors(path, {name: run.centres for name, run in runs.items()})
    ratios = {name: error / errors["KMeans"] for name, error in errors.items()}
    print_table(
        ["method", "seconds", "peak GB", "error", "error / KMeans"],
        [[n, run.seconds, run.gigabytes, errors[n], f"{ratios[n]:.4f}"] for n, run in runs.items()],
    )
    ours = runs["sketchcore"]
    return [
        verdict("speed over KMeans", runs["KMeans"].seconds / ours.seconds, low=3),
        verdict("error over KMeans", ratios["sketchcore"], high=1.005),
        verdict("peak GB", ours.gigabytes, high=1),
    ]


def two_workers(files: Files, given: argparse.Namespace) -> list[bool]:
    """The same file on two worker processes, and on one, beside sketching that shares nothing."""
    path = files.large_parquet()
    spec = sc.Spec.from_data(path)
    times, apart = {}, {}
    for count in (2, 1):
        with cluster(count) as client:
            times[count] = seconds(partial(workers.sketch, path, spec, client=client), 2)
            apart[count] = seconds(partial(client.run, scale_runs.sketch_in_memory), 2) / count
    print_table(["workers", "seconds"], times.items())
    print(f"With no file and no tasks, two processes are {apart[1] / apart[2]:.2f} times as fast.")
    return [verdict("two workers over one", times[1] / times[2], low=1.7)]


def billion(files: Files, given: argparse.Namespace) -> list[bool]:
    """Rows that two workers generate. Memory is the peak of all processes together."""
    spec = sc.Spec.from_ranges(dict.fromkeys(NAMES, (0, 1)))
    figures, own = [], []

    def watch(done: int, total: int) -> None:
        own.append(psutil.Process().memory_info().rss / 1e9)

    with cluster(2) as client:
        for rows in (files.rows(1e8), files.rows(1e9)):
            shape, chunks = (rows, len(NAMES)), (GROUP_ROWS, len(NAMES))
            array = da.random.default_rng(0).random(shape, np.float32, chunks=chunks)
            own.clear()
            began = time.perf_counter()
            count = workers.sketch(array, spec, client=client, progress=watch).count
            taken = time.perf_counter() - began
            theirs = client.run(scale_runs.peak_gigabytes).values()
            figures.append([f"{count:,}", taken, taken / count * 1e9, max(own) + sum(theirs)])
    print_table(["rows", "seconds", "ns a row", "peak GB"], figures)
    small, large = figures
    return [
        verdict("time a row, large over small", large[2] / small[2], high=1.1),
        verdict("memory, large over small", large[3] / small[3], high=1.1),
    ]


def tasks(files: Files, given: argparse.Namespace) -> list[bool]:
    """What a task costs the process that holds the scheduler and the coordinator."""
    count = max(50, files.rows(1000))
    table = open_table(files.small_csv())
    spec = sc.Spec.from_data(table)
    (partition,) = table.partitions()
    # Tiny files would be bundled, and here each copy should be a task.
    table.partitions = lambda size: iter([partition] * count)
    with cluster(2) as client:
        began = time.process_time()
        workers.sketch(table, spec, client=client)
        cost = (time.process_time() - began) / count
    print_table(["tasks", "CPU ms each", "tasks a second"], [[count, 1e3 * cost, round(1 / cost)]])
    return []


def layouts(files: Files, given: argparse.Namespace) -> list[bool]:
    """`sc.sketch` on Parquet, beside its limit: the slower of pyarrow alone and of an array."""
    table = pa.concat_tables(files.batches(files.rows(5e6)))
    array = table.to_pandas().to_numpy()
    spec = sc.Spec.from_data(array)
    in_memory = seconds(partial(sc.sketch, array, spec), 2)

    def read(folder: Path) -> int:
        opened = map(pq.ParquetFile, folder.iterdir())
        return sum(len(batch) for file in opened for batch in file.iter_batches(use_threads=False))

    figures = []
    for name, folder in files.parquet_layouts(table):
        peer, ours = seconds(partial(read, folder)), seconds(partial(sc.sketch, folder, spec))
        rates = [len(table) / 1e6 / taken for taken in (peer, in_memory, ours)]
        figures.append([name, *rates, max(peer, in_memory) / ours])
    print_table(["million rows a second", "pyarrow", "array", "file", "share of limit"], figures)
    return []


def csv(files: Files, given: argparse.Namespace) -> list[bool]:
    """sketchcore on a CSV file, beside pyarrow only reading it."""
    path = files.large_csv()
    spec = sc.Spec.from_data(path)

    def read() -> int:
        return sum(map(len, open_table(path).whole().blocks(ColumnSelection(NAMES))))

    def peer(threads: bool) -> float:
        options = pyarrow.csv.ReadOptions(use_threads=threads)
        return seconds(partial(pyarrow.csv.read_csv, path, options), 3)

    times = {
        "reading, one thread": (peer(False), seconds(read, 3)),
        "reading and sketching, two threads": (
            peer(True),
            seconds(partial(workers.sketch, path, spec), 3),
        ),
    }
    megabytes = path.stat().st_size / 1e6
    rates = [[name, *(megabytes / taken for taken in pair)] for name, pair in times.items()]
    print_table(["MB a second", "pyarrow", "sketchcore"], rates)
    return [verdict(f"{name}, over pyarrow", ours / peer, low=0.7) for name, peer, ours in rates]


def startup(files: Files, given: argparse.Namespace) -> list[bool]:
    """Whole commands, from a new process."""

    def command(*words: Any, **variables: str) -> Callable[[], object]:
        line = [Path(sys.executable).with_name("sketchcore"), *words]
        environment = os.environ | variables
        return partial(subprocess.run, line, check=True, env=environment, capture_output=True)

    with TemporaryDirectory() as cache:
        words = ("sketch", files.small_csv(), "-o", Path(cache, "small.sketch"))
        sketching = command(*words, NUMBA_CACHE_DIR=cache)
        first, later = seconds(sketching), seconds(sketching, 2)
    return [
        verdict("seconds for --help", seconds(command("--help"), 3), high=0.5),
        verdict("seconds to sketch a small file", later, high=4),
        verdict("the same, the first time after installing", first, high=4),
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


SECTIONS = {
    "models": models,
    "workers": two_workers,
    "billion": billion,
    "tasks": tasks,
    "files": layouts,
    "csv": csv,
    "startup": startup,
}


def some_of(choices: Any) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [name for name in text.split(",") if name]
        if set(chosen) - set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
        return chosen

    return parse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("data", type=Path, help="the folder that holds magic_gamma.parquet")
    add("--only", type=some_of(SECTIONS), default=list(SECTIONS), help="sections, with commas")
    add("--peers", type=some_of(scale_runs.PEERS), default=scale_runs.PEERS, help="beside KMeans")
    add("--patience", type=float, default=600, help="seconds after which such a peer is stopped")
    add("--scale", type=float, default=1.0, help="multiplies the rows")
    add("--scratch", type=Path, help="keep the 2.5 GB of generated files here")
    given = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    pa.set_cpu_count(2)
    met = []
    with TemporaryDirectory() as temporary:
        files = Files(given.data, given.scratch or Path(temporary), given.scale)
        for name in given.only:
            print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
            met += SECTIONS[name](files, given)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

"""What users wait for, beside the released version and MiniBatchKMeans in the same run.

    python -m benchmarks.end_to_end DATA_FOLDER --released PYTHON [--only PARTS] [--scale SHARE]

PYTHON is the interpreter of an environment that has the released sketchcore. The parts are
centres, passes, decodes, repeats and store. Both sides run once untimed, to fill their caches of
compiled code. `benchmarks.accuracy` and `benchmarks.crosstabs` measure the accuracy.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import sketchcore as sc
from benchmarks import datasets, scale_runs, speed
from benchmarks.report import print_table, seconds, verdict
from benchmarks.scale_files import Files
from sketchcore.storage import Store
from sketchcore_service import Client
from tests.service.servers import ServiceProcess

# The command line, which then reports Linux's high-water mark of its memory.
COMMAND = """
import atexit, re
atexit.register(lambda: print(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]))
from sketchcore_service.cli import main
main()
"""
# KMeans takes minutes on every row. The rows are independent draws, so these give its optimum.
KMEANS_ROWS = 3_000_000
PASSES = {
    "10 columns": (10, 0),
    "32 columns": (32, 0),
    "128 columns": (128, 0),
    "8 numbers, 6 categories": (8, 6),
}
ROUNDS = 10
QUERIES = (
    "SELECT count(*) FROM t WHERE age > 40 AND hours_per_week < 35 AND education_num > 10",
    "SELECT sex, count(*), avg(hours_per_week) FROM t WHERE age BETWEEN 25 AND 45 GROUP BY sex",
    "SELECT occupation, median(age) FROM t WHERE capital_gain > 0 GROUP BY occupation",
)


@dataclass(frozen=True)
class Side:
    """One version of sketchcore, in processes of its own that are free to use both cores."""

    python: str
    environment: dict[str, str]
    folder: Path

    def command(self, *arguments: object) -> tuple[float, float]:
        """Return the seconds and the peak gigabytes of one command."""
        began = time.perf_counter()
        done = subprocess.run(
            [self.python, "-c", COMMAND, *map(str, arguments)],
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{arguments} failed under {self.python}: {done.stderr}")
        return time.perf_counter() - began, int(done.stdout.split()[-1]) * 1024 / 1e9

    def to_centres(self, table: Path) -> list[tuple[float, float]]:
        return [
            self.command("spec", table, "-o", "spec.json"),
            self.command("sketch", table, "--spec", "spec.json", "-o", "rows.sketch"),
            self.command("decode", "rows.sketch", "kmeans", "-k", 10, "-o", "model.json"),
        ]

    @contextmanager
    def process(self) -> Iterator[Callable[..., float]]:
        """Give a function that calls those of `end_to_end_side`, all in one process."""
        script = Path(__file__).with_name("end_to_end_side.py").resolve()
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [self.python, "-P", script], env=self.environment, cwd=self.folder, **pipes
        ) as child:

            def call(*arguments: object) -> float:
                print(json.dumps(arguments, default=str), file=child.stdin, flush=True)
                return float(child.stdout.readline())

            yield call


@dataclass(frozen=True)
class Bench:
    ours: Side
    released: Side
    files: Files

    def saved(self, name: str, table: pd.DataFrame) -> Path:
        table.to_parquet(path := self.files.scratch / f"{name}.parquet", index=False)
        return path

    def mixed(self) -> pd.DataFrame:
        """Return 14 columns of adult: 5 numbers and 9 categories."""
        return pd.read_parquet(self.files.data / "adult.parquet").drop(columns="fnlwgt").dropna()

    def magic(self, name: str, rows: int) -> Path:
        """Return a file like the large one. Each name has other rows, and so its own coreset."""
        return self.saved(name, next(self.files.batches(rows + len(name))).to_pandas())


def read_through(path: Path) -> None:
    """Bring a file into the system's cache, so that no side pays for the disk alone."""
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass


def centres(bench: Bench) -> list[bool]:
    """From Parquet to 10 centres: as three commands, and as one process like the peer's."""
    path, small = bench.files.large_parquet(), bench.magic("warming", 20_000)
    runs, steps = {}, {}
    for name, side in (("sketchcore", bench.ours), ("released", bench.released)):
        side.to_centres(small)
        read_through(path)
        steps[name], peaks = zip(*side.to_centres(path), strict=True)
        found = json.loads((side.folder / "model.json").read_text())["centers"]
        runs[name] = scale_runs.Run(sum(steps[name]), max(peaks), found)
    for name, method in (("one process", "sketchcore"), ("MiniBatchKMeans", "MiniBatchKMeans")):
        scale_runs.measure(method, small, None)
        read_through(path)
        runs[name] = scale_runs.measure(method, path, None)
    some = pa.concat_tables(bench.files.batches(bench.files.rows(KMEANS_ROWS))).to_pandas()
    fitted = {name: run.centres for name, run in runs.items()}
    fitted["KMeans"] = KMeans(10, n_init=1, random_state=0).fit(some).cluster_centers_.tolist()
    errors = scale_runs.mean_errors(path, fitted)
    print_table(
        [
            f"{bench.files.rows(5e7):,} rows",
            "seconds",
            "spec, sketch, decode",
            "peak GB",
            "error / KMeans",
        ],
        [
            [
                name,
                run.seconds,
                ", ".join(f"{each:.1f}" for each in steps.get(name, ())),
                run.gigabytes,
                f"{errors[name] / errors['KMeans']:.4f}",
            ]
            for name, run in runs.items()
        ],
    )
    ours, peer = runs["sketchcore"], runs["MiniBatchKMeans"].seconds
    return [
        verdict("three commands, speed over MiniBatchKMeans", peer / ours.seconds, low=1),
        verdict("one process, the same", peer / runs["one process"].seconds, low=1),
        verdict("error over KMeans", errors["sketchcore"] / errors["KMeans"], high=1.002),
        verdict("peak GB", ours.gigabytes, high=1),
    ]


def passes(bench: Bench) -> list[bool]:
    """`sc.sketch` of an Arrow table on one thread: the best CPU time, with all taking turns."""
    variants = {"released": {}, "default": {}, "no cross-tabs": {"crosstabs": False}}
    best = {(name, variant): np.inf for name in PASSES for variant in variants}
    sgemms = [speed.sgemm(side, np.random.default_rng(0)) for side in speed.SQUARE_SIDES]
    with bench.ours.process() as ours, bench.released.process() as released, threadpool_limits(1):
        for _ in range(ROUNDS):
            for name, variant in best:
                call = released if variant == "released" else ours
                taken = call("pass_nanoseconds", *PASSES[name], json.dumps(variants[variant]))
                best[name, variant] = min(best[name, variant], taken)
            for trial in sgemms:
                trial.run()
    print_table(
        ["ns a row", *variants],
        [[name, *(round(best[name, variant]) for variant in variants)] for name in PASSES],
    )
    limit = speed.operations(2048, 10, 128) * min(trial.nanoseconds for trial in sgemms)
    bare = best["10 columns", "no cross-tabs"]
    return [
        *(
            verdict(
                f"{name}, time over released",
                best[name, "default"] / best[name, "released"],
                high=most,
            )
            for name, most in zip(PASSES, (1, 1.3, 1.3, 1), strict=True)
        ),
        verdict(
            "no cross-tabs, speed over released", best["10 columns", "released"] / bare, low=1.4
        ),
        verdict("no cross-tabs, share of the float32 limit", limit / bare, low=0.7),
    ]


def decodes(bench: Bench) -> list[bool]:
    """Each sketch's first decode, in a process that has decoded another."""
    tables = {name: datasets.load(bench.files.data, name) for name in datasets.COLUMNS}
    cases = {
        f"k-means, {name}": (bench.saved(name, rows), "kmeans") for name, rows in tables.items()
    }
    cases[mixed := "coreset, 14 columns of adult"] = bench.saved("mixed", bench.mixed()), None
    warming = bench.saved("warming", bench.mixed()[["age", "hours_per_week", "sex"]][:3000])
    with bench.ours.process() as ours, bench.released.process() as released:
        for call in (ours, released):
            call("decode_seconds", warming, "kmeans")
        ours("decode_seconds", bench.magic("warm", 3000), "kmeans")
        times = {
            name: [call("decode_seconds", *case) for call in (ours, released)]
            for name, case in cases.items()
        }
    gains = {name: before / now for name, (now, before) in times.items()}
    print_table(
        ["seconds", "sketchcore", "released", "times as fast"],
        [[name, *times[name], gains[name]] for name in cases],
    )
    of_mixed = gains.pop(mixed)
    return [
        verdict("k-means, median speed over released", statistics.median(gains.values()), low=3),
        verdict("mixed coreset, speed over released", of_mixed, low=1),
    ]


def repeats(bench: Bench) -> list[bool]:
    """Commands on a file that was decoded before, and queries in a service."""
    table = bench.magic("repeated", 200_000)
    decode = "decode", "rows.sketch", "kmeans", "-k", 10, "-o", "model.json"
    query = "query", "rows.sketch", "SELECT avg(x0) FROM t WHERE x1 > 0 AND x2 < 0 AND x3 > 0"
    bench.released.to_centres(table)
    before, first = bench.released.command(*decode)[0], bench.ours.to_centres(table)[-1][0]
    bench.ours.command(*query)
    again = {each[0]: bench.ours.command(*each)[0] for each in (decode, query)}

    rows = bench.mixed()
    spec = sc.Spec.from_data(rows, all_columns=True)
    with ServiceProcess(bench.ours.folder / "served") as service, Client(service.url) as client:
        collection = client.create("adult", spec)
        collection.push(sc.sketch(rows, spec), site="census")
        for sql in QUERIES:
            collection.query(sql)
        # Each limit is new, so that no answer can have been kept.
        served = [
            statistics.median(
                seconds(lambda text=f"{sql} LIMIT {most}": collection.query(text))
                for most in range(50, 57)
            )
            for sql in QUERIES
        ]
    print_table(
        ["command", "seconds"],
        [["released decode", before], ["first decode", first]]
        + [[f"second {name}", taken] for name, taken in again.items()]
        + [[f"in the service: {sql}", taken] for sql, taken in zip(QUERIES, served, strict=True)],
    )
    return [
        *(
            verdict(f"second {name}, time over released decode", taken / before, high=0.25)
            for name, taken in again.items()
        ),
        verdict("slowest query in the service, ms", 1000 * max(served), high=100),
    ]


def store(bench: Bench) -> list[bool]:
    """Every column of the Beijing table, as a contribution for each station and month."""
    rows = pd.read_parquet(source := bench.files.data / "beijing_air.parquet")
    spec = sc.Spec.from_data(rows, all_columns=True)
    (opened := Store(folder := bench.ours.folder / "beijing")).create("air", spec)
    collection, months = opened.collection("air"), rows.groupby(["station", "year", "month"])
    for (station, year, month), part in months:
        start = pd.Timestamp(year, month, 1, tz="UTC").to_pydatetime()
        collection.add(station, sc.sketch(part, spec), start=start)
    collection.compact(thorough=True)

    def kilobytes(pattern: str) -> float:
        files = [path for path in folder.glob(pattern) if path.is_file()]
        return sum(path.stat().st_size for path in files) / 1000 / len(months)

    print_table(
        [
            f"KB for each of {len(months)} station-months",
            "its file",
            "roll-ups",
            "whole store",
            "Parquet",
        ],
        [
            [
                "",
                kilobytes("**/blobs/*"),
                kilobytes("**/rollups/*"),
                kilobytes("**/*"),
                source.stat().st_size / 1000 / len(months),
            ]
        ],
    )
    return [
        verdict("KB of a station-month's file", kilobytes("**/blobs/*"), high=40),
        verdict("the same, with its share of roll-ups and the ledger", kilobytes("**/*"), high=40),
    ]


PARTS = {part.__name__: part for part in (centres, passes, decodes, repeats, store)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tables")
    parser.add_argument("--released", required=True, metavar="PYTHON", type=os.path.abspath)
    parser.add_argument("--only", default=",".join(PARTS), type=lambda text: text.split(","))
    parser.add_argument("--scale", type=float, default=1, help="a share of the 50 million rows")
    parser.add_argument("--scratch", type=Path, help="a folder that keeps the 2 GB file")
    given = parser.parse_args()
    if unknown := set(given.only) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    warnings.simplefilter("ignore", sc.SketchWarning)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        scratch = (given.scratch or folder).resolve()
        for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
            del os.environ[name]
        # As in an ordinary installation, modules are compiled once and not at every import.
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            os.environ.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
        os.environ["SKETCHCORE_CACHE"] = str(folder / "cache")
        apart = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        ours = Side(sys.executable, dict(os.environ), folder / "ours")
        released = Side(given.released, apart, folder / "released")
        for side in (ours, released):
            side.folder.mkdir()
        bench = Bench(ours, released, Files(given.data.resolve(), scratch, given.scale))
        met = [each for name in given.only for each in PARTS[name](bench)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""From a sketch to its answers."""

from __future__ import annotations

import json
import time
from tempfile import mkdtemp

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans

import sketchcore as sc
from benchmarks import scale_runs
from benchmarks.end_to_end.bench import Bench, Cost, Side, read_through
from benchmarks.end_to_end.live import Figures, both, flights_spec
from benchmarks.report import print_table, verdict

# KMeans takes minutes on every row. The rows are independent draws, so these give its optimum.
KMEANS_ROWS = 3_000_000
ESTIMATES = [
    "SELECT avg(arr_delay) FROM t WHERE dep_delay > 7 AND distance < 1234",
    "SELECT count(*) FROM t WHERE origin = 'JFK' AND air_time > 97 AND hour < 15",
    "SELECT carrier, median(arr_delay) FROM t WHERE dep_time > 1511 GROUP BY carrier",
]


def to_centres(side: Side, table: object) -> list[Cost]:
    return [
        side.command("spec", table, "-o", "spec.json"),
        side.command("sketch", table, "--spec", "spec.json", "-o", "rows.sketch"),
        side.command("decode", "rows.sketch", "kmeans", "-k", 10, "-o", "model.json"),
    ]


def centres(bench: Bench) -> list[bool]:
    """From Parquet to 10 centres: as three commands, and as one process like the peer's."""
    path, small = (
        bench.files.large_parquet(),
        bench.saved("warming", next(bench.files.batches(20_000)).to_pandas()),
    )
    runs, steps = {}, {}
    for name, side in (("sketchcore", bench.ours), ("released", bench.released)):
        to_centres(side, small)
        read_through(path)
        steps[name], peaks = zip(*to_centres(side, path), strict=True)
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
        verdict("error over KMeans", errors["sketchcore"] / errors["KMeans"], high=1.003),
        verdict("peak GB", ours.gigabytes, high=1),
    ]


def estimates(bench: Bench) -> list[bool]:
    """An estimate from a file of flights, and then another, as whole commands."""
    path = bench.files.data / "flights.parquet"

    def measure(side: Side) -> Figures:
        with side.process() as call:
            call(flights_spec, path)
        side.command("sketch", path, "--spec", "flights.json", "-o", "flights.sketch")
        query, uncached = ("query", "flights.sketch"), side.setting(SKETCHCORE_CACHE_MB=0)
        first = min(uncached.command(*query, ESTIMATES[0]).seconds for _ in range(3))
        second = min(side.command(*query, sql).seconds for sql in ESTIMATES * 2)
        return {"first": first, "second": second}

    ours, released = both(bench, "an estimate from a file, seconds", measure)
    return [
        verdict(f"{name} estimate, time over released", ours[name] / released[name], high=most)
        for name, most in (("first", 1 / 3), ("second", 1 / 2))
    ]


def served_seconds(url: str, queries: list[str]) -> dict[str, float]:
    from sketchcore.storage import Selection
    from sketchcore_service import Client

    table, spec = globals()["kept"]["flights"]
    times: dict[str, list[float]] = {"a month": [], "after a push": []}

    def ask(name: str, sql: str, *select: object) -> None:
        began = time.perf_counter()
        collection.query(sql, *select)
        times[name].append(time.perf_counter() - began)

    with Client(url) as client:
        collection = client.create("flights", spec)
        for month, rows in table[table.month < 12].groupby("month"):
            collection.push(sc.sketch(rows, spec), site=str(month))
        collection.query(queries[0])
        for turn, sql in enumerate(queries * 3, 1):
            ask("a month", sql, Selection(sites=[str(turn)]))
        for turn, sql in enumerate(queries * 3, 1):
            day = table[(table.month == 12) & (table.day == turn)]
            collection.push(sc.sketch(day, spec), site=f"day {turn}")
            ask("after a push", sql)
    kinds = {"median": np.median, "mean": np.mean}
    return {f"{name}, {kind}": f(each) for name, each in times.items() for kind, f in kinds.items()}


def served(bench: Bench) -> list[bool]:
    """Estimates in a service that has decoded the pool: of each month, and after each new day."""

    def measure(side: Side) -> Figures:
        with side.process() as call, side.service() as url:
            call(flights_spec, bench.files.data / "flights.parquet")
            return call(served_seconds, url, ESTIMATES)

    ours, released = both(bench, "an estimate in a service, seconds", measure)
    return [
        verdict(f"{name}, time over released", ours[name] / released[name], high=0.1)
        for name in ours
        if name.endswith("median")
    ]


def compiling(bench: Bench) -> list[bool]:
    """The first commands on a machine, with nothing compiled yet."""
    path = bench.saved("small", bench.table("diamonds")[::10])
    commands = {
        "sketch": ("sketch", path, "--all-columns", "-o", "small.sketch"),
        "query": ("query", "small.sketch", "SELECT avg(price) FROM t WHERE x > 5.11 AND y < 7.13"),
        "k-means": ("decode", "small.sketch", "kmeans", "-k", 5),
    }

    def measure(side: Side) -> Figures:
        fresh = side.setting(NUMBA_CACHE_DIR=mkdtemp(dir=side.folder))
        figures = {name: fresh.command(*words).seconds for name, words in commands.items()}
        return figures | {"all": sum(figures.values())}

    ours, released = both(bench, "first commands, seconds", measure)
    return [verdict("first commands, time over released", ours["all"] / released["all"], high=0.5)]


PARTS = (centres, estimates, served, compiling)

"""From a large file to its sketch, as whole commands."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.cluster import KMeans

from benchmarks import scale_runs
from benchmarks.end_to_end.bench import Bench, Cost, Side, read_through
from benchmarks.report import print_table, verdict

SUMMARIZE = """
import duckdb, sys
duckdb.sql("SET enable_progress_bar = false")
duckdb.sql(f"SUMMARIZE FROM '{sys.argv[1]}'").fetchall()
"""
# KMeans takes minutes on every row. The rows are independent draws, so these give its optimum.
KMEANS_ROWS = 3_000_000


def _summarized(path: Path) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", SUMMARIZE, path], check=True)
    return time.perf_counter() - began


def _best(side: Side, path: Path, *flags: object) -> Cost:
    """Make the spec and the sketch twice, since the first run may compile."""
    return min(side.command("sketch", path, "-o", "rows.sketch", *flags) for _ in range(2))


def flights(bench: Bench) -> list[bool]:
    """17 columns of flights from Parquet and from CSV, beside DuckDB's SUMMARIZE."""
    parquet, tenth = bench.files.flights_parquet(), bench.files.flights_parquet(2e6)
    csv, names = bench.files.flights_csv(), ",".join(pq.read_schema(parquet).names)
    same = "--columns", names, "--categories", "carrier,origin,dest", "--missing", "fill"
    small = _best(bench.ours, tenth)
    costs, peers = {}, {}
    for path in (parquet, csv):
        read_through(path)
        costs[path], peers[path] = _best(bench.ours, path), _summarized(path)
    bench.released.command("sketch", tenth, "-o", "rows.sketch", *same)
    released = bench.released.command("sketch", parquet, "-o", "rows.sketch", *same)
    print_table(
        ["file", "seconds", "peak GB", "DuckDB, seconds"],
        [[path.name, *costs[path], peers[path]] for path in costs]
        + [[tenth.name, *small, ""], [f"{parquet.name}, released", *released, ""]],
    )
    return [
        verdict("Parquet, speed over DuckDB", peers[parquet] / costs[parquet].seconds, low=5),
        verdict("Parquet, speed over released", released.seconds / costs[parquet].seconds, low=2.5),
        verdict("CSV, speed over DuckDB", peers[csv] / costs[csv].seconds, low=2),
        verdict("memory, for ten times the rows", costs[parquet][1] / small.gigabytes, high=1.25),
    ]


def numbers(bench: Bench) -> list[bool]:
    """Ten numbers from CSV. The released version does not search it for rows of totals."""
    read_through(path := bench.files.large_csv())
    ours, released = (_best(side, path).seconds for side in bench.sides)
    print_table(["seconds", "sketchcore", "released"], [[path.name, ours, released]])
    return [verdict("time over released", ours / released, high=1)]


def _to_centres(side: Side, table: Path) -> list[Cost]:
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
        _to_centres(side, small)
        read_through(path)
        steps[name], peaks = zip(*_to_centres(side, path), strict=True)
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


PARTS = (flights, numbers, centres)

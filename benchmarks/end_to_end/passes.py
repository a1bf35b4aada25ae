"""From a large file to its sketch, as whole commands."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.end_to_end.bench import Bench, Cost, Side, read_through
from benchmarks.report import print_table, verdict

SUMMARIZE = """
import duckdb, sys
duckdb.sql("SET enable_progress_bar = false")
duckdb.sql(f"SUMMARIZE FROM '{sys.argv[1]}'").fetchall()
"""


def _summarized(path: Path) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", SUMMARIZE, path], check=True)
    return time.perf_counter() - began


def _best(side: Side, path: Path, *flags: object) -> Cost:
    """Make the spec and the sketch twice, since the first run may compile."""
    return min(side.command("sketch", path, "-o", "rows.sketch", *flags) for _ in range(2))


def flights(bench: Bench) -> list[bool]:
    """17 columns of flights from Parquet and from CSV, beside DuckDB's SUMMARIZE."""
    parquet, quarter = bench.files.flights_parquet(), bench.files.flights_parquet(5e6)
    csv, names = bench.files.flights_csv(), ",".join(pq.read_schema(parquet).names)
    same = "--columns", names, "--categories", "carrier,origin,dest", "--missing", "fill"
    small = _best(bench.ours, quarter)
    costs, peers = {}, {}
    for path in (parquet, csv):
        read_through(path)
        costs[path], peers[path] = _best(bench.ours, path), _summarized(path)
    bench.released.command("sketch", quarter, "-o", "rows.sketch", *same)
    released = bench.released.command("sketch", parquet, "-o", "rows.sketch", *same)
    print_table(
        ["file", "seconds", "peak GB", "DuckDB, seconds"],
        [[path.name, *costs[path], peers[path]] for path in costs]
        + [[quarter.name, *small, ""], [f"{parquet.name}, released", *released, ""]],
    )
    return [
        verdict("Parquet, speed over DuckDB", peers[parquet] / costs[parquet].seconds, low=5),
        verdict("Parquet, speed over released", released.seconds / costs[parquet].seconds, low=2.5),
        verdict("CSV, speed over DuckDB", peers[csv] / costs[csv].seconds, low=2),
        verdict("memory, for four times the rows", costs[parquet][1] / small.gigabytes, high=1.25),
    ]


def numbers(bench: Bench) -> list[bool]:
    """Ten numbers from CSV. The released version does not search it for rows of totals."""
    read_through(path := bench.files.large_csv())
    ours, released = (_best(side, path).seconds for side in bench.sides)
    print_table(["seconds", "sketchcore", "released"], [[path.name, ours, released]])
    return [verdict("time over released", ours / released, high=1)]


PARTS = (flights, numbers)

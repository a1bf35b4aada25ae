"""A live collection: its pushes, queries, monitors and bytes."""

from __future__ import annotations

import pandas as pd

import sketchcore as sc
from benchmarks.end_to_end.bench import Bench
from benchmarks.report import print_table, verdict
from sketchcore.storage import Store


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


PARTS = (store,)

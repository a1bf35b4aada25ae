"""From a sketch to its answers."""

from __future__ import annotations

import json

import pyarrow as pa
from sklearn.cluster import KMeans

from benchmarks import scale_runs
from benchmarks.end_to_end.bench import Bench, Cost, Side, read_through
from benchmarks.report import print_table, verdict

# KMeans takes minutes on every row. The rows are independent draws, so these give its optimum.
KMEANS_ROWS = 3_000_000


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


PARTS = (centres,)

"""The contenders of `benchmarks.scale`. Each runs in a new process, whose memory is its own."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

K = 10


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    centres: list[list[float]]


def read(path: str) -> np.ndarray:
    file = pq.ParquetFile(path, pre_buffer=False)
    rows = np.empty((file.metadata.num_rows, file.metadata.num_columns), np.float32)
    start = 0
    for batch in file.iter_batches():
        rows[start : start + len(batch)] = batch.to_tensor().to_numpy()
        start += len(batch)
    return rows


def with_sketchcore(workers: Any, path: str) -> Any:
    import sketchcore as sc

    return sc.decode(workers.sketch(path, sc.Spec.from_data(path)), "kmeans", k=K).centers


def with_kmeans(cluster: Any, path: str) -> Any:
    return (
        cluster.KMeans(K, n_init=1, random_state=0, copy_x=False).fit(read(path)).cluster_centers_
    )


def with_minibatch(cluster: Any, path: str) -> Any:
    """One pass of `partial_fit`. On this many rows, `fit` takes longer than `KMeans` does."""
    model = cluster.MiniBatchKMeans(K, random_state=0, compute_labels=False)
    for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches():
        model.partial_fit(batch.to_tensor().to_numpy())
    return model.cluster_centers_


def with_faiss(faiss: Any, path: str) -> Any:
    """At its defaults faiss trains on a sample of 256 rows a centre."""
    rows = read(path)
    model = faiss.Kmeans(rows.shape[1], K, seed=0)
    model.train(rows)
    return model.centroids


def with_dask_ml(cluster: Any, path: str) -> Any:
    """Capped at 20 rounds: at its default of 300 it would take most of the benchmark's time."""
    import dask.array as da

    rows = da.from_array(read(path), chunks=(1_000_000, -1), name=False)
    return cluster.KMeans(K, random_state=0, max_iter=20).fit(rows).cluster_centers_


METHODS = {
    "sketchcore": ("sketchcore_workers", with_sketchcore),
    "KMeans": ("sklearn.cluster", with_kmeans),
    "MiniBatchKMeans": ("sklearn.cluster", with_minibatch),
    "faiss": ("faiss", with_faiss),
    "dask-ml": ("dask_ml.cluster", with_dask_ml),
}
PEERS = list(METHODS)[2:]


def measure(name: str, path: Path, patience: float | None) -> Run | None:
    """Time a whole process, with each library free to use both cores."""
    if not find_spec(METHODS[name][0].split(".")[0]):
        print(f"{name} is not installed.")
        return None
    command = [sys.executable, "-m", "benchmarks.scale_runs", name, path]
    free = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    began = time.perf_counter()
    try:
        output = subprocess.check_output(command, env=free, timeout=patience)
    except subprocess.SubprocessError:
        if patience is None:
            raise
        print(f"{name} had no result after {time.perf_counter() - began:.0f} s.", flush=True)
        return None
    return Run(time.perf_counter() - began, *json.loads(output.splitlines()[-1]))


def mean_errors(path: Path, centres: dict[str, Any]) -> dict[str, float]:
    """Return each method's mean squared distance to its nearest centre, over all rows."""
    file = pq.ParquetFile(path, pre_buffer=False)
    totals = dict.fromkeys(centres, 0.0)
    for batch in file.iter_batches():
        rows = batch.to_tensor(row_major=False).to_numpy().T.astype(np.float64)
        norms = np.square(rows).sum()
        for name, found in centres.items():
            points = np.array(found)
            rest = np.square(points).sum(axis=1, keepdims=True) - 2 * points @ rows
            totals[name] += float(norms + rest.min(axis=0).sum())
    return {name: total / file.metadata.num_rows for name, total in totals.items()}


def warm_up() -> None:
    """Compile the kernel, or load it, for rows in either memory order."""
    import sketchcore as sc

    rows = np.random.default_rng(0).random((1000, 10), np.float32)
    for ordered in (rows, np.asfortranarray(rows)):
        sc.sketch(ordered, sc.Spec.from_data(rows))


def sketch_in_memory() -> None:
    """Keep a core busy for some seconds, to show how far two of the machine's cores scale."""
    import sketchcore as sc

    rows = np.random.default_rng(0).random((200_000, 10), np.float32)
    sc.sketch(iter([rows] * 150), sc.Spec.from_data(rows[:1000]))


def peak_gigabytes() -> float:
    """Read Linux's high-water mark. `getrusage` would include the parent's, from before exec."""
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(peak[0]) * 1024 / 1e9


if __name__ == "__main__":
    module, fit = METHODS[sys.argv[1]]
    fitted = np.asarray(fit(import_module(module), sys.argv[2])).tolist()
    print(json.dumps([peak_gigabytes(), fitted]))

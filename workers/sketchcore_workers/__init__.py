"""Passes over a table on Dask: a task per partition, and only sums come back.

`sketching`, `scoring` and `refining` hold the public passes. `passes` coordinates one, `worker` is
what runs on each worker, and `cluster` reaches or starts the cluster.
"""

from sketchcore_workers.cluster import CancelledError, ClusterError, connect
from sketchcore_workers.refining import refine, update
from sketchcore_workers.scoring import Predictions, predict, risk
from sketchcore_workers.sketching import release, release_by_time, sketch, sketch_by_time

__all__ = [
    "CancelledError",
    "ClusterError",
    "Predictions",
    "connect",
    "predict",
    "refine",
    "release",
    "release_by_time",
    "risk",
    "sketch",
    "sketch_by_time",
    "update",
]

"""Passes over a table on Dask: a task per partition, and only sums come back."""

from sketchcore_workers.cluster import connect
from sketchcore_workers.errors import CancelledError, ClusterError
from sketchcore_workers.passes import sketch, sketch_by_time
from sketchcore_workers.releasing import release, release_by_time
from sketchcore_workers.scoring import Predictions, predict, risk

__all__ = [
    "CancelledError",
    "ClusterError",
    "Predictions",
    "connect",
    "predict",
    "release",
    "release_by_time",
    "risk",
    "sketch",
    "sketch_by_time",
]

from .cluster import CancelledError, ClusterError, connect
from .refining import refine, update
from .scoring import Predictions, predict, risk
from .sketching import release, release_by_time, sketch, sketch_by_time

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

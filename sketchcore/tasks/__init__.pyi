from .base import Model
from .coresets import Coreset, coreset
from .fitting import MAX_SWEEP, decode, sweep
from .gmm import MixtureModel
from .kmeans import KMeansModel
from .problem import Problem, TaskOptions, sketched_columns
from .registry import TASKS, AnyModel, task_named
from .scoring import adds_over_rows, finished_risk, risk

__all__ = [
    "MAX_SWEEP",
    "TASKS",
    "AnyModel",
    "Coreset",
    "KMeansModel",
    "MixtureModel",
    "Model",
    "Problem",
    "TaskOptions",
    "adds_over_rows",
    "coreset",
    "decode",
    "finished_risk",
    "risk",
    "sketched_columns",
    "sweep",
    "task_named",
]

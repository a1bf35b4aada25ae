from .base import TASKS, Model, task_named
from .boosted import BoostedModel
from .classifier import ClassifierModel
from .coresets import MAX_SAMPLE_ROWS, Coreset, coreset, require_sample_size
from .dictionary import DictionaryModel
from .fitting import MAX_SWEEP, decode, risk, sweep
from .glm import GlmModel
from .gmm import MixtureModel
from .kmeans import KMeansModel
from .kmedians import KMediansModel
from .linear import LinearModel
from .mlp import Layer, MlpModel
from .nmf import NmfModel
from .pca import PcaModel
from .pipelines import ModelClassifier, ModelRegressor, RowEncoder, TargetScale
from .plane import Axis, Mark, Plane
from .problem import TaskOptions, require_seed
from .quantiles import Histogram, QuantileModel
from .registry import AnyModel

__all__ = [
    "MAX_SAMPLE_ROWS",
    "MAX_SWEEP",
    "TASKS",
    "AnyModel",
    "Axis",
    "BoostedModel",
    "ClassifierModel",
    "Coreset",
    "DictionaryModel",
    "GlmModel",
    "Histogram",
    "KMeansModel",
    "KMediansModel",
    "Layer",
    "LinearModel",
    "Mark",
    "MixtureModel",
    "MlpModel",
    "Model",
    "ModelClassifier",
    "ModelRegressor",
    "NmfModel",
    "PcaModel",
    "Plane",
    "QuantileModel",
    "RowEncoder",
    "TargetScale",
    "TaskOptions",
    "coreset",
    "decode",
    "require_sample_size",
    "require_seed",
    "risk",
    "sweep",
    "task_named",
]

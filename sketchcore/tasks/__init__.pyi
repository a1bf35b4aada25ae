from .boosted import ZERO, BoostedModel
from .centres.clustering import nearest
from .centres.lloyd import seed_centres
from .centres.search import improve_centres, search_centres
from .classifier import ClassifierModel
from .coresets import MAX_SAMPLE_ROWS, Coreset, coreset, require_sample_size
from .dictionary import DictionaryModel
from .fitting import MAX_SWEEP, decode, risk, sweep
from .glm import GlmModel, Spread
from .gmm import MixtureModel, MixtureOptions, regroup_mixture
from .kmeans import KMeansModel
from .kmedians import KMediansModel
from .linear import LinearModel
from .mlp import Layer, MlpModel
from .model.base import TASKS, Model, task_named
from .model.history import PendingStep, Refinement
from .model.pipelines import ModelClassifier, ModelRegressor, RowEncoder, TargetScale
from .model.plane import Axis, Mark, Plane
from .model.problem import TaskOptions, coreset_rows, require_seed
from .nmf import NmfModel
from .pca import PcaModel
from .prediction.formulas import Factor, Formula, expression_of, spline_weights
from .prediction.linear import LinearPredictor
from .prediction.losses import curvatures, losses_and_slopes, means_of
from .prediction.solvers import newton_fit, quadratic_step
from .prediction.supervised import Examples, SupervisedModel
from .prediction.terms import gram_of, independent_terms
from .quantiles import Histogram, QuantileModel
from .registry import AnyModel
from .sites import SITE, by_site, names_sites
from .trees.forest import Forest, Tree

__all__ = [
    "MAX_SAMPLE_ROWS",
    "MAX_SWEEP",
    "SITE",
    "TASKS",
    "ZERO",
    "AnyModel",
    "Axis",
    "BoostedModel",
    "ClassifierModel",
    "Coreset",
    "DictionaryModel",
    "Examples",
    "Factor",
    "Forest",
    "Formula",
    "GlmModel",
    "Histogram",
    "KMeansModel",
    "KMediansModel",
    "Layer",
    "LinearModel",
    "LinearPredictor",
    "Mark",
    "MixtureModel",
    "MixtureOptions",
    "MlpModel",
    "Model",
    "ModelClassifier",
    "ModelRegressor",
    "NmfModel",
    "PcaModel",
    "PendingStep",
    "Plane",
    "QuantileModel",
    "Refinement",
    "RowEncoder",
    "Spread",
    "SupervisedModel",
    "TargetScale",
    "TaskOptions",
    "Tree",
    "by_site",
    "coreset",
    "coreset_rows",
    "curvatures",
    "decode",
    "expression_of",
    "gram_of",
    "improve_centres",
    "independent_terms",
    "losses_and_slopes",
    "means_of",
    "names_sites",
    "nearest",
    "newton_fit",
    "quadratic_step",
    "regroup_mixture",
    "require_sample_size",
    "require_seed",
    "risk",
    "search_centres",
    "seed_centres",
    "spline_weights",
    "sweep",
    "task_named",
]

"""Every task, by name. A new task is one new file and one entry here."""

from importlib import import_module
from typing import Annotated, get_args

from pydantic import BeforeValidator, Discriminator

from sketchcore.errors import TaskError
from sketchcore.tasks.boosted import BoostedModel
from sketchcore.tasks.classifier import ClassifierModel
from sketchcore.tasks.dictionary import DictionaryModel
from sketchcore.tasks.glm import GlmModel
from sketchcore.tasks.gmm import MixtureModel
from sketchcore.tasks.kmeans import KMeansModel
from sketchcore.tasks.kmedians import KMediansModel
from sketchcore.tasks.linear import LinearModel
from sketchcore.tasks.mlp import MlpModel
from sketchcore.tasks.model.base import TASKS, Model
from sketchcore.tasks.model.problem import FitProblem, TaskOptions
from sketchcore.tasks.nmf import NmfModel
from sketchcore.tasks.pca import PcaModel
from sketchcore.tasks.quantiles import QuantileModel
from sketchcore.tasks.trees.dumps import is_dump, read_dump

_Models = (
    KMeansModel
    | KMediansModel
    | MixtureModel
    | PcaModel
    | NmfModel
    | DictionaryModel
    | LinearModel
    | MlpModel
    | ClassifierModel
    | QuantileModel
    | BoostedModel
    | GlmModel
)


def _from_any_dump(content: object) -> object:
    try:
        return read_dump(content, "it") if is_dump(content) else content
    except TaskError as error:
        raise ValueError(str(error).rstrip(".")) from None


AnyModel = Annotated[_Models, Discriminator("task"), BeforeValidator(_from_any_dump)]

TASKS.update({kind.model_fields["task"].default: kind for kind in get_args(_Models)})


def fit(kind: type[Model], problem: FitProblem, options: TaskOptions) -> Model:
    """Call the `fit` of the file in which a kind of model is defined."""
    model: Model = import_module(kind.__module__).fit(problem, options)
    return model

"""Every task, by name. A new task is one new file and one entry here."""

from typing import Annotated, get_args

from pydantic import Field

from sketchcore.tasks.base import TASKS
from sketchcore.tasks.classifier import ClassifierModel
from sketchcore.tasks.dictionary import DictionaryModel
from sketchcore.tasks.gmm import MixtureModel
from sketchcore.tasks.kmeans import KMeansModel
from sketchcore.tasks.kmedians import KMediansModel
from sketchcore.tasks.linear import LinearModel
from sketchcore.tasks.mlp import MlpModel
from sketchcore.tasks.nmf import NmfModel
from sketchcore.tasks.pca import PcaModel
from sketchcore.tasks.quantiles import QuantileModel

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
)
AnyModel = Annotated[_Models, Field(discriminator="task")]

TASKS.update({kind.model_fields["task"].default: kind for kind in get_args(_Models)})

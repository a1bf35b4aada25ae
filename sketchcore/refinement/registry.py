"""Which method refines which model."""

from __future__ import annotations

from typing import Any

from sketchcore.errors import Option, TaskError
from sketchcore.refinement.leaves import Leaves
from sketchcore.refinement.method import Method
from sketchcore.refinement.mixtures import Components
from sketchcore.refinement.newton import GlmNewton, Newton
from sketchcore.refinement.surrogates import LinearSurrogate, NetworkSurrogate
from sketchcore.tasks import KMeansModel, Model

_METHODS: dict[str, type[Method[Any]]] = {
    "gmm": Components,
    "linear": LinearSurrogate,
    "classifier": LinearSurrogate,
    "glm": GlmNewton,
    "mlp": NetworkSurrogate,
    "boosted": Leaves,
}
REFINABLE = ("kmeans", *_METHODS)


def require_refinable(model: object) -> None:
    if not isinstance(model, Model):
        raise TaskError(
            f"Expected a Model, not a {type(model).__name__}. Use sketchcore.decode or Model.load."
        )
    if model.task not in REFINABLE:
        raise TaskError(
            f"A {model.task} model cannot be refined. These can: {', '.join(REFINABLE)}."
        )
    if not model.loss_traits.additive:
        raise TaskError(
            "A Wasserstein distance is no sum over rows, so sites cannot add it. Decode with ",
            Option("loss", "log_likelihood"),
            ".",
        )


def method_for(model: Model) -> Method[Any]:
    require_refinable(model)
    if isinstance(model, KMeansModel):
        from sketchcore.refinement.centres import Centres  # Numba is slow to import.

        return Centres(model)
    kind = _METHODS[model.task]
    return (Newton if kind is LinearSurrogate and Newton.suits(model) else kind)(model)

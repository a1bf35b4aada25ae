"""Which method refines which model."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from sketchcore.errors import Option, TaskError
from sketchcore.refinement.method import Method, Withheld
from sketchcore.tasks import Model

# Each task's module and class. Some load Numba, which the service starts without.
_METHODS = {
    "kmeans": ("centres", "Centres"),
    "gmm": ("mixtures", "Components"),
    "linear": ("surrogates", "LinearSurrogate"),
    "classifier": ("surrogates", "LinearSurrogate"),
    "glm": ("newton", "GlmNewton"),
    "mlp": ("surrogates", "NetworkSurrogate"),
    "boosted": ("leaves", "Leaves"),
}
# The most passes for a model that stops by itself, unless the user says.
STOPPED_PASSES = 10


def require_refinable(model: object) -> None:
    if not isinstance(model, Model):
        raise TaskError(
            f"Expected a Model, not a {type(model).__name__}. Use sketchcore.decode or Model.load."
        )
    if model.task not in _METHODS:
        raise TaskError(
            f"A {model.task} model cannot be refined. These can: {', '.join(_METHODS)}."
        )
    if not model.loss_traits.additive:
        raise TaskError(
            "A Wasserstein distance is no sum over rows, so sites cannot add it. Decode with ",
            Option("loss", "log_likelihood"),
            ".",
        )


def usual_passes(model: Model) -> int:
    return STOPPED_PASSES if stops_early(model) else method_for(model).passes


def stops_early(model: Model) -> bool:
    """Say whether held-out rows judge a model's steps. Other models are fitted to their optimum."""
    return bool(model.holdout) and model.task in ("boosted", "mlp")


def method_for(model: Model, withheld: Withheld | None = None) -> Method[Any]:
    require_refinable(model)
    module, name = _METHODS[model.task]
    if getattr(model, "formula", None):
        module, name = "formulas", "FormulaNewton"
    kind: type[Method[Any]] = getattr(import_module(f"{__package__}.{module}"), name)
    if name == "LinearSurrogate":
        from sketchcore.refinement.newton import Newton

        kind = Newton if Newton.suits(model) else kind
    return kind(model, withheld)

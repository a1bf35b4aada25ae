"""From a sketch to a model, with its risk and verdict."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from sketchcore.errors import SketchWarning, TaskError
from sketchcore.sketching import Sketch, require_sketch
from sketchcore.tasks.base import Model
from sketchcore.tasks.problem import Problem
from sketchcore.tasks.registry import task_named
from sketchcore.threads import single_threaded_blas

MAX_SWEEP = 64


def decode(sketch: Sketch, task: str, **options: Any) -> Model:
    """Fit a task from a sketch alone. Tasks that need the coreset share one per sketch."""
    model = fit_model(sketch, task, options)
    _warn([model])
    return model


def sweep(sketch: Sketch, task: str, k: Iterable[int], **options: Any) -> list[Model]:
    """Fit a task for each k, all from one coreset. Each model carries its risk."""
    counts = list(k)
    if not 0 < len(counts) <= MAX_SWEEP:
        raise TaskError(f"A sweep takes 1 to {MAX_SWEEP} values of k, not {len(counts)}.")
    models = [fit_model(sketch, task, {**options, "k": count}) for count in counts]
    _warn(models)
    return models


def _warn(models: list[Model]) -> None:
    for message in dict.fromkeys(message for model in models for message in model.warnings):
        warnings.warn(message, SketchWarning, stacklevel=3)


def fit_model(sketch: Sketch, task: str, given: Mapping[str, Any]) -> Model:
    """Do what `decode` does, but leave the warnings in the model's verdict."""
    from sketchcore.decoding import cached_on, noise_warnings
    from sketchcore.evaluation import assess

    require_sketch(sketch)
    kind = task_named(task)
    if task == "classifier" and "target" in given:
        given = _without_target(sketch, given)
    if unknown := set(given) - set(kind.Options.model_fields):
        known = ", ".join(kind.Options.model_fields)
        raise TaskError(f'{task} has no option "{min(unknown)}". Its options are: {known}.')
    options = kind.Options.checked(given, TaskError, f"The options for {task} are not valid")
    if groups := options.groups:
        whole = sketch
        sketch = cached_on(whole, ("groups", frozenset(groups)), lambda: whole.select(groups))
    with single_threaded_blas():
        problem = Problem(sketch, options, getattr(options, "targets", ()))
        try:
            model = kind._fit(problem, options)
        except TaskError as error:  # Noise may be the real cause.
            raise TaskError(" ".join([str(error), *noise_warnings(sketch)])) from None
        risk, verdict = assess(sketch, model, options.seed)
    return model.copy_with(risk=risk, verdict=verdict.warning(*model.warnings))


def _without_target(sketch: Sketch, given: Mapping[str, Any]) -> dict[str, Any]:
    """Let a classifier's label be named, as a regression's target is, though the spec fixed it."""
    if given["target"] != sketch.spec.by:
        raise TaskError(
            "A classifier predicts the spec's `by` column. Sketch the table again, with `by` set "
            f"to {given['target']!r}."
        )
    return {name: value for name, value in given.items() if name != "target"}

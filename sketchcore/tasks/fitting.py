"""From a sketch to a model, and from any model to its risk."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Literal, overload

import numpy as np

from sketchcore import decoding, tables
from sketchcore.errors import SketchWarning, TaskError
from sketchcore.evaluation import Risk, Scoring, assess, column_names, external_scorer
from sketchcore.records import as_list
from sketchcore.sketching import Period, Sketch, require_sketch
from sketchcore.tables import ReadOptions
from sketchcore.tasks.boosted import BoostedModel
from sketchcore.tasks.classifier import ClassifierModel
from sketchcore.tasks.dictionary import DictionaryModel
from sketchcore.tasks.glm import GlmModel
from sketchcore.tasks.gmm import MixtureModel
from sketchcore.tasks.kmeans import KMeansModel
from sketchcore.tasks.kmedians import KMediansModel
from sketchcore.tasks.linear import LinearModel
from sketchcore.tasks.mlp import MlpModel
from sketchcore.tasks.model.base import Model, task_named
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.tasks.nmf import NmfModel
from sketchcore.tasks.pca import PcaModel
from sketchcore.tasks.prediction.labels import default_label
from sketchcore.tasks.quantiles import QuantileModel
from sketchcore.tasks.registry import fit
from sketchcore.tasks.trees.dumps import booster_in, is_booster, levels_in
from sketchcore.threads import single_threaded_blas, stopping_point

MAX_SWEEP = 64

Counts = int | Iterable[int]


@overload
def decode(sketch: Sketch, task: Literal["kmeans"], **options: Any) -> KMeansModel: ...
@overload
def decode(sketch: Sketch, task: Literal["kmedians"], **options: Any) -> KMediansModel: ...
@overload
def decode(sketch: Sketch, task: Literal["gmm"], **options: Any) -> MixtureModel: ...
@overload
def decode(sketch: Sketch, task: Literal["pca"], **options: Any) -> PcaModel: ...
@overload
def decode(sketch: Sketch, task: Literal["nmf"], **options: Any) -> NmfModel: ...
@overload
def decode(sketch: Sketch, task: Literal["dictionary"], **options: Any) -> DictionaryModel: ...
@overload
def decode(sketch: Sketch, task: Literal["linear"], **options: Any) -> LinearModel: ...
@overload
def decode(sketch: Sketch, task: Literal["mlp"], **options: Any) -> MlpModel: ...
@overload
def decode(sketch: Sketch, task: Literal["classifier"], **options: Any) -> ClassifierModel: ...
@overload
def decode(sketch: Sketch, task: Literal["quantiles"], **options: Any) -> QuantileModel: ...
@overload
def decode(sketch: Sketch, task: Literal["boosted"], **options: Any) -> BoostedModel: ...
@overload
def decode(sketch: Sketch, task: Literal["glm"], **options: Any) -> GlmModel: ...
@overload
def decode(sketch: Sketch, task: str, **options: Any) -> Model: ...
def decode(sketch: Sketch, task: str, **options: Any) -> Model:
    """Fit a model to a sketch, without the original rows.

    The first task that needs the sketch's coreset decodes it, and later ones reuse it.

    Parameters
    ----------
    sketch : Sketch
    task : str
        One of these, each shown with its options and their defaults:

        - "kmeans": k, standardize=True, decoder="coreset" or "matching"
        - "kmedians": k, standardize=True
        - "gmm": k, covariance="full" or "diagonal", regularization=1e-4,
          loss="log_likelihood" or "wasserstein", decoder="coreset" or "matching"
        - "pca": k=None, standardize=True
        - "nmf": k, standardize=False
        - "dictionary": k, alpha=1, standardize=True
        - "linear": target, loss="squared" or "absolute", penalty="none", "ridge" or "lasso",
          alpha=1, standardize=False
        - "boosted": target (a number, a category or a condition; by default the spec's),
          trees=200, leaves=31, learning_rate=0.1
        - "glm": target, family=None, "gaussian", "binomial", "poisson" or "gamma", reference={},
          terms=None (such as ["spline(age, 4)", "arm", "arm:ln(dose)"]), weights=None,
          offset=None, errors="plain" or "robust", missing="drop" or "indicator"
        - "mlp": target, hidden=[32, 32], alpha=1e-4, epochs=40
        - "classifier": loss="logistic", "hinge" or "squared_hinge", alpha=1, class_weight=None,
          target=None (a category, the spec's `by` column, or a condition such as "price > 100")
        - "quantiles": probabilities=[0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99], bins=20
    **options
        The task's options. Every task also takes `columns` and `groups`, to use a part of what
        was sketched, and `seed`. The first six use the numbers, unless `columns` names others.

    Returns
    -------
    Model
        Of the task's own class. ``model.risk`` is the mean loss, exact or with a 90% interval.

    Examples
    --------
    >>> sc.decode(sketch, "kmeans", k=3).centers.shape
    (3, 2)
    """
    model = _fit(sketch, task, options)
    _warn(model.warnings)
    return model


@overload
def sweep(
    sketch: Sketch, task: Literal["kmeans"], k: Counts, **options: Any
) -> list[KMeansModel]: ...
@overload
def sweep(
    sketch: Sketch, task: Literal["kmedians"], k: Counts, **options: Any
) -> list[KMediansModel]: ...
@overload
def sweep(
    sketch: Sketch, task: Literal["gmm"], k: Counts, **options: Any
) -> list[MixtureModel]: ...
@overload
def sweep(sketch: Sketch, task: Literal["pca"], k: Counts, **options: Any) -> list[PcaModel]: ...
@overload
def sweep(sketch: Sketch, task: Literal["nmf"], k: Counts, **options: Any) -> list[NmfModel]: ...
@overload
def sweep(
    sketch: Sketch, task: Literal["dictionary"], k: Counts, **options: Any
) -> list[DictionaryModel]: ...
@overload
def sweep(sketch: Sketch, task: str, k: Counts, **options: Any) -> list[Model]: ...
def sweep(sketch: Sketch, task: str, k: Counts, **options: Any) -> list[Any]:
    """Fit a task for each of several values of k, all from one coreset.

    Parameters
    ----------
    sketch : Sketch
    task : {"kmeans", "kmedians", "gmm", "pca", "nmf", "dictionary"}
    k : int or iterable of int
        At most 64 values.
    **options
        As for `decode`.

    Returns
    -------
    list of Model
        In the order of `k`, each with its risk.

    Examples
    --------
    >>> [round(model.risk.estimate, 1) for model in sc.sweep(sketch, "kmeans", k=[1, 3])]
    [2.0, 0.1]
    """
    if isinstance(k, Iterable) and not isinstance(k, str):
        counts: list[object] = list(islice(k, MAX_SWEEP + 1))
    else:
        counts = [] if k is None else [k]
    if not 0 < len(counts) <= MAX_SWEEP:
        raise TaskError(f"A sweep takes 1 to {MAX_SWEEP} values of k.")
    models = [_fit(sketch, task, {**options, "k": count}) for count in counts]
    _warn(message for model in models for message in model.warnings)
    return models


def _fit(sketch: Sketch, task: str, values: Mapping[str, Any]) -> Model:
    stopping_point()
    require_sketch(sketch)
    kind = task_named(task)
    if unknown := set(values) - set(kind.Options.model_fields):
        known = ", ".join(kind.Options.model_fields)
        raise TaskError(f'{task} has no option "{min(unknown)}". Its options are: {known}.')
    lists = {name: as_list(values[name]) for name in ("columns", "groups") if name in values}
    options = kind.Options.checked(
        {**values, **lists}, TaskError, f"The options for {task} are not valid"
    )
    holdout = sketch.spec.held_out
    sketch = sketch.serving(
        [*(options.columns_in(sketch) or ()), *options.outcome(sketch).withheld]
    )
    if groups := options.groups:
        whole = sketch
        sketch = decoding.cached_on(
            whole, ("groups", frozenset(groups)), lambda: whole.select(groups)
        )
    with single_threaded_blas():
        problem = FitProblem(sketch, options)
        try:
            model = fit(kind, problem, options)
        except TaskError as error:  # Noise may be the real cause.
            notes = [f" {message}" for message in decoding.noise_warnings(sketch)]
            raise TaskError(*error.args, *notes) from None
        risk, verdict = assess(sketch, model, options.seed)
    verdict = verdict.warning(*problem.warnings, *model.warnings)
    return model.copy_with(risk=risk, verdict=verdict, holdout=holdout)


def risk(
    data: object,
    model: Any,
    *,
    columns: Iterable[str] | None = None,
    target: str | None = None,
    by: str | None = None,
    period: Period | None = None,
    zone: str = "UTC",
    held_out: bool = False,
    read: ReadOptions | None = None,
) -> Risk:
    """Return a model's mean loss on a sketch or, with its metrics, exactly on rows.

    Parameters
    ----------
    data : Sketch or table
    model : Model, dict, scikit-learn estimator or function
        A model or its JSON; a LightGBM or XGBoost Booster or its dump; a fitted classifier,
        regressor, k-means or density; or a function from a DataFrame to a loss for each row.
    columns : list of str, optional
        What an estimator or a function reads. By default, what it was fitted on, or every column.
    target : str, optional
        The column that an estimator or a dump predicts.
    by : str, optional
        Also score the rows of each value of this column. Of a sketch, it is the spec's `by`.
    period : {"hour", "day", "week", "month"}, optional
        With rows, `by` holds times, and each period is a group.
    zone : str, default "UTC"
        The time zone of the periods.
    held_out : bool, default False
        Score only the rows that the spec's `holdout` kept from the model.
    read : ReadOptions, optional
        How to read a file.

    Returns
    -------
    Risk

    Examples
    --------
    >>> sc.risk(rows, lambda frame: frame.x > 5).estimate
    0.333...
    >>> sc.risk(sketch, lambda frame: 10 + frame.x).kind
    'estimate'
    """
    if isinstance(data, Model) or isinstance(model, Sketch):
        raise TaskError("Give the sketch or rows first, and then the model.")
    if isinstance(model, dict) or is_booster(model):
        model = Model.from_dict(model)
    names, targets = column_names(columns, "columns"), column_names(target, "target")
    with np.errstate(over="ignore", invalid="ignore"):  # An overflow gets its own error.
        if isinstance(data, Sketch):
            if period or held_out or by not in (None, data.spec.by):
                raise TaskError(
                    "A sketch has no held-out rows, and no groups but those of its spec's `by`. "
                    "Score the model on rows, or over a collection's sites in rounds."
                )
            result = _on_sketch(data, model, names, targets)
            if by:
                groups = {g: _on_sketch(data.select(g), model, names, targets) for g in data.groups}
                result = result.copy_with(by=by, groups=groups)
        else:
            table = tables.open_table(
                data, model.reading(read) if isinstance(model, Model) else read
            )
            if isinstance(model, Model):
                model = model.matched_to(table, next(iter(targets), None), names)
            else:
                numeric = table.columns if names else table.numeric_columns()
                is_number = {
                    name: name in numeric and kind in ("number", "blank")
                    for name, kind in table.columns.items()
                }
                model = _external(data, model, is_number, names, targets)
            result = Scoring.of(table, model, by, period, zone, held_out).on(table)
    _warn(result.warnings)
    return result


def _on_sketch(sketch: Sketch, model: Any, columns: list[str], targets: list[str]) -> Risk:
    if isinstance(model, Model):
        model = model.matched_to(sketch.spec, next(iter(targets), None), columns)
    else:
        spec = sketch.spec
        is_number = {
            c.name: c.levels is None or decoding.has_numeric_levels(c)
            for c in spec.inputs
            if not c.time
        }
        if spec.by is not None and not hasattr(model, "fit"):
            is_number[spec.by] = False
        label = default_label(spec) if hasattr(model, "classes_") else None
        model = _external(
            sketch, model, is_number, columns, targets or column_names(label, "target")
        )
    sketch = sketch.serving(model.scoring_request.numbers)
    with single_threaded_blas():
        return assess(sketch, model)[0]


def _external(
    data: object, model: Any, is_number: Mapping[str, bool], columns: list[str], targets: list[str]
) -> Any:
    """Return a scorer that gives an estimator the pandas categories that it expects."""
    booster = booster_in(model)
    levels = levels_in(booster) if booster else {}
    if hasattr(model, "fit") and hasattr(data, "iloc"):
        kinds = dict(getattr(data, "dtypes", {})).items()
        typed = {str(name): [*kind.categories] for name, kind in kinds if kind.name == "category"}
        levels = typed | levels
    return external_scorer(model, is_number, columns, targets, levels, takes_gaps=bool(booster))


def _warn(messages: Iterable[str]) -> None:
    for message in dict.fromkeys(messages):
        warnings.warn(message, SketchWarning, stacklevel=3)

"""The risk of any model, from a sketch or from rows."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.errors import DataError, SketchWarning, TaskError
from sketchcore.evaluation import ExternalScorer, Risk, Scorer, mean_loss
from sketchcore.sketching import Sketch
from sketchcore.tasks.base import Model, blocks_of
from sketchcore.threads import single_threaded_blas

if TYPE_CHECKING:
    from sketchcore.tables import ReadOptions


def risk(
    data: object,
    model: Any,
    *,
    columns: Sequence[str] | None = None,
    target: str | None = None,
    read: ReadOptions | None = None,
) -> Risk:
    """Return a model's mean loss on a sketch, or exactly on rows.

    `model` is a `Model` or its JSON as a dict, a fitted scikit-learn estimator, or a function from
    a DataFrame to a loss for each row. `columns` and `target` apply to the last two.
    """
    if isinstance(data, Model) or isinstance(model, Sketch):
        raise TaskError("Give the sketch or rows first, and then the model.")
    if isinstance(model, dict):
        model = Model.from_dict(model)
    if isinstance(model, Model) and (columns or target):
        raise TaskError("A Model names its own columns. Leave out columns= and target=.")
    with np.errstate(over="ignore", invalid="ignore"):  # An overflow gets its own error.
        if isinstance(data, Sketch):
            result = _on_sketch(data, model, columns, target)
        else:
            result = _on_rows(data, model, columns, target, read)
    for message in result.warnings:
        warnings.warn(message, SketchWarning, stacklevel=2)
    return result


def _on_sketch(
    sketch: Sketch, model: Any, columns: Sequence[str] | None, target: str | None
) -> Risk:
    from sketchcore.evaluation import assess

    if not isinstance(model, Model):
        spec = sketch.spec
        available = {column.name: column.levels is None for column in spec.inputs}
        if spec.by is not None and not hasattr(model, "fit"):
            available[spec.by] = False
        label = spec.by if hasattr(model, "classes_") else None
        model = ExternalScorer(model, available, columns, target or label)
    with single_threaded_blas():
        return assess(sketch, model)[0]


def _on_rows(
    data: object,
    model: Any,
    columns: Sequence[str] | None,
    target: str | None,
    read: ReadOptions | None,
) -> Risk:
    from sketchcore.tables import open_table

    table = open_table(data, read)
    scorer: Scorer = model
    if not isinstance(model, Model):
        available = {name: kind == "number" for name, kind in table.columns.items()}
        scorer = ExternalScorer(model, available, columns, target)
    if not adds_over_rows(scorer):
        from sketchcore.evaluation import transport_risk

        sample = table.sample(scorer.scoring_request, 50_000, 0)
        return transport_risk(model, sample, np.ones(len(sample)))
    scores = (
        mean_loss(scorer, block, scorer.losses(block), np.ones(len(block)))
        for block in blocks_of(table, scorer.scoring_request)
    )
    return finished_risk(reduce(operator.add, scores), table.name)


def adds_over_rows(scorer: Scorer) -> bool:
    """Say whether the risk is a mean over rows, which a Wasserstein distance is not."""
    return scorer.loss_name != "wasserstein_1"


def finished_risk(total: Risk, name: str) -> Risk:
    """Refuse the exact risk of a whole table if no row was scored, and note any that were not."""
    if not total.count:
        raise DataError(f"{name} has no row that the model can score. Check its values and labels.")
    if not total.skipped:
        return total
    cause = "lack a value or have an unknown class"
    return total.copy_with(
        warnings=[f"{name}: {total.skipped:,} rows {cause}, and were not scored."]
    )

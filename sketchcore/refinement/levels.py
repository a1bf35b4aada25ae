"""The rows behind each coordinate of a model's inputs, and the model laid out to suit them.

A model from noisy releases may have no rule for a level or a gap that the rows have. So rounds
begin with a rule for every one, and the pool's counts then say which are kept, and which merged.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from sketchcore.arrays import Flags, Floats
from sketchcore.refinement.updates import Sums
from sketchcore.sketching import Column, Spec, recode
from sketchcore.tables import Block
from sketchcore.tasks import GlmModel, LinearPredictor, MlpModel, Model

M = TypeVar("M", bound=Model)


def count_levels(model: Model, block: Block, weights: Floats) -> Sums:
    """Count each indicator's rows, and each number's values that are not 0, and not 1."""
    inputs = model.inputs
    levels = np.zeros(len(inputs.names))
    for column in inputs.categories:
        span = inputs.spans[column.name]
        codes = recode(block.labels[column.name], column.levels or ()) % (span.stop - span.start)
        levels[span] = np.bincount(codes, weights, span.stop - span.start)
    is_present = np.isfinite(block.numbers)
    for column, present in zip(inputs.numbers, is_present.T, strict=False):
        if inputs.indicates(column):
            levels[inputs.spans[column.name].stop - 1] = weights @ ~present
    others = [weights @ (is_present & (block.numbers != value)) for value in (0, 1)]
    return {"levels": levels, "numbers": np.ravel(others)}


def is_thin(rows: Floats, floor: int) -> Flags:
    return (rows > 0) & (rows < floor)


def thin_numbers(counts: Sums, floor: int) -> Flags:
    """Say which of the numbers that are read are 0, or 1, or missing in all but a few rows."""
    return np.asarray(is_thin(counts["numbers"].reshape(2, -1), floor).any(axis=0))


def widened(model: M, spec: Spec) -> M:
    """Return the model with a rule for every level and, if it takes any, for every gap."""
    takes_gaps = model.indicates_gaps if isinstance(model, GlmModel) else model.Options.takes_gaps
    if spec.missing != "keep" or not takes_gaps or model.missing in ("fill", "error"):
        return model.copy_with(unseen=[])
    centres = {column.name: column.centre for column in spec.inputs}  # They fill the gaps.
    columns = [
        column
        if model.inputs.indicates(column)
        else column.copy_with(complete=column.name in model.targets, centre=centres[column.name])
        for column in model.encoding.columns
    ]
    return _laid_out(model, columns, missing="keep", unseen=[])


def narrowed(model: M, rows: Mapping[str, float]) -> M:
    """Return the model with no rule for the levels and gaps that have no `rows`."""
    inputs, columns = model.inputs, {column.name: column for column in model.encoding.columns}
    for column in filter(inputs.indicates, inputs.columns if model.missing == "keep" else ()):
        if not rows[inputs.names[inputs.spans[column.name].stop - 1]]:
            columns[column.name] = column.copy_with(complete=True)
    if tuple(columns.values()) != model.encoding.columns:
        model = _laid_out(model, list(columns.values()))
    inputs = model.inputs
    levels = [name for each in inputs.categories for name in inputs.names[inputs.spans[each.name]]]
    return model.copy_with(unseen=[name for name in levels if not rows[name]])


def in_spec_units(model: M, spec: Spec, names: Collection[str]) -> M:
    """Return the model without the rows' mean and deviation of some numbers that have no term."""
    columns = {column.name: column for column in model.encoding.columns}
    fields = {"scale": model.unit.copy()}
    if isinstance(model, MlpModel):
        fields["mean"] = model.mean.copy()
    for column in (each for each in spec.encoding.numbers if each.name in names):
        columns[column.name] = columns[column.name].copy_with(centre=column.centre)
        at = model.encoding.spans[column.name].start
        for name, values in fields.items():
            values[at] = column.scale if name == "scale" else column.centre
    return model.copy_with(encodings=list(columns.values()), **fields)


def _laid_out(model: M, columns: Sequence[Column], **changes: Any) -> M:
    """Return the model on other indicators, of which the new ones have no effect."""
    new = model.copy_with(encodings=list(columns), **changes)

    def moved(values: Floats, names: Sequence[str], wanted: Sequence[str], fill: float) -> Floats:
        known = dict(zip(names, values, strict=True))
        return np.array([known.get(name, np.full(values.shape[1:], fill)) for name in wanted])

    names = model.inputs.names, new.inputs.names
    fields: dict[str, Any] = {
        "scale": moved(model.unit, model.encoding.names, new.encoding.names, 1)
    }
    if isinstance(model, GlmModel):
        terms = [term for term in model.terms if term in names[1]]
        if terms != model.terms:
            fields |= with_terms(terms, moved(model.coef, model.terms, terms, 0))
    elif isinstance(model, LinearPredictor):
        fields["coef"] = moved(model.coef.T, *names, 0).T
    elif isinstance(model, MlpModel):
        first, *rest = model.layers
        # An indicator that goes was 0 in every row, and not at its mean.
        shifts = (model.mean / model.unit[: len(model.mean)]) * ~np.isin(*names)
        bias, weights = first.bias - shifts @ first.weights, moved(first.weights, *names, 0)
        layers = [first.copy_with(weights=weights, bias=bias), *rest]
        fields |= {"mean": moved(model.mean, *names, 0), "layers": layers}
    return new.copy_with(**fields)


def with_terms(terms: list[str], coef: Floats) -> dict[str, Any]:
    """Return the fields of a GLM with other terms, whose errors the next step will give."""
    return {"terms": terms, "coef": coef, "standard_errors": None, "intercept_error": None}

"""What a difference means for a model (Vayer & Gribonval, 2021, section 3)."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from sketchcore.arrays import Integers
from sketchcore.comparison import bounds, discrepancy
from sketchcore.comparison.inequalities import independent_coupling
from sketchcore.comparison.results import Comparison, Distance, ExcessRisk, ModelImpact
from sketchcore.decoding import FourierOperator, decode_points
from sketchcore.evaluation import assess
from sketchcore.sketching import Moments, Sketch, Spec, Sums
from sketchcore.tasks import Model

OTHER_ENCODING = "The model encodes its columns otherwise than the spec does."
NO_SHARED_CLASS = "The constant holds within each class, and the sides share no such group."
NO_KERNEL_BOUND = (
    "A figure for the population needs a spec with the gaussian kernel, or with the laplace "
    "kernel on one column, and with its range kept."
)


def with_impact(
    result: Comparison, first: Sketch, second: Sketch, model: Model, seed: int
) -> Comparison:
    risks = assess(first, model, seed)[0], assess(second, model, seed)[0]
    impact = _limited(ModelImpact(risks=risks), result, first, second, model, seed)
    notes = [*result.warnings, *risks[0].warnings, *risks[1].warnings]
    return result.copy_with(model=impact, warnings=notes)


def _limited(
    impact: ModelImpact, result: Comparison, first: Sketch, second: Sketch, model: Model, seed: int
) -> ModelImpact:
    spec, at = first.spec, _coordinates(first.spec, model)
    if at is None:
        return impact.copy_with(reason=OTHER_ENCODING)
    lipschitz = model.constant(spec.scale[at])
    order, constant = lipschitz.order, lipschitz.constant
    if order is None or constant is None:
        return impact.copy_with(reason=lipschitz.reason)
    impact = impact.copy_with(
        order=order, constant=constant, within_classes=lipschitz.within_classes
    )
    distance: Distance = getattr(result.wasserstein, f"w{order}")
    if distance.estimate is not None and not impact.within_classes:
        impact = impact.copy_with(limit_estimate=constant * distance.estimate)
    if distance.upper is None:
        return impact.copy_with(reason=bounds.NOISY)
    # Distances on the model's own columns are no larger than those on all of them.
    if not impact.within_classes:
        upper = min(distance.upper, _coupling(first.pooled, second.pooled, at))
    elif spec.by in model.scoring_request.labels and (shared := {*first.parts} & {*second.parts}):
        upper = max(_coupling(first.parts[label], second.parts[label], at) for label in shared)
    else:
        return impact.copy_with(reason=NO_SHARED_CLASS)
    roots = [max(0.0, risk.estimate) ** (1 / order) for risk in impact.risks]
    impact = impact.copy_with(limit=constant * upper, too_wide=constant * upper > max(roots))
    if impact.within_classes:
        return impact
    return impact.copy_with(excess=_excess(first, at, order, constant, roots[0], seed))


def _coordinates(spec: Spec, model: Model) -> Integers | None:
    """Return where the model's coordinates are in the spec, if a row has the same in both."""
    held = {column.name: column for column in spec.inputs}
    for column in model.encoding.columns:
        twin = held.get(column.name)
        if twin is None or (twin.knee, twin.levels) != (column.knee, column.levels):
            return None
        if model.missing == "fill" and twin.centre != column.centre:
            return None
    if (model.missing == "fill") != (spec.missing == "fill"):
        return None
    return spec.encoding.positions([column.name for column in model.encoding.columns])


def _coupling(first: Sums, second: Sums, at: Integers) -> float:
    ours, theirs = (
        Moments(side.count, side.moments.mean[at], side.moments.scatter[np.ix_(at, at)])
        for side in (first, second)
    )
    return independent_coupling(ours, theirs)


def _excess(
    sketch: Sketch, at: Integers, order: int, constant: float, root: float, seed: int
) -> ExcessRisk:
    """The best model on a coreset is within 2·C·W_p(rows, coreset) of the best on the rows."""
    spec, sums = sketch.spec, sketch.pooled
    cloud = decode_points(sketch, grouped=False, seed=seed).scaled(spec.centre, spec.scale)
    mean = cloud.shares @ cloud.points
    centred = cloud.points - mean
    features = sum(
        FourierOperator(spec.frequencies, cloud.points[part]).mean(cloud.weights[part])
        for part in np.array_split(np.arange(len(centred)), 16)
        if len(part)
    )
    moments = Moments(sums.count, mean, (centred.T * cloud.weights) @ centred)
    decoded = replace(sums, moments=moments, features=np.asarray(features))
    bound = 2 * constant * _coupling(sums, decoded, at)
    residual = math.sqrt(discrepancy.squared_mmd(sums, decoded))
    sample_term = discrepancy.sample_term(sums.count, bounds.FAILURE)
    # The coreset was fitted at these frequencies, so its residual understates the kernel's MMD.
    # What follows from the residual is therefore an estimate.
    distances = [
        value
        for _, distance, value in bounds.from_true_mmd(spec, sums, decoded, residual + sample_term)
        if distance == f"w{order}" and isinstance(value, float) and math.isfinite(value)
    ]
    return ExcessRisk(
        bound=bound,
        too_wide=bound > root,
        residual=residual,
        sample_term=sample_term,
        population_estimate=2 * constant * min(distances) if distances else None,
        reason=None if distances else NO_KERNEL_BOUND,
    )

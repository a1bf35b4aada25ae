"""Local moments, and the MMD that compares them (Takhanov, How many moments does MMD compare?)."""

from __future__ import annotations

import math

import numpy as np

from sketchcore.arrays import Complexes, Floats
from sketchcore.comparison.results import LocalComparison, LocalMoments, LocalPoint, MomentTerm
from sketchcore.errors import DataError, TaskError
from sketchcore.sketching import LocalFeatures, Sketch, Spec, require_sketch

MAX_POINTS = 1000
# A density within this many standard errors of zero does not show that any row is near.
KNOWN = 5.0


def local_moments(sketch: Sketch, at: object) -> list[LocalMoments]:
    """Estimate the density, mean and variance of the rows near each point of a table.

    Rows are weighted by a Gaussian around the point, with the spec's bandwidth for that order.
    """
    require_sketch(sketch)
    local, features = _mean_features(sketch)
    return [_near(sketch.spec, local, features, point) for point in _points(sketch.spec, at)]


def compare_locally(first: Sketch, second: Sketch, at: object) -> LocalComparison | None:
    if at is None and (first.pooled.local is None or second.pooled.local is None):
        return None
    (local, ours), (_, theirs), spec = _mean_features(first), _mean_features(second), first.spec
    blurred = local.windows[local.orders] * (ours - theirs)
    if np.abs(blurred).max() > 1e100:
        raise DataError("A value is too large for local moments. Mark it as missing, with --na.")
    parts = local.quadrature * np.abs(blurred) ** 2
    squares, errors = parts.sum(axis=1), _sum_error(parts)
    names = [None, *spec.coordinates * 2]
    terms = [
        MomentTerm(
            order=local.orders[row],
            coordinate=names[row],
            squared_mmd=squares[row],
            standard_error=errors[row],
            share=squares[row] / (squares.sum() or 1),
        )
        for row in np.argsort(-squares)
    ]
    points = [
        LocalPoint(
            point=_by_name(spec, spec.encoding.restore(point * spec.scale + spec.centre)),
            moments=(_near(spec, local, ours, point), _near(spec, local, theirs, point)),
            witness=_terms_at(local, blurred, point).sum(),
        )
        for point in ([] if at is None else _points(spec, at))
    ]
    return LocalComparison(
        pdo_mmd=math.sqrt(local.quadrature @ np.abs(blurred.sum(axis=0)) ** 2),
        block_mmd=math.sqrt(squares.sum()),
        terms=terms,
        points=points,
    )


def _mean_features(sketch: Sketch) -> tuple[LocalFeatures, Complexes]:
    local, sums = sketch.spec.local, sketch.pooled
    if local is None:
        raise TaskError(
            "The sketch has no local moments. Make its spec with local_moments set to a bandwidth "
            "for each order, such as 0.3,0.3,0.4."
        )
    if sums.local is None:
        raise TaskError("A private sketch leaves out local moments. Use a plain one.")
    return local, sums.local / sums.count


def _points(spec: Spec, at: object) -> Floats:
    """Read a table, a dict of one point, or a list of such dicts, as standardised points."""
    from sketchcore.tables import open_table

    if isinstance(at, dict) and all(np.isscalar(value) for value in at.values()):
        at = [at]
    if isinstance(at, list) and all(isinstance(row, dict) for row in at):
        import pandas as pd

        at = pd.DataFrame(at)
    points: list[Floats] = []
    for block in open_table(at).blocks(spec.encoding.request()):
        if len(points) + len(block) > MAX_POINTS:
            raise TaskError(f"There are more than {MAX_POINTS:,} points. Give fewer at a time.")
        points.extend((spec.encoding.encode(block) - spec.centre) / spec.scale)
    if not points or not (np.abs(points) < 1e100).all():
        raise DataError(f"A point lacks a usable value. Give each of: {', '.join(spec.columns)}.")
    return np.array(points)


def _terms_at(local: LocalFeatures, blurred: Complexes, point: Floats) -> Floats:
    """Return each frequency's term in the inverse Fourier transform of each moment."""
    waves = local.quadrature * np.exp(1j * (local.frequencies.matrix @ point))
    return np.asarray((blurred * waves).real)


def _sum_error(terms: Floats) -> Floats:
    """Return the standard error of a sum over the frequencies."""
    largest = np.abs(terms).max(axis=-1, keepdims=True) + 1e-300
    return np.asarray((terms / largest).std(axis=-1) * largest[..., 0] * math.sqrt(terms.shape[-1]))


def _near(spec: Spec, local: LocalFeatures, features: Complexes, point: Floats) -> LocalMoments:
    by_order = [_terms_at(local, window * features, point) for window in local.windows]
    # A moment is a ratio to the density under the same blur, and unknown if that may be zero.
    known = {
        order: terms / terms[0].sum()
        for order, terms in enumerate(by_order)
        if terms[0].sum() > KNOWN * _sum_error(terms[0])
    }
    mean = mean_error = variance = None
    if 1 in known:
        terms = known[1][local.orders == 1]
        centre = terms.sum(axis=1)
        mean = _by_name(spec, centre * spec.scale + spec.centre)
        mean_error = _by_name(spec, _sum_error(terms - np.outer(centre, known[1][0])) * spec.scale)
    if 1 in known and 2 in known:
        moments = known[2].sum(axis=1)
        spread = moments[local.orders == 2] - moments[local.orders == 1] ** 2
        variance = _by_name(spec, spread.clip(0) * spec.scale**2)
    return LocalMoments(
        density=max(0.0, by_order[0][0].sum()),
        density_error=float(_sum_error(by_order[0][0])),
        mean=mean,
        mean_error=mean_error,
        variance=variance,
    )


def _by_name(spec: Spec, values: Floats) -> dict[str, float]:
    return dict(zip(spec.coordinates, values.tolist(), strict=True))

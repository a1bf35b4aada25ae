"""Local moments, and the MMD that compares them (Takhanov, How many moments does MMD compare?).

A symbol F(ω, x) defines MMD² = (2π)^−d ∫ |Δ E[F(ω, x)·exp(−iω·x)]|² dω. Its singular value
decomposition Σ v_i·f_i(ω)·g_i(x) shows that this compares the moments g_i, each blurred by f_i.
`truncate_symbol` keeps the leading ones (Propositions 5.3, 6.1 and 6.3).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from sketchcore.arrays import Complexes, Floats
from sketchcore.comparison.results import LocalComparison, LocalMoments, LocalPoint, MomentTerm
from sketchcore.errors import DataError, Option, ReadOption, TaskError
from sketchcore.sketching import Encoding, LocalFeatures, Sketch, Spec, require_sketch
from sketchcore.tables import open_table

MAX_POINTS = 1000
# A density within this many standard errors of zero does not show that any row is near.
KNOWN = 5.0

Symbol = Callable[[Floats, Floats], ArrayLike]

MAX_VALUES = 2**23
TILE = 1024


def local_moments(sketch: Sketch, at: object) -> list[LocalMoments]:
    """Estimate the density, mean and variance of the rows near each point of a table.

    Rows are weighted by a Gaussian around the point, with the spec's bandwidth for that order. The
    point gives the numbers and any named categories, and a row that lacks one of them is left out.

    Parameters
    ----------
    sketch : Sketch
        Its spec must have been made with `local_moments`.
    at : table, dict, or list of dict
        At most 1,000 points, in the table's units.

    Returns
    -------
    list of LocalMoments
        One for each point.

    Examples
    --------
    >>> local = sc.sketch(rows, sc.Spec.from_data(rows, size=4096, local_moments=[0.5, 0.5]))
    >>> round(sc.local_moments(local, {"x": 9, "y": 0})[0].mean["x"])
    10
    """
    require_sketch(sketch)
    sketch = sketch.timeless
    local, features = _mean_features(sketch)
    return [_near(sketch.spec, local, features, point) for point in _points(sketch.spec, local, at)]


def compare_locally(first: Sketch, second: Sketch, at: object) -> LocalComparison | None:
    if at is None and (first.pooled.local is None or second.pooled.local is None):
        return None
    (local, ours), (_, theirs), spec = _mean_features(first), _mean_features(second), first.spec
    blurred = local.windows[local.orders] * (ours - theirs)
    if np.abs(blurred).max() > 1e100:
        raise DataError(
            "A value is too large for local moments. Sketch the rows again, and mark it as "
            "missing with ",
            ReadOption("na"),
            ".",
        )
    parts = local.quadrature * np.abs(blurred) ** 2
    squares, errors = parts.sum(axis=1), _sum_error(parts)
    names = [None, *_names(spec, local) * 2]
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
            point=_in_table_units(spec, local, point),
            moments=(_near(spec, local, ours, point), _near(spec, local, theirs, point)),
            witness=_terms_at(local, blurred, point).sum(),
        )
        for point in ([] if at is None else _points(spec, local, at))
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
            "The sketch has no local moments. Make its spec with ",
            Option("local_moments"),
            " set to a bandwidth for each order, such as 0.3,0.3,0.4.",
        )
    if sums.local is None:
        raise TaskError("A private sketch has no local moments. Use an exact one.")
    return local, sums.local / sums.count


def _points(spec: Spec, local: LocalFeatures, at: object) -> Floats:
    """Read a table, a dict of one point, or a list of such dicts, as standardised points."""
    if isinstance(at, dict) and all(np.isscalar(value) for value in at.values()):
        at = [at]
    if isinstance(at, list) and all(isinstance(row, dict) for row in at):
        import pandas as pd

        at = pd.DataFrame(at)
    encoding, positions = spec.encoding, local.positions
    # Unless an indicator is among the coordinates, a missing value must stay one.
    has_flags = len(positions) == len(encoding.names)
    reader = Encoding(encoding.columns_at(positions), spec.missing if has_flags else "skip")
    advice = f"lacks a usable value. Give each of: {', '.join(reader.spans)}."
    points: list[Floats] = []
    for block in open_table(at, spec.reading(None)).blocks(reader.request()):
        if len(points) + len(block) > MAX_POINTS:
            raise TaskError(f"There are more than {MAX_POINTS:,} points. Give fewer at a time.")
        standardised = (reader.encode(block) - reader.centre) / reader.scale
        if not (usable := (np.abs(standardised) < 1e100).all(axis=1)).all():
            raise DataError(f"{block.place(int(usable.argmin()))}: a point {advice}")
        points.extend(standardised)
    if not points:
        raise DataError(f"A point {advice}")
    return np.array(points)


def _terms_at(local: LocalFeatures, blurred: Complexes, point: Floats) -> Floats:
    """Return each frequency's term in the inverse Fourier transform of each moment."""
    phasors = local.quadrature * np.exp(1j * (local.frequencies.matrix @ point))
    return np.asarray((blurred * phasors).real)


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
    names, mean, mean_error, variance = _names(spec, local), None, None, None
    origin, scale = spec.encoding.centre[local.positions], spec.encoding.scale[local.positions]
    if 1 in known:
        terms = known[1][local.orders == 1]
        centre = terms.sum(axis=1)
        mean = _by_name(names, centre * scale + origin)
        mean_error = _by_name(names, _sum_error(terms - np.outer(centre, known[1][0])) * scale)
    if 1 in known and 2 in known:
        moments = known[2].sum(axis=1)
        spread = moments[local.orders == 2] - moments[local.orders == 1] ** 2
        variance = _by_name(names, spread.clip(0) * scale**2)
    return LocalMoments(
        density=max(0.0, by_order[0][0].sum()),
        density_error=float(_sum_error(by_order[0][0])),
        mean=mean,
        mean_error=mean_error,
        variance=variance,
    )


def _names(spec: Spec, local: LocalFeatures) -> list[str]:
    return [spec.encoding.names[at] for at in local.positions]


def _by_name(names: list[str], values: Floats) -> dict[str, float]:
    return dict(zip(names, values.tolist(), strict=True))


def _in_table_units(spec: Spec, local: LocalFeatures, point: Floats) -> dict[str, float]:
    encoding, at = spec.encoding, local.positions
    values = encoding.centre.copy()
    values[at] += point * encoding.scale[at]
    return _by_name(_names(spec, local), encoding.restore(values)[at])


@dataclass(frozen=True, eq=False)
class SymbolSums:
    """Some rows' moment-weighted features under one truncation. `a + b` merges.

    Attributes
    ----------
    count : int
    features : ndarray, frequencies x moments
    residual : float
        The summed norm of what the truncation leaves out of each row.

    Examples
    --------
    >>> def blur(omega, x):
    ...     return np.exp(-((omega[..., 0] * (0.3 + 0.2 * abs(x[..., 0]))) ** 2) / 2)
    >>> cut = sc.truncate_symbol(blur, np.linspace(-3, 3, 61), bandwidth=0.3, tolerance=0.06)
    >>> (cut.sketch([0.0, 1.0]) + cut.sketch([2.0])).count
    3
    """

    count: int
    features: Complexes
    residual: float

    def __add__(self, other: SymbolSums) -> SymbolSums:
        _require_sums(other, self.features.shape)
        return SymbolSums(
            self.count + other.count, self.features + other.features, self.residual + other.residual
        )

    def __radd__(self, other: int) -> SymbolSums:
        return self if other == 0 else NotImplemented


@dataclass(frozen=True, eq=False)
class Truncation:
    """A symbol cut to its leading terms.

    For rows at the nodes, cutting moves the MMD by at most `error_bound`. Between the nodes that
    is an estimate, and `mmd` gives the limit for the rows at hand.

    Attributes
    ----------
    effective_moments : int
        How many terms are kept.
    error_bound : float
    errors : ndarray
        The bound with 0, 1, 2, ... moments.
    singular_values : ndarray

    Examples
    --------
    >>> def blur(omega, x):
    ...     return np.exp(-((omega[..., 0] * (0.3 + 0.2 * abs(x[..., 0]))) ** 2) / 2)
    >>> cut = sc.truncate_symbol(blur, np.linspace(-3, 3, 61), bandwidth=0.3, tolerance=0.06)
    >>> mmd, error = cut.mmd(cut.sketch([0.0, 0.1]), cut.sketch([1.0, 2.0]))
    >>> error < mmd
    True
    """

    effective_moments: int
    error_bound: float
    errors: Floats
    singular_values: Floats
    _symbol: Symbol
    _omega: Floats
    _root_weights: Floats
    _basis: Complexes

    def moments(self, points: ArrayLike) -> Complexes:
        """Return each moment function g_i at each point.

        Parameters
        ----------
        points : array_like, rows x coordinates

        Returns
        -------
        ndarray, rows x moments
        """
        coefficients = self._basis.conj().T @ self._weighted(self._checked(points))
        return np.asarray(coefficients.T / self.singular_values[: self.effective_moments])

    def sketch(self, points: ArrayLike) -> SymbolSums:
        """Sum the features of some rows, given in the symbol's own units.

        Parameters
        ----------
        points : array_like, rows x coordinates

        Returns
        -------
        SymbolSums
        """
        rows, features, residual = self._checked(points), np.zeros_like(self._basis), 0.0
        for tile in np.split(rows, range(TILE, len(rows), TILE)):
            values = self._weighted(tile)
            coefficients = self._basis.conj().T @ values
            features += np.exp(-1j * self._omega @ tile.T) @ coefficients.T
            residual += np.linalg.norm(values - self._basis @ coefficients, axis=0).sum()
        return SymbolSums(len(rows), features, float(residual))

    def mmd(self, first: SymbolSums, second: SymbolSums) -> tuple[float, float]:
        """Compare two sets of rows.

        Parameters
        ----------
        first, second : SymbolSums
            From this truncation's `sketch`.

        Returns
        -------
        mmd, error : float
            The truncated MMD, and the most by which the whole symbol's can differ.
        """
        for side in (first, second):
            _require_sums(side, self._basis.shape)
        gaps = first.features / first.count - second.features / second.count
        error = first.residual / first.count + second.residual / second.count
        return float(np.linalg.norm((self._basis * gaps).sum(axis=1))), error

    def _checked(self, points: ArrayLike) -> Floats:
        rows = _as_points(points)
        if rows.shape[1] != self._omega.shape[1]:
            raise TaskError(f"Give points with {self._omega.shape[1]} coordinates, like the nodes.")
        return rows

    def _weighted(self, points: Floats) -> Complexes:
        values = np.asarray(self._symbol(self._omega[:, None], points[None]))
        if values.shape != (len(self._omega), len(points)) or not np.isfinite(values).all():
            raise TaskError(
                "The symbol must turn frequencies of shape (m, 1, d) and points of shape (1, n, d) "
                f"into finite values of shape (m, n). It gave shape {values.shape}."
            )
        return np.asarray(self._root_weights[:, None] * values)


def truncate_symbol(
    symbol: Symbol,
    nodes: ArrayLike,
    *,
    bandwidth: float,
    tolerance: float,
    size: int = 2048,
    seed: int = 0,
) -> Truncation:
    """Keep the fewest moments of a symbol that give its MMD within a tolerance.

    Parameters
    ----------
    symbol : callable
        ``symbol(omega, x)`` turns frequencies (m, 1, d) and points (1, n, d) into values (m, n).
    nodes : array_like, rows x coordinates
        Points that cover the data.
    bandwidth : float
        The narrowest blur that the symbol applies. Frequencies come from N(0, I/bandwidth²).
    tolerance : float
        The most by which cutting may move the MMD, for rows at the nodes.
    size : int
        The number of frequencies.
    seed : int

    Returns
    -------
    Truncation

    Examples
    --------
    >>> def blur(omega, x):
    ...     return np.exp(-((omega[..., 0] * (0.3 + 0.2 * abs(x[..., 0]))) ** 2) / 2)
    >>> cut = sc.truncate_symbol(blur, np.linspace(-3, 3, 61), bandwidth=0.3, tolerance=0.06)
    >>> cut.effective_moments
    3
    """
    points = _as_points(nodes)
    if not callable(symbol):
        raise TaskError("The symbol must be a function of frequencies and points.")
    if not all(isinstance(each, Real) and 0 < each < math.inf for each in (bandwidth, tolerance)):
        raise TaskError("The bandwidth and the tolerance must be positive numbers.")
    if not all(isinstance(each, Integral) for each in (size, seed)) or size < 1 or seed < 0:
        raise TaskError("The size must be a whole number from 1, and the seed one from 0.")
    if size * len(points) > MAX_VALUES:
        raise TaskError(f"size times the number of nodes is above {MAX_VALUES:,}. Lower either.")
    draws = np.random.default_rng(seed).standard_normal((size, points.shape[1]))
    log_weights = (draws**2 - math.log(math.tau * bandwidth**2)).sum(axis=1) / 2 - math.log(size)
    empty = np.empty((size, 0), complex)
    whole = Truncation(
        0,
        math.inf,
        empty.real,
        empty.real,
        symbol,
        draws / bandwidth,
        np.exp(log_weights / 2),
        empty,
    )
    left, values, right = np.linalg.svd(whole._weighted(points), full_matrices=False)
    # Row r: the squared norm, at each node, of all the terms from r on.
    tails = np.cumsum((np.abs(values[:, None] * right) ** 2)[::-1], axis=0)[::-1]
    errors = np.append(2 * np.sqrt(tails.max(axis=1)), 0)
    kept = int(np.argmax(errors <= tolerance))
    return replace(
        whole,
        effective_moments=kept,
        error_bound=float(errors[kept]),
        errors=errors,
        singular_values=values / math.sqrt(len(points)),
        _basis=left[:, :kept].astype(complex),
    )


def _as_points(values: ArrayLike) -> Floats:
    try:
        points = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim not in (1, 2) or not points.size or not np.isfinite(points).all():
        raise TaskError("Give points as a rows x coordinates array of finite numbers.")
    return points.reshape(len(points), -1)


def _require_sums(sums: object, shape: tuple[int, ...]) -> None:
    if not isinstance(sums, SymbolSums) or sums.features.shape != shape:
        raise TaskError("Both sides must come from the `sketch` method of one Truncation.")

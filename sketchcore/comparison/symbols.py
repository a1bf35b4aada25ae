"""How many moments a user's symbol compares (Takhanov, Propositions 5.3, 6.1 and 6.3).

A symbol F(ω, x) defines MMD² = (2π)^−d ∫ |Δ E[F(ω, x)·exp(−iω·x)]|² dω. Its singular value
decomposition Σ v_i·f_i(ω)·g_i(x) shows that this compares the moments g_i, each blurred by f_i.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from sketchcore.arrays import Complexes, Floats
from sketchcore.errors import TaskError

Symbol = Callable[[Floats, Floats], ArrayLike]

MAX_VALUES = 2**23
TILE = 1024


@dataclass(frozen=True, eq=False)
class SymbolSums:
    """Some rows' moment-weighted features under one truncation. `a + b` merges."""

    count: int
    features: Complexes
    residual: float  # The summed norm of what the truncation leaves out of each row.

    def __add__(self, other: SymbolSums) -> SymbolSums:
        return SymbolSums(*(value + getattr(other, name) for name, value in vars(self).items()))


@dataclass(frozen=True, eq=False)
class Truncation:
    """A symbol cut to its leading terms.

    For rows at the nodes, cutting moves the MMD by at most `error_bound`. Between the nodes that
    is an estimate, and `mmd` gives the limit for the rows at hand.
    """

    effective_moments: int
    error_bound: float
    errors: Floats  # The bound with 0, 1, 2, ... moments.
    singular_values: Floats
    _symbol: Symbol
    _omega: Floats
    _root_weights: Floats
    _basis: Complexes

    def moments(self, points: ArrayLike) -> Complexes:
        """Return each g_i at each point, points x moments."""
        coefficients = self._basis.conj().T @ self._weighted(self._checked(points))
        return np.asarray(coefficients.T / self.singular_values[: self.effective_moments])

    def sketch(self, points: ArrayLike) -> SymbolSums:
        """Sum the features of rows x coordinates, given in the symbol's own units."""
        rows, features, residual = self._checked(points), np.zeros_like(self._basis), 0.0
        for tile in np.split(rows, range(TILE, len(rows), TILE)):
            values = self._weighted(tile)
            coefficients = self._basis.conj().T @ values
            features += np.exp(-1j * self._omega @ tile.T) @ coefficients.T
            residual += np.linalg.norm(values - self._basis @ coefficients, axis=0).sum()
        return SymbolSums(len(rows), features, float(residual))

    def mmd(self, first: SymbolSums, second: SymbolSums) -> tuple[float, float]:
        """Return the truncated MMD, and the most by which the whole symbol's can differ."""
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
    """Keep the fewest moments of `symbol(omega, x)` that give the MMD within `tolerance`.

    `nodes` cover the data. Frequencies come from N(0, I/bandwidth²), so `bandwidth` should be the
    narrowest blur that the symbol applies.
    """
    points = _as_points(nodes)
    if not (bandwidth > 0 and tolerance > 0 and size > 0 and seed >= 0):
        raise TaskError("bandwidth, tolerance and size must be positive, and seed not negative.")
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


def _as_points(given: ArrayLike) -> Floats:
    try:
        points = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim not in (1, 2) or not points.size or not np.isfinite(points).all():
        raise TaskError("Give points as a rows x coordinates array of finite numbers.")
    return points.reshape(len(points), -1)

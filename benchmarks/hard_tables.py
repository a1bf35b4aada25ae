"""Generated tables that are hard for a sketch. Each generator returns its pilot and its rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

ROWS = 60_000
CLUMPS = (4, 8, 16, 40)
Tables = tuple[np.ndarray, np.ndarray]
Generator = Callable[[np.random.Generator], Tables]


def clusters(rng: np.random.Generator, width: int = 8, shares: np.ndarray | None = None):
    """Return standardised rows in overlapping, stretched clusters."""
    shares = rng.dirichlet(np.full(12, 4.0)) if shares is None else shares / shares.sum()
    pieces = [
        2 * rng.normal(size=width)
        + rng.normal(size=(rows, width)) @ rng.normal(size=(width, width)) / np.sqrt(width)
        for rows in rng.multinomial(ROWS, shares)
    ]
    rows = rng.permutation(np.concatenate(pieces))
    return (rows - rows.mean(axis=0)) / rows.std(axis=0)


def far_clumps(rng: np.random.Generator) -> Tables:
    """0.2% of the rows lie in four clumps, 30 to 120 standard deviations out."""
    rows = clusters(rng)
    for chosen in np.split(rng.choice(ROWS, ROWS // 500, replace=False), 4):
        direction = rng.normal(size=rows.shape[1])
        rows[chosen] += rng.uniform(30, 120) * direction / np.linalg.norm(direction)
    return rows, rows


def scattered_clumps(rng: np.random.Generator, clumps: int) -> Tables:
    """1% of the rows lie in clumps of unlike sizes, 8 to 100 standard deviations out."""
    rows = clusters(rng)
    far = rng.choice(ROWS, ROWS // 100, replace=False)
    directions = rng.normal(size=(clumps, rows.shape[1]))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = directions * np.exp(rng.uniform(np.log(8), np.log(100), (clumps, 1)))
    rows[far] += offsets[rng.choice(clumps, len(far), p=rng.dirichlet(np.ones(clumps)))]
    return rows, rows


def sentinels(rng: np.random.Generator) -> Tables:
    rows = clusters(rng)
    rows[rng.random(ROWS) < 0.01, 0] = 999_999
    rows[rng.random(ROWS) < 0.001, 1] = -9999
    return rows, rows


def common_sentinel(rng: np.random.Generator) -> Tables:
    """A fifth of one column is a sentinel that the pilot never saw."""
    pilot = clusters(rng)
    rows = pilot.copy()
    rows[rng.random(ROWS) < 0.2, 0] = 999_999
    return pilot, rows


def far_site(rng: np.random.Generator) -> Tables:
    """A third of the rows come from a site 20 standard deviations from the pilot."""
    pilot, site = clusters(rng), clusters(rng)[: ROWS // 2]
    site[:, :2] += 20 / np.sqrt(2)
    return pilot, np.vstack([pilot, site])


def student(rng: np.random.Generator) -> Tables:
    rows = clusters(rng)
    rows += 0.4 * rng.standard_t(2.5, rows.shape)
    return rows, rows


def log_normal(rng: np.random.Generator) -> Tables:
    rows = np.exp(1.3 * clusters(rng))
    return rows, rows


def zero_inflated(rng: np.random.Generator) -> Tables:
    rows = np.exp(0.7 * clusters(rng))
    rows *= rng.random(rows.shape) < np.linspace(0.05, 0.9, rows.shape[1])
    return rows, rows


def mostly_zero(rng: np.random.Generator) -> Tables:
    """Each of 22 skewed columns is zero in 60 to 98% of the rows, and related ones are together."""
    hidden, width = clusters(rng), 22
    mixing = rng.normal(size=(2, hidden.shape[1], width)) / np.sqrt(hidden.shape[1])
    urge, size = 0.7 * (hidden @ mixing + rng.normal(size=(2, ROWS, width)))
    ranks = urge.argsort(axis=0).argsort(axis=0) / ROWS
    rows = np.exp(size) * (ranks > np.linspace(0.6, 0.98, width))
    return rows, rows


def unequal(rng: np.random.Generator) -> Tables:
    """The largest cluster has 1,000 times the rows of the smallest."""
    rows = clusters(rng, shares=np.geomspace(1, 1000, 10))
    return rows, rows


def wide(rng: np.random.Generator, width: int) -> Tables:
    """Twelve hidden columns, bent and mixed into many, with noise on each."""
    hidden = clusters(rng, 12)[: ROWS // 2]
    rows = np.tanh(hidden @ rng.normal(size=(12, width)) / 5)
    rows += 0.2 * rng.normal(size=rows.shape)
    return rows, rows


GENERATORS: dict[str, Generator] = {
    "far clumps": far_clumps,
    **{f"{count} clumps": partial(scattered_clumps, clumps=count) for count in CLUMPS},
    "sentinels": sentinels,
    "common sentinel": common_sentinel,
    "far site": far_site,
    "Student-t": student,
    "log-normal": log_normal,
    "zero-inflated": zero_inflated,
    "mostly zero": mostly_zero,
    "unequal clusters": unequal,
    **{f"{width} columns": partial(wide, width=width) for width in (64, 128, 384)},
}

"""Weighted points that stand in for a sketch's rows, decoded once and cached with the sketch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.decoding.caches import cached_on, digest, keep, kept, pack, sketch_digest, unpack
from sketchcore.decoding.crosstabs import diagnose_crosstabs, match_crosstabs, points_of
from sketchcore.decoding.layers import Effort, decode_group, diagnose
from sketchcore.decoding.target import idle_gaps
from sketchcore.decoding.verdict import Verdict
from sketchcore.sketching import MISSING, UNGROUPED, Column, Sketch, Spec
from sketchcore.tables import Block, ColumnSelection, Labels, label_text, label_value
from sketchcore.threads import helper_threads, single_threaded_blas

FITTING = Effort(mixtures=2, components=88, points=20_000, rows=40_000)
CHECKING = Effort(mixtures=1, components=72, points=10_000, rows=20_000)
# A mixture that misses the features by more than this has met spikes, which only cross-tabs know.
SMOOTH_FEATURE_ERROR = 0.035
MAX_VALUES = 5_000_000
# With more groups than this, a task that ignores them is better served by the pooled sums.
MAX_GROUPS_APART = 12
# Smaller fits spend their time in Python, where a second thread only slows them.
THREADED_SIZE = 2048
# With fewer features or more columns than these, a coreset that matches cross-tabs has fewer rows.
FULL_SIZE, FULL_WIDTH = 1024, 20


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Points in the modelled units, with weights that sum to the count and each point's group."""

    points: Floats
    weights: Floats
    codes: Integers
    labels: Sequence[str]
    exact: bool
    verdict: Verdict

    @property
    def shares(self) -> Floats:
        return np.asarray(self.weights / self.weights.sum())

    def to_bytes(self) -> bytes:
        """Return a file that holds these points exactly. An indicator takes one bit."""
        ones = self.points == 1
        is_flag = (ones | (self.points == 0)).all(axis=0)
        facts = [list(self.labels), self.exact, self.verdict.model_dump()]
        values, flags = self.points[:, ~is_flag], np.packbits(ones, axis=1)
        return pack(facts, is_flag, values, flags, self.weights, self.codes)

    @classmethod
    def from_bytes(cls, content: bytes) -> WeightedPoints:
        (labels, exact, verdict), (is_flag, values, flags, weights, codes) = unpack(content)
        points = np.unpackbits(flags, axis=1, count=len(is_flag)).astype(np.float64)
        points[:, ~is_flag] = values
        return cls(points, weights, codes, labels, exact, Verdict.model_validate(verdict))

    def on(self, coordinates: Integers) -> WeightedPoints:
        return replace(self, points=self.points[:, coordinates])

    def take(self, chosen: Integers | Flags) -> WeightedPoints:
        points, weights, codes = self.points[chosen], self.weights[chosen], self.codes[chosen]
        return replace(self, points=points, weights=weights, codes=codes)

    def scaled(self, origin: Floats, unit: Floats) -> WeightedPoints:
        return replace(self, points=(self.points - origin) / unit)

    def weighted(self, weights: Floats) -> WeightedPoints:
        return replace(self, weights=weights)

    def as_block(self, spec: Spec) -> Block:
        """Return the points as if they had been read from a table with `spec.request`."""
        block = spec.decode(self.points)
        groups = {} if spec.by is None else {spec.by: Labels(self.codes, tuple(self.labels))}
        return Block(block.numbers, {**block.labels, **groups})

    def as_read(self, spec: Spec, request: ColumnSelection) -> Block:
        """Return the points as if they had been read from a table with any request."""
        block, held = self.as_block(spec), spec.request
        numbers = np.empty((len(block), len(request.numbers)), order="F")
        for values, name in zip(numbers.T, request.numbers, strict=True):
            if name in held.numbers:
                values[:] = block.numbers[:, held.numbers.index(name)]
            else:
                of_type, own = held.expects(name).label_type or "text", block.labels[name]
                levels = [*(label_value(level, of_type) for level in own.names), None]
                values[:] = np.array(levels, np.float64)[own.codes]
        labels = {}
        for name in request.labels:
            own, spell = block.labels[name], str if request.expects(name).label_type else label_text
            spelled = [None if level == MISSING else spell(level) for level in own.names]
            names = tuple(dict.fromkeys(level for level in spelled if level is not None))
            codes = [-1 if level is None else names.index(level) for level in [*spelled, None]]
            labels[name] = Labels(np.array(codes)[own.codes], names)
        return Block(numbers, labels)

    def resampled(self, count: int, rng: np.random.Generator) -> Integers:
        """Return the positions of `count` equally weighted points, drawn systematically."""
        marks = (np.arange(count) + rng.random()) / count
        return rng.permutation(np.searchsorted(np.cumsum(self.shares)[:-1], marks))

    def thinned(self, count: int, rng: np.random.Generator) -> WeightedPoints:
        """Return at most about `count` points with the same expected sums.

        Far points are kept more readily, since losses grow with distance.
        """
        if len(self.points) <= count:
            return self
        gaps = (self.points - self.shares @ self.points) ** 2
        distances = gaps @ (1 / (self.shares @ gaps + 1e-300))
        importance = self.shares * (1 + distances / (self.shares @ distances + 1e-300))
        chances = np.minimum(1, importance * count / importance.sum())
        # Systematic sampling: neighbours in order come from one component, so it stratifies.
        kept = np.diff(np.floor(np.cumsum(chances) + rng.random()), prepend=0) > 0
        return self.weighted(self.weights / chances).take(kept)


def has_numeric_levels(column: Column) -> bool:
    """Say whether a category's levels can be read as numbers: true and false, or not too long."""
    is_short = all(len(level) < 16 for level in column.levels or ())
    return column.level_type in ("boolean", "integer", "number") and is_short


def decode_points(
    sketch: Sketch, *, grouped: bool, seed: int = 0, checking: bool = False, smooth: bool = False
) -> WeightedPoints:
    """Return the coreset, or with `checking` an independent one on which to score models.

    Unless `grouped`, the points need not carry their groups. `smooth` points ignore any cross-tabs.
    """
    choices = grouped or len(sketch.parts) <= MAX_GROUPS_APART, int(seed), checking, smooth
    return cached_on(sketch, ("points", *choices), lambda: _kept_or_decoded(sketch, *choices))


def decode_both(
    sketch: Sketch, *, grouped: bool, seed: int = 0, smooth: bool = False
) -> tuple[WeightedPoints, WeightedPoints]:
    """Return the coreset and the one to score models on.

    A `smooth` loss, such as a distance, does not feel which bin a value is in. It is spared the
    cross-tabs if the table is all numbers, and the points fit the features well without them.
    """
    spec, decode = sketch.spec, partial(decode_points, sketch, grouped=grouped, seed=seed)
    is_numbers = _width(sketch) == len(spec.encoding.measured)
    if smooth and spec.crosstabs and is_numbers and not sketch.pooled.noise:
        both = _both(sketch, partial(decode, smooth=True))
        if not both[0].exact and (both[0].verdict.feature_error or 0) <= SMOOTH_FEATURE_ERROR:
            return both
    return _both(sketch, decode)


def _width(sketch: Sketch) -> int:
    """Count the coordinates that are decoded."""
    return int(np.count_nonzero(~idle_gaps(sketch.spec, sketch.pooled)))


def _both(
    sketch: Sketch, decode: Callable[..., WeightedPoints]
) -> tuple[WeightedPoints, WeightedPoints]:
    with helper_threads(1) as thread:
        if sketch.spec.size >= THREADED_SIZE and len(sketch.parts) == 1:
            thread.submit(decode, checking=True)  # Its result is cached with the sketch.
        fitting = decode()
    # Recovered rows are no guess, so there is nothing to check them against.
    return fitting, fitting if fitting.exact else decode(checking=True)


def _kept_or_decoded(sketch: Sketch, *choices: Any) -> WeightedPoints:
    # A site's blurred view of the others has no file by which to know it again.
    if sketch.pooled.noise and sketch.privacy is None:
        return _decode(sketch, *choices)

    def name() -> str:
        return digest(sketch_digest(sketch), *choices)

    if not (points := kept(name, WeightedPoints.from_bytes)):
        keep(name, (points := _decode(sketch, *choices)).to_bytes)
    return points


def _decode(
    sketch: Sketch, grouped: bool, seed: int, checking: bool, smooth: bool
) -> WeightedPoints:
    spec, count = sketch.spec, sketch.pooled.count
    parts = sketch.parts if grouped else {UNGROUPED: sketch.pooled}
    effort = CHECKING if checking else FITTING
    most = MAX_VALUES // _width(sketch)
    # Whoever asks for few features wants a quick answer more than a fine one.
    fineness = min(1, spec.size / FULL_SIZE) ** 0.5
    fineness *= min(1, FULL_WIDTH / len(spec.columns)) ** 0.7
    rows = (
        min(round(effort.rows * max(fineness, 1 / 8)), most) if spec.crosstabs and not smooth else 0
    )
    effort = replace(effort, points=min(effort.points, most), rows=rows)
    rng, groups = np.random.default_rng([seed, checking]), []
    with single_threaded_blas():
        for sums in parts.values():
            share = effort.for_share(sums.count / count)
            drawn = decode_group(spec, sums, share, rng)
            groups.append(drawn if smooth else match_crosstabs(spec, sums, drawn, rng, checking))
        layers = [layer for group in groups for layer in group]
        plain = diagnose(sketch, layers)
        verdict = diagnose_crosstabs(sketch, layers, plain)
        if smooth:  # The cells that these points miss do not matter to their task.
            verdict = verdict.copy_with(warnings=plain.warnings)
    sizes = [sum(len(layer.points) for layer in group) for group in groups]
    return WeightedPoints(
        np.ascontiguousarray(points_of(spec, layers)),
        np.concatenate([layer.weights for layer in layers]),
        np.arange(len(groups)).repeat(sizes),
        list(parts),
        all(layer.exact for layer in layers),
        verdict,
    )

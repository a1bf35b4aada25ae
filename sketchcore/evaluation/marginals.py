"""The columns that a model reads: how it lays them out, and what a sketch knows of them."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sketchcore import decoding
from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.errors import TaskError
from sketchcore.sketching import (
    MISSING,
    OTHER,
    Column,
    Encoding,
    MissingPolicy,
    Sketch,
    Spec,
    recode,
)
from sketchcore.tables import Block, ColumnSelection

_OTHER_KIND = (
    'The model reads "{}" as a {}, and the sketch holds it as a {}. Score the model on rows, or '
    "sketch the table again."
)


class ModelEncoding(Encoding):
    """A model's coordinates, and the values that it has no rule for.

    Those are a gap in a column that has no indicator, which under `keep` is a `complete` one, and
    the levels and gaps that are `unseen`. A row with such a value is neither fitted nor scored.
    """

    def __init__(
        self, columns: Sequence[Column], missing: MissingPolicy, unseen: Collection[str] = ()
    ) -> None:
        self._whole = whole = Encoding(columns, missing)
        vars(self).update(vars(whole))
        self.names, self.unseen = tuple(whole.names[at] for at in whole.in_use), unseen
        ends = np.searchsorted(whole.in_use, [0, *(span.stop for span in whole.spans.values())])
        self.spans = dict(
            zip(whole.spans, map(slice, ends.tolist(), ends[1:].tolist()), strict=False)
        )
        self._known = set(self.names) - set(unseen)

    def needing(self, names: Sequence[str]) -> ModelEncoding:
        """Return the encoding with no rule for a gap in these columns, even one that is filled."""
        gaps = [f"{name}={MISSING}" for name in names]
        return ModelEncoding(self.columns, self.missing, [*self.unseen, *gaps])

    def has_rule(self, column: str, level: str) -> bool:
        return f"{column}={level}" in self._known

    def indicates(self, column: Column) -> bool:
        return self.imputes and not (column.complete and self.missing == "keep")

    def levels(self, column: Column) -> tuple[str, ...]:
        return (*(column.levels or ()), OTHER, *[MISSING] * self.indicates(column))

    def request(self, *labels: str) -> ColumnSelection:
        # A model that was not decoded here does not say what values are usual.
        known = [c for c in self.columns if c.levels is not None or (c.centre, c.scale) != (0, 1)]
        return replace(super().request(*labels), expected={c.name: c.expected for c in known})

    def is_imputed(self, points: Floats, names: Sequence[str]) -> Flags:
        imputed = np.zeros((len(points), len(names)), bool)
        for column in self.columns:
            if column.name in names and self.indicates(column):
                imputed[:, names.index(column.name)] = (
                    points[:, self.spans[column.name].stop - 1] > 0.5
                )
        return imputed

    def unknown_values(self, block: Block) -> dict[str, Flags]:
        """Return, by column, the rows whose value the model has no rule for."""
        unknown = {
            column.name: ~np.isfinite(values)
            for column, values in zip(self.numbers, block.numbers.T, strict=True)
            if not self.has_rule(column.name, MISSING)
        }
        for name, (levels, is_unknown) in self._unknown_levels.items():
            unknown[name] = is_unknown[recode(block.labels[name], levels)]
        return unknown

    def first_unknown(self, block: Block) -> str:
        """Return a sentence, after a space, about one value that has no rule; or nothing."""
        for name, rows in self.unknown_values(block).items():
            if not rows.any():
                continue
            labels = block.labels.get(name)
            if labels is None or (code := labels.codes[rows.argmax()]) < 0:
                return f' One has no "{name}".'
            level, (levels, _) = labels.names[code][:60], self._unknown_levels[name]
            close = difflib.get_close_matches(level, set(levels) - {level}, n=1, cutoff=0.8)
            hint = f', where the model knows "{close[0]}"' if close else ""
            return f' One has "{level}" in "{name}"{hint}.'
        return ""

    @cached_property
    def _unknown_levels(self) -> dict[str, tuple[Sequence[str], Flags]]:
        def is_unknown(name: str, levels: Sequence[str]) -> Flags:
            return np.array([not self.has_rule(name, one) for one in (*levels, OTHER, MISSING)])

        levels = {column.name: column.levels or () for column in self.categories}
        return {name: (own, is_unknown(name, own)) for name, own in levels.items()}

    def encode(self, block: Block) -> Floats:
        """Return rows x coordinates, which are not finite where the model has no rule."""
        points = self._whole.encode(block)
        if self.imputes or self.categories:
            points = points if len(self.names) == points.shape[1] else points[:, self._whole.in_use]
            for name, rows in self.unknown_values(block).items():
                points[rows, self.spans[name]] = np.nan
        return points

    def positions_in(self, sketched: Encoding) -> Integers | None:
        """Return where the coordinates are among a spec's, if a row has the same in both."""
        twins = {column.name: column for column in sketched.columns}
        for ours in self.columns:
            same = {"knee", "levels", "embedding", *["centre"] * self.indicates(ours)}
            twin = twins.get(ours.name)
            if twin is None or any(getattr(ours, name) != getattr(twin, name) for name in same):
                return None
        places = {name: at for at, name in enumerate(sketched.names)}
        if not places.keys() >= set(self.names):
            return None
        return np.array([places[name] for name in self.names])

    def unknown_in(self, sketched: Encoding) -> Integers:
        """Return the indicators, among a spec's coordinates, of the values that have no rule."""
        every = sketched.positions([column.name for column in self.columns])
        return every[[sketched.names[at] not in self._known for at in every]]


def sketched_columns(spec: Spec, names: Sequence[str]) -> list[Column]:
    """Return the spec's columns of these names, or raise naming one that it lacks."""
    by_name = {column.name: column for column in spec.inputs}
    for name in names:
        if name not in by_name:
            role = " but as its groups" if name == spec.by else ""
            raise TaskError(
                f'The sketch does not hold "{name}" as a column{role}. It holds: '
                f"{', '.join(spec.columns[:30])}. Use those, or sketch the table again."
            )
        if names.count(name) > 1:
            raise TaskError(f'Column "{name}" is used twice. Name each column once.')
    return [by_name[name] for name in names]


def require_columns(spec: Spec, request: ColumnSelection) -> None:
    """Raise unless a coreset can be read as the request asks."""
    labels = [name for name in request.labels if name != spec.by]
    for column in sketched_columns(spec, request.numbers):
        if column.levels is not None and not decoding.has_numeric_levels(column):
            raise TaskError(_OTHER_KIND.format(column.name, "number", "category"))
    for column in sketched_columns(spec, labels):
        if column.levels is None:
            raise TaskError(_OTHER_KIND.format(column.name, "label", "number"))


def encoding_for(
    spec: Spec, names: Sequence[str], held: Flags, *, takes_gaps: bool
) -> ModelEncoding:
    """Return the encoding of a model that is fitted to rows that have the `held` coordinates.

    It has a rule for those levels and, if it `takes_gaps`, for those gaps. A spec that fills gaps
    in has made that the rule for every number.
    """
    encoding, columns = spec.encoding, sketched_columns(spec, names)
    if (missing := spec.missing) == "keep":
        gaps = {name for name in names if takes_gaps and held[encoding.spans[name].stop - 1]}
        columns = [column.copy_with(complete=column.name not in gaps) for column in columns]
        missing = "keep" if gaps else "skip"
    unseen = [
        encoding.names[at]
        for column in columns
        if column.levels is not None
        for at in encoding.positions([column.name])[: len(column.levels) + 1 + (missing == "fill")]
        if not held[at]
    ]
    return ModelEncoding(columns, missing, unseen)


@dataclass(frozen=True, eq=False)
class Marginal:
    """The moments of a model's coordinates, which are `at` these among the sketch's.

    They are over all the sketched rows, with gaps filled in. If the marginal `is_whole`, the model
    has a rule for every one of those rows.
    """

    sketch: Sketch
    at: Integers
    count: int
    mean: Floats
    covariance: Floats
    is_whole: bool

    def moment_points(self) -> Floats:
        """Return a few points that have mean 0 and exactly the covariance.

        Any quadratic loss has the same mean on them as on the centred rows.
        """
        spread = np.sqrt(np.diag(self.covariance))
        divisor = np.where(spread > 0, spread, 1)
        values, vectors = np.linalg.eigh(self.covariance / np.outer(divisor, divisor))
        values[values < 1e-14 * values.max()] = 0
        axes = (vectors * np.sqrt(len(values) * values)).T * spread
        return np.concatenate([axes, -axes])


def marginal_of(sketch: Sketch, encoding: ModelEncoding) -> Marginal | None:
    """Return the moments of a model's coordinates, if the sketch encodes rows as the model does."""
    spec, moments = sketch.spec, sketch.encoded
    if (at := encoding.positions_in(spec.encoding)) is None:
        return None
    held = decoding.held_coordinates(spec, sketch.pooled)
    is_whole = not held[encoding.unknown_in(spec.encoding)].any()
    covariance = moments.covariance[np.ix_(at, at)]
    return Marginal(sketch, at, moments.count, moments.mean[at], covariance, is_whole)

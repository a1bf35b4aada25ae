"""What a task is given: its options, and a sketch narrowed to the columns and groups it uses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ConfigDict, Field

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.records import Record
from sketchcore.sketching import Column, Encoding, Sketch, Spec

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

MAX_K = 1000


class TaskOptions(Record):
    """The options of every task."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    columns: list[str] | None = Field(
        default=None, min_length=1, description="Use only these sketched columns."
    )
    groups: list[str] | None = Field(
        default=None, min_length=1, description="Use only the rows with these values of `by`."
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder and the fit.")


class ScaledOptions(TaskOptions):
    standardize: bool = Field(
        default=True, description="Measure each column in its standard deviations."
    )


def sketched_columns(spec: Spec, names: Sequence[str]) -> list[Column]:
    """Return the spec's columns of these names, or raise naming one that it lacks."""
    held = {column.name: column for column in spec.inputs}
    for name in names:
        if name not in held:
            role = " but as its groups" if name == spec.by else ""
            raise TaskError(
                f'The sketch does not hold "{name}" as a column{role}. It holds: '
                f"{', '.join(spec.columns[:30])}. Use those, or sketch the table again."
            )
        if names.count(name) > 1:
            raise TaskError(f'Column "{name}" is used twice. Name each column once.')
    return [held[name] for name in names]


class Problem:
    """The coordinates of some columns and then of any targets, in the modelled units."""

    def __init__(self, sketch: Sketch, options: TaskOptions, targets: Sequence[str] = ()) -> None:
        self.sketch, self.seed, self.count = sketch, options.seed, sketch.pooled.count
        spec = sketch.spec
        self.columns = options.columns or [name for name in spec.columns if name not in targets]
        self.encoding = Encoding(sketched_columns(spec, [*self.columns, *targets]), spec.missing)
        if not self.columns:
            raise TaskError("The sketch holds no column besides the target. Sketch more columns.")
        self.at = spec.encoding.positions([*self.columns, *targets])
        self.width = self.encoding.spans[self.columns[-1]].stop
        self.rng = np.random.default_rng(options.seed)
        moments = sketch.pooled.usable_moments.rescaled(spec.scale, spec.centre)
        self.mean, self.covariance = (
            moments.mean[self.at],
            moments.covariance[np.ix_(self.at, self.at)],
        )

    @cached_property
    def deviation(self) -> Floats:
        """Each number's standard deviation; 1 for a constant column and for indicators."""
        deviation, at = np.ones(len(self.mean)), self.encoding.measured
        spread = np.sqrt(np.diag(self.covariance)[at])
        deviation[at] = np.where(spread > 1e-15 * np.abs(self.mean[at]), spread, 1)
        return deviation

    def scale(self, standardize: bool) -> Floats:
        return self.deviation if standardize else np.ones(len(self.mean))

    def cloud(self, *, grouped: bool = False) -> WeightedPoints:
        from sketchcore.decoding import decode_both

        return decode_both(self.sketch, grouped=grouped, seed=self.seed)[0].on(self.at)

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

    def require_rows(self, k: int) -> None:
        if k > self.count:
            raise TaskError(f"k is {k}, but the sketch has only {self.count} rows. Lower k.")

    def fields(self, scale: Floats) -> dict[str, Any]:
        """Return the fields that every model has."""
        special = self.encoding.missing == "fill"
        return {
            "columns": self.columns,
            "encodings": [
                c for c in self.encoding.columns if special or c.knee or c.levels is not None
            ],
            "missing": self.encoding.missing,
            "scale": scale,
        }

"""What a task is given: its options, and a sketch narrowed to the columns and groups it uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import ConfigDict, Field

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Marginal
from sketchcore.records import Record
from sketchcore.sketching import Sketch, Spec
from sketchcore.tables import Block, ColumnSelection

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

MAX_K = 1000


class TaskOptions(Record):
    """The options of every task."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    takes_lists: ClassVar[bool] = False
    # The options that change what is minimised, which a model keeps for its refinement.
    objective: ClassVar[tuple[str, ...]] = ()

    columns: list[str] | None = Field(
        default=None, min_length=1, description="Use only these sketched columns."
    )
    groups: list[str] | None = Field(
        default=None, min_length=1, description="Use only the rows with these values of `by`."
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder and the fit.")

    @property
    def targets(self) -> list[str]:
        """The sketched columns that the task predicts from the others."""
        return []

    def targets_in(self, sketch: Sketch) -> list[str]:
        """Return the `targets`, where they depend on the kinds of the sketch's columns."""
        return self.targets

    def withheld(self, sketch: Sketch) -> list[str]:
        """Return the columns that give the answer away, and so cannot be inputs."""
        return self.targets


class ScaledOptions(TaskOptions):
    standardize: bool = Field(
        default=True, description="Measure each column in its standard deviations."
    )


def require_seed(seed: object) -> None:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise TaskError(
            f"The seed is {seed!r}. Give a whole number, not negative, as ", Option("seed"), "."
        )


def input_columns(spec: Spec, named: list[str] | None, withheld: list[str]) -> list[str]:
    """Return the columns that were named, or else all but those that the target is made from."""
    for name in set(named or ()) & set(withheld):
        raise TaskError(
            f'Column "{name}" is used twice: as an input, and in the target. Leave it out of ',
            Option("columns"),
            ".",
        )
    columns = named or [name for name in spec.columns if name not in withheld]
    if not columns:
        raise TaskError("The sketch holds no column besides the target. Sketch more columns.")
    return columns


def _require_whole_list(
    name: str, outputs: Mapping[str, Sequence[str]], columns: list[str], options: TaskOptions
) -> None:
    if not options.takes_lists:
        raise TaskError(
            f'"{name}" is a list column, which only kmeans takes. Use that task, or name other '
            "columns with ",
            Option("columns"),
            ".",
        )
    parts = list(outputs[name])
    if parts[0] not in columns or columns[columns.index(parts[0]) :][: len(parts)] != parts:
        raise TaskError(f'A list column is used whole. Name "{name}" in ', Option("columns"), ".")


def coreset_rows(
    sketch: Sketch, request: ColumnSelection, seed: int = 0, *, checking: bool = False
) -> tuple[Block, Floats]:
    """Return a coreset's points as if they had been read with `request`, and their weights."""
    spec = sketch.spec
    cloud = decoding.decode_both(sketch, grouped=spec.by in request.labels, seed=seed)[checking]
    return cloud.as_block(spec).select(spec.request, request), cloud.weights


class FitProblem(Marginal):
    """A sketch narrowed to a task's columns and then its targets, with the task's seed."""

    def __init__(self, sketch: Sketch, options: TaskOptions) -> None:
        names = input_columns(sketch.spec, options.columns, options.withheld(sketch))
        outputs = {each.name: each.outputs for each in sketch.spec.encoding.embeddings}
        list_of = sketch.spec.encoding.list_of
        self.columns = [output for name in names for output in outputs.get(name, [name])]
        targets = options.targets_in(sketch)
        for name in [*self.columns, *targets]:
            if name in list_of or name in outputs:
                _require_whole_list(list_of.get(name, name), outputs, self.columns, options)
        super().__init__(sketch, [*self.columns, *targets])
        self.width = self.encoding.spans[self.columns[-1]].stop
        self.seed, self.rng = options.seed, np.random.default_rng(options.seed)

    @cached_property
    def deviation(self) -> Floats:
        """Each number's standard deviation; 1 for a constant column and for indicators."""
        deviation, at = np.ones(len(self.mean)), self.encoding.measured
        spread = np.sqrt(np.diag(self.covariance)[at])
        deviation[at] = np.where(spread > 1e-15 * np.abs(self.mean[at]), spread, 1)
        return deviation

    def scale(self, standardize: bool) -> Floats:
        """Return each coordinate's unit. A list column keeps its own, so distances stay true."""
        if not standardize:
            return np.ones(len(self.mean))
        is_listed = [name in self.encoding.list_of for name in self.encoding.names]
        return np.where(is_listed, 1.0, self.deviation)

    def coreset(self, *, grouped: bool = False, smooth: bool = False) -> WeightedPoints:
        both = decoding.decode_both(self.sketch, grouped=grouped, seed=self.seed, smooth=smooth)
        return both[0].on(self.at)

    def rows(self, *, grouped: bool = False, smooth: bool = False) -> Block:
        """Return the points of `cloud` with all their columns, as read with the spec's request."""
        whole, _ = decoding.decode_both(self.sketch, grouped=grouped, seed=self.seed, smooth=smooth)
        return whole.as_block(self.sketch.spec)

    def require_rows(self, k: int) -> None:
        if k > self.count:
            raise TaskError(f"k is {k}, but the sketch has only {self.count} rows. Lower k.")

    def fields(self, scale: Floats) -> dict[str, Any]:
        """Return the fields that every model has."""
        filled = self.encoding.imputes
        return {
            "columns": self.columns,
            "encodings": [
                c
                for c in self.encoding.columns
                if filled or c.knee or c.embedding or c.levels is not None
            ],
            "missing": self.encoding.missing,
            "scale": scale,
        }

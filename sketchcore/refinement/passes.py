"""One pass over rows, which gives an update."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sketchcore import tables
from sketchcore.arrays import Floats
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Risk, finished_risk
from sketchcore.refinement.holdout import HeldOut, Splitter, pass_request
from sketchcore.refinement.method import Method
from sketchcore.refinement.registry import method_for, require_refinable
from sketchcore.refinement.updates import MAX_MEANS, Sums, Update
from sketchcore.sketching import Sketch
from sketchcore.tables import Block, ReadOptions
from sketchcore.tasks import Model
from sketchcore.threads import single_threaded_blas

_OVERFLOW = "The loss overflows on these rows. Check the model's numbers and units."


@dataclass(frozen=True)
class PassSums:
    """The sums over a part of a table. `digest` is a sum too, so it ignores the rows' order."""

    risk: Risk
    sums: Sums
    digest: int
    powers: Floats  # The count, sum and sum of squares of each of the first numbers' values.
    held_out: HeldOut | None = None

    def __add__(self, other: PassSums) -> PassSums:
        sums = {name: values + other.sums[name] for name, values in self.sums.items()}
        digest = (self.digest + other.digest) % 2**64
        held = self.held_out and other.held_out and self.held_out + other.held_out
        return PassSums(self.risk + other.risk, sums, digest, self.powers + other.powers, held)


def update(
    rows: object, model: Model, *, read: ReadOptions | None = None, min_rows: int = 1
) -> Update:
    """Make one pass over rows, for `refine` to improve a model with.

    Parameters
    ----------
    rows : table
        A path, DataFrame, Arrow table or array that has the model's columns and target.
    model : Model
        A kmeans, gmm, linear, classifier, glm, mlp or boosted model.
    read : ReadOptions, optional
        How to read a file.
    min_rows : int, default 1
        Leave out the sums of any leaf, cluster or component that has fewer of these rows.

    Returns
    -------
    Update
        Those of several sites add. It holds the model's exact risk on these rows. Rows that the
        model's spec holds out are in none of the sums, and are scored apart.

    Examples
    --------
    >>> model = sc.decode(sketch, "kmeans", k=3)
    >>> sc.update(rows, model).risk.kind
    'exact'
    """
    if isinstance(rows, Model | Sketch):
        raise TaskError("An update is made from rows. Give the rows first, and then the model.")
    require_refinable(model)
    table = tables.open_table(rows, model.reading(read))
    total = pass_sums(model, table.blocks(pass_request(model)))
    return finished_update(total, model, table.name, min_rows)


def pass_sums(model: Model, blocks: Iterable[Block], number: int = 0) -> PassSums:
    """Sum one partition's blocks, which were read with the model's `pass_request`."""
    method, splitter, request = method_for(model), Splitter(model), pass_request(model)

    def of(block: Block, blank: Risk | None) -> PassSums:
        rows, held = splitter.split(block, request)
        return replace(block_sums(method, rows, blank), held_out=held)

    with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
        nothing = of(Block.empty(request), None)
        return sum((of(block, nothing.risk) for block in blocks), nothing)


def block_sums(method: Method[Model], block: Block, blank: Risk | None = None) -> PassSums:
    losses, sums, confusion = method.sum_block(block)
    mean = float(losses.sum() / max(1, len(losses)))
    if not np.isfinite(mean):
        raise TaskError(_OVERFLOW)
    risk = (blank or method.model.score_block(block)).copy_with(
        estimate=mean, low=mean, high=mean, count=len(losses), skipped=len(block) - len(losses)
    )
    # Single precision hides how the blocks were cut, and the mixing keeps sums from colliding.
    mixed = (losses.astype(np.float32).view(np.uint32) + np.uint64(1)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    digest = int(((mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)).sum())
    risk = risk if confusion is None else risk.with_confusion(confusion)
    is_present = np.isfinite(numbers := block.numbers[:, :MAX_MEANS])
    values = np.where(is_present, numbers, np.float64(0))
    powers = [is_present.sum(axis=0), values.sum(axis=0), np.einsum("ij,ij->j", values, values)]
    return PassSums(risk, sums, digest, np.array(powers))


def _rough_means(names: Iterable[str], powers: Floats) -> dict[str, tuple[int, float]]:
    """Round each mean to about a hundredth of a deviation, so that it gives away no row."""
    means = {}
    for name, (count, total, squares) in zip(names, powers.T.tolist(), strict=False):
        if count and math.isfinite(squares):
            mean = total / count
            deviation = math.sqrt(max(squares / count - mean**2, 0))
            step = 2.0 ** (math.frexp(deviation)[1] - 7)
            means[name] = int(count), round(mean / step) * step if deviation else mean
    return means


def finished_update(total: PassSums, model: Model, name: str, min_rows: int = 1) -> Update:
    """Return the update of a whole table, unless none of its rows was scored."""
    if isinstance(min_rows, bool) or not isinstance(min_rows, int | np.integer) or min_rows < 1:
        raise TaskError("Give a whole number, 1 or more, as ", Option("min_rows"), ".")
    finished_risk(total.risk, name)
    return update_from(method_for(model), total).withholding(min_rows)


def update_from(method: Method[Model], total: PassSums) -> Update:
    model, sums = method.model, method.narrowed(method.shown(total.sums))
    if not all(np.isfinite(values).all() for values in sums.values()):
        raise TaskError(_OVERFLOW)
    step = model.refinement.passes if model.refinement else 0
    means = _rough_means(model.scoring_request.numbers, total.powers)
    parts = (f"{total.digest:016x}",)
    return Update(model.task, step, total.risk, sums, parts, method.run, means, total.held_out)

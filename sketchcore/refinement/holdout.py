"""What a pass finds on the held-out rows, and the shorter models that it tries there."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from sketchcore.evaluation import Risk, Scoring
from sketchcore.records import Record
from sketchcore.sketching import Sketch
from sketchcore.tables import Block, ColumnSelection
from sketchcore.tasks import BoostedModel, Model

# The shares of a model's trees that are tried.
SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4)
# A pass that lowers the held-out loss by less than this share is the last.
LEAST_GAIN = 1e-3


class HeldOut(Record):
    """A model's risk on the held-out rows, and the summed loss of each shorter model."""

    risk: Risk
    shorter: tuple[float, ...] = Field(default=(), max_length=len(SHARES))

    def __add__(self, other: HeldOut) -> HeldOut:
        shorter = tuple(a + b for a, b in zip(self.shorter, other.shorter, strict=True))
        return HeldOut(risk=self.risk + other.risk, shorter=shorter)

    def emptied(self) -> HeldOut:
        """Return that of no rows."""
        ends = dict.fromkeys(("estimate", "low", "high", "count", "skipped"), 0)
        risk = self.risk.copy_with(**ends).with_tally(self.risk.tally and self.risk.tally.emptied())
        risk = risk if risk.confusion is None else risk.with_confusion({})
        return HeldOut(risk=risk, shorter=(0.0,) * len(self.shorter))


def pass_request(model: Model) -> ColumnSelection:
    """Return what an update reads: the model's columns, and those that hold rows out."""
    return Scoring(model, model.holdout).request


class Splitter:
    """Parts the rows that a model is fitted to from those that it is scored on."""

    def __init__(self, model: Model) -> None:
        self._model, self._shorter = model, shorter_models(model) if model.holdout else []

    def split(self, block: Block, request: ColumnSelection) -> tuple[Block, HeldOut | None]:
        """Return the rows to fit, as if read with `scoring_request`, and the score of the rest."""
        model, own = self._model, self._model.scoring_request
        rows = block if request == own else block.select(request, own)
        if model.holdout is None:
            return rows, None
        is_held = model.holdout.holds(block, request)
        held = rows.take(np.flatnonzero(is_held))
        shorter = tuple(float(np.nansum(each.losses(held))) for each in self._shorter)
        score = HeldOut(risk=Scoring(model).of_block(held, own), shorter=shorter)
        return rows.take(np.flatnonzero(~is_held)), score


def shorter_models(model: Model) -> list[BoostedModel]:
    if not isinstance(model, BoostedModel):
        return []
    rounds = len(model.trees) // model.outputs
    counts = sorted({int(share * rounds) * model.outputs for share in SHARES} - {0})
    return [_first_trees(model, count) for count in counts]


def best_shorter(model: Model, held: HeldOut, sketch: Sketch) -> tuple[Model, float] | None:
    """Return the model's first trees and their held-out risk, if that is clearly the lower."""
    risks = np.array(held.shorter) / max(1, held.risk.count)
    if not len(risks) or risks.min() >= (1 - 2 * LEAST_GAIN) * held.risk.estimate:
        return None
    best = shorter_models(model)[int(risks.argmin())]
    examples, weights = best.coreset_examples(sketch)
    return best.with_importances(best.forest.masses(examples.inputs, weights)), float(risks.min())


def without_idle_trees(model: Model) -> Model:
    """Drop the last trees if they add nothing, as after a step that was undone."""
    if not isinstance(model, BoostedModel):
        return model
    used = max((at + 1 for at, tree in enumerate(model.trees) if any(tree.values)), default=1)
    return _first_trees(model, -(-used // model.outputs) * model.outputs)


def _first_trees(model: BoostedModel, count: int) -> BoostedModel:
    decoded = model.decoded_trees and min(model.decoded_trees, count)
    return model.copy_with(trees=model.trees[:count], decoded_trees=decoded)

"""A model's mean loss, and what kind of number it is."""

from __future__ import annotations

from collections import Counter
from typing import Literal, Protocol

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.records import Record
from sketchcore.tables import Block, ColumnSelection

Confusion = dict[str, dict[str, int]]


class Constant(Record):
    """C in |R(P)^(1/p) − R(Q)^(1/p)| ≤ C·W_p(P, Q) (Vayer & Gribonval, 2021, Proposition 5)."""

    order: Literal[1, 2] | None = Field(default=None, description="The p in W_p.")
    constant: float | None = None
    within_classes: bool = Field(default=False, description="P and Q must be rows of one class.")
    reason: str | None = Field(default=None, description="Why there is no constant.")


class Risk(Record):
    """The mean loss per row. An estimate comes with a 90% interval; exact risks add with `+`."""

    loss: str
    kind: Literal["exact", "estimate"]
    estimate: float
    low: float
    high: float
    count: int
    skipped: int = Field(default=0, description="Rows that the model could not score.")
    accuracy: float | None = None
    confusion: Confusion | None = Field(default=None, description="True class, predicted, rows.")
    wasserstein: Constant
    warnings: list[str] = Field(default=[])

    def __add__(self, other: Risk) -> Risk:
        if not isinstance(other, Risk):
            return NotImplemented
        if "estimate" in (self.kind, other.kind) or self.loss != other.loss:
            raise TaskError("Only exact risks of one loss add. Merge the sketches instead.")
        count = self.count + other.count
        mean = self.estimate + (other.estimate - self.estimate) * other.count / max(1, count)
        total = self.copy_with(
            estimate=mean, low=mean, high=mean, count=count, skipped=self.skipped + other.skipped
        )
        if self.confusion is None or other.confusion is None:
            return total
        return total.with_confusion(
            {
                label: dict(
                    Counter(self.confusion.get(label)) + Counter(other.confusion.get(label))
                )
                for label in sorted({*self.confusion, *other.confusion})
            }
        )

    def with_confusion(self, confusion: Confusion) -> Risk:
        right = sum(row.get(label, 0) for label, row in confusion.items())
        rows = sum(sum(row.values()) for row in confusion.values())
        return self.copy_with(confusion=confusion, accuracy=right / rows if rows else None)


class Scorer(Protocol):
    """Anything with a loss for each row."""

    @property
    def loss_name(self) -> str: ...

    @property
    def scoring_request(self) -> ColumnSelection: ...

    def constant(self) -> Constant: ...

    def losses(self, block: Block) -> Floats:
        """Return each row's loss, or NaN where it cannot be scored."""

    def confusion(self, block: Block, weights: Floats) -> Confusion | None: ...


def mean_loss(scorer: Scorer, block: Block, losses: Floats, weights: Floats) -> Risk:
    """Return the risk over exactly these weighted rows."""
    scored = ~np.isnan(losses)
    count = weights[scored].sum()
    mean = float(weights[scored] @ losses[scored] / (count or 1))
    if not np.isfinite(mean):
        raise TaskError("The loss overflows on these rows. Check the model's numbers and units.")
    risk = Risk(
        loss=scorer.loss_name,
        kind="exact",
        estimate=mean,
        low=mean,
        high=mean,
        count=round(count),
        skipped=round(weights[~scored].sum()),
        wasserstein=scorer.constant(),
    )
    confusion = scorer.confusion(block, weights * scored)
    return risk if confusion is None else risk.with_confusion(confusion)


def tally(truth: np.ndarray, predicted: np.ndarray, weights: Floats) -> Confusion:
    """Return the weighted count of each pair of text labels."""
    import pandas as pd

    counted = weights > 0
    pairs = pd.Series(weights[counted]).groupby([truth[counted], predicted[counted]]).sum()
    confusion: Confusion = {}
    for (true, guess), rows in pairs.items():
        if round(rows):
            confusion.setdefault(true, {})[guess] = round(rows)
    return confusion

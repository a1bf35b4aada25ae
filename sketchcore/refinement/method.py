"""What a kind of model supplies in order to be refined."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.evaluation import Confusion
from sketchcore.records import Record
from sketchcore.refinement.levels import count_levels
from sketchcore.refinement.updates import Sums, Update
from sketchcore.sketching import Sketch
from sketchcore.tables import Block
from sketchcore.tasks import Model, coreset_rows

M = TypeVar("M", bound=Model)


class BlockSums(NamedTuple):
    """The loss of each row that could be scored, and the sums over those rows."""

    losses: Floats
    sums: Sums
    confusion: Confusion | None = None


@dataclass(frozen=True)
class Step:
    """A new model, and how much it is expected to lower the mean loss and penalty.

    `start` has the parameters from which it set out, laid out as the new model's are. A `safe` step
    provably does not raise the loss, and a `negligible` one is not worth taking. If the step
    is rejected, any `fallback` takes the place of a shorter one.
    """

    model: Model
    start: Floats
    gain: float
    safe: bool = False
    negligible: bool = False
    fallback: Floats | None = None


class Withheld(Record):
    """What sites leave out of a round's sums, because too few rows of the pool are behind it."""

    floor: int = Field(default=1, description="The fewest rows that are enough.")
    terms: tuple[str, ...] = Field(default=(), description="Levels and numbers with fewer.")
    bases: tuple[str, ...] = Field(default=(), description="The levels that those are merged with.")
    cells: str = Field(default="", description="In hex, a bit for each cell: whether it is merged.")


class Coarse(NamedTuple):
    """A model that has no thin part, and what to withhold from its sums: None to count again."""

    model: Model
    merged: Mapping[str, int] = {}  # The parts that it has lost, by kind.
    withheld: Withheld | None = None


class Method(Generic[M]):
    """The sums that an update holds for a model, and the step that follows from them."""

    # The arrays for which a file keeps only single precision.
    singles: tuple[str, ...] = ()
    # A step can go far wrong, so a model warns until it has been checked.
    is_erratic = False

    # The most passes that lead to a step, unless the user says.
    passes = 3
    # What an update holds beside the loss, as a site is told.
    holds = "gradient"

    def __init__(self, model: M, withheld: Withheld | None = None) -> None:
        """`withheld` is given only in rounds."""
        self.model, self.withheld = model, withheld
        self.floor = withheld.floor if withheld else 0

    @property
    def run(self) -> int:
        """The cells that belong together. The last of them collects any that are too thin."""
        return 1

    def sum_block(self, block: Block) -> BlockSums:
        """Sum a block that was read with the model's `scoring_request`."""
        raise NotImplementedError

    def count_block(self, block: Block, weights: Floats) -> Sums:
        """Return the "rows" that are scored and read, and then those behind each of its parts."""
        points, usable = self.model.usable_points(block)
        rows = np.array([weights[usable].sum(), weights.sum()])
        levels = count_levels(self.model, block, weights * usable)
        return {"rows": rows, **levels, **self.count_parts(points, weights[usable])}

    def count_parts(self, points: Floats, weights: Floats) -> Sums:
        """Count the rows in each leaf, cell or component."""
        return {}

    def thin_outcome(self, counts: Sums, floor: int) -> str | None:
        """Name a class or a target that has under `floor` rows, since that cannot be merged."""
        return None

    def thin_part(self, counts: Sums, floor: int) -> str | None:
        """Name anything else that has as few, and can be neither merged nor left out."""
        return None

    def coarsened(self, counts: Sums, floor: int) -> Coarse:
        """Merge or leave out each part that has under `floor` rows."""
        raise NotImplementedError

    def reseeded(self, counts: Sums, floor: int) -> Coarse | None:
        """Return the model with its thin parts moved to where rows are, if that can be done."""
        return None

    def shown(self, sums: Sums) -> Sums:
        """Return sums without what is withheld."""
        return sums

    def narrowed(self, sums: Sums) -> Sums:
        """Return sums in the precision that an update keeps."""
        with np.errstate(over="ignore"):
            return {n: v.astype(np.float32) if n in self.singles else v for n, v in sums.items()}

    def is_possible(self, update: Update) -> bool:
        """Say whether the sums keep the inequalities that those of any rows do."""
        return True

    def parameters(self) -> Floats:
        """Return the parameters as one vector. Any point between two such is a valid model."""
        raise NotImplementedError

    def at(self, parameters: Floats) -> M:
        raise NotImplementedError

    def penalty(self, parameters: Floats, rows: int) -> float:
        """Return what the task adds to the mean loss when it fits so many rows."""
        return 0.0

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        """Return the next model. A `damping` above 1 asks for a more cautious step than usual."""
        raise NotImplementedError

    def is_stationary(self, update: Update) -> bool:
        """Say whether the update shows, with no step taken, that the model has converged."""
        return False

    def settled(self, sketch: Sketch, update: Update) -> M:
        """Return a model that predicts the same, with whatever the update makes exact."""
        return self.model

    def warnings(self, sketch: Sketch, update: Update) -> list[str]:
        """Return what still holds for a model that no longer rests on the coreset."""
        return []


def at_most(values: Floats | float, bounds: Floats | float) -> bool:
    """Say whether bounds hold, but for the rounding of sums in single precision."""
    return bool(np.all(values <= bounds + 1e-3 * (np.abs(bounds) + 1)))


def coreset_points(sketch: Sketch, model: Model) -> tuple[Floats, Floats]:
    """Return the coreset in the model's coordinates, and its weights."""
    block, weights = coreset_rows(sketch, model.scoring_request)
    points, usable = model.usable_points(block)
    return points, weights[usable]


def packed(symmetric: Floats) -> Floats:
    """Return the lower triangle of each matrix, flat."""
    return np.asarray(symmetric[(..., *np.tril_indices(symmetric.shape[-1]))]).ravel()


def unpacked(triangles: Floats, side: int) -> Floats:
    """Undo `packed`, and return matrices x side x side."""
    rows, columns = np.tril_indices(side)
    triangles = triangles.reshape(-1, len(rows))
    matrices = np.empty((len(triangles), side, side))
    matrices[:, rows, columns] = matrices[:, columns, rows] = triangles
    return matrices

"""An update: the sums of one pass over rows under one model, and its file."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from sketchcore.arrays import Flags
from sketchcore.errors import SketchError, SketchFileError, TaskError, describe_invalid
from sketchcore.evaluation import Risk
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.pickling import restore
from sketchcore.records import Record, require_version
from sketchcore.refinement.holdout import HeldOut
from sketchcore.sketching import GroupReader, write_group

FORMAT = "sketchcore.update"
MAX_VALUES = 2**23
# The array that, if there is one, holds the rows in each cell. The others are then by cell too.
COUNTS = "counts"

MAX_MEANS = 32

Sums = Mapping[str, np.ndarray]
_Mean = tuple[Annotated[int, Field(ge=1, le=2**53)], Annotated[float, Field(allow_inf_nan=False)]]
_Layout = tuple[Literal["float32", "float64", "int64"], Annotated[int, Field(ge=1, le=MAX_VALUES)]]


class _Header(Record):
    format: Literal["sketchcore.update"]
    version: Literal[3]
    task: str = Field(max_length=40)
    step: int = Field(ge=0, le=10**6)
    risk: Risk
    parts: tuple[Annotated[str, Field(max_length=200)], ...] = Field(min_length=1)
    run: int = Field(default=1, ge=1)
    arrays: dict[str, _Layout] = Field(max_length=4)
    means: dict[str, _Mean] = Field(default={}, max_length=MAX_MEANS)
    held_out: HeldOut | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Update:
    """What one pass over rows tells about one model. The updates of several sites add with `+`.

    Attributes
    ----------
    task : str
    model : str
        The fingerprint of the model.
    step : int
        The passes that the model had behind it.
    risk : Risk
        The model's exact risk on the rows.
    count : int
        The rows that were scored, less any that the model's spec holds out.
    held_out : record or None
        Its `risk` is the model's on those, with the metrics.

    Examples
    --------
    >>> model = sc.decode(sketch, "kmeans", k=3)
    >>> total = sum(sc.update(part, model) for _, part in rows.groupby("site"))
    >>> total.count, total.model == model.fingerprint
    (600, True)
    >>> total + total
    Traceback (most recent call last):
    sketchcore.errors.TaskError: These updates hold the same rows, ...
    """

    task: str
    step: int
    risk: Risk
    sums: Sums
    parts: tuple[str, ...]  # A name for each set of rows that went in, so that none does twice.
    run: int = 1  # The cells come in runs of this many, and the last of each takes its thin ones.
    # Some columns' counts of values and rough means, which show whether the rows are a sketch's.
    means: Mapping[str, tuple[int, float]] = field(default_factory=dict)
    held_out: HeldOut | None = None

    @property
    def model(self) -> str:
        return self.risk.model or ""

    @property
    def count(self) -> int:
        return self.risk.count

    @property
    def layout(self) -> dict[str, tuple[str, int]]:
        return {name: (values.dtype.name, len(values)) for name, values in self.sums.items()}

    @property
    def form(self) -> object:
        """What two updates of one model share, if they were made alike."""
        held = self.held_out and (self.held_out.risk.model, len(self.held_out.shorter))
        return self.layout, self.run, self.risk.loss, self.risk.confusion is None, held

    def withholding(self, min_rows: int) -> Update:
        """Return the update without the sums of any cell of fewer rows. The risk stays exact."""
        if self.count < min_rows:
            raise TaskError(
                f"The update has {self.count:,} rows, under the minimum of {min_rows:,}."
            )
        means = {name: pair for name, pair in self.means.items() if pair[0] >= min_rows}
        held = self.held_out
        held = held.emptied() if held and held.risk.count < min_rows else held
        if min_rows <= 1 or COUNTS not in self.sums:
            return replace(self, means=means, held_out=held)
        sums = merge_cells(self.sums, (self.sums[COUNTS] < min_rows).reshape(-1, self.run))
        is_thin = sums[COUNTS] < min_rows
        for values in sums.values():
            values.reshape(len(is_thin), -1)[is_thin] = 0
        return replace(self, sums=sums, means=means, held_out=held)

    def __radd__(self, other: int) -> Update:
        """Let `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __add__(self, other: Update) -> Update:
        if not isinstance(other, Update):
            return NotImplemented
        if (self.model, self.step, self.form) != (other.model, other.step, other.form):
            raise TaskError(
                f"The updates are of different models or steps ({self.model} at step {self.step}, "
                f"and {other.model} at step {other.step}). Give every site the same model file."
            )
        if set(self.parts) & set(other.parts):
            raise TaskError(
                "These updates hold the same rows, which would count twice. Add each site's once."
            )
        sums = {name: values + other.sums[name] for name, values in self.sums.items()}
        parts = tuple(sorted(self.parts + other.parts))
        means = {}
        for name in (name for name in self.means if name in other.means):
            (ours, mean), (theirs, other_mean) = self.means[name], other.means[name]
            share = theirs / (ours + theirs)
            means[name] = ours + theirs, (1 - share) * mean + share * other_mean
        held = self.held_out and other.held_out and self.held_out + other.held_out
        risk = self.risk + other.risk
        return replace(self, risk=risk, sums=sums, parts=parts, means=means, held_out=held)

    def to_bytes(self) -> bytes:
        """Return the content of the update's file."""
        header = {
            "format": FORMAT,
            "version": 3,
            "task": self.task,
            "step": self.step,
            "risk": self.risk.model_dump(mode="json"),
            "parts": self.parts,
            "run": self.run,
            "arrays": self.layout,
            "means": dict(self.means),
        }
        if self.held_out:
            header["held_out"] = self.held_out.model_dump(mode="json")
        arrays = {name: values[None] for name, values in self.sums.items()}
        return write_group(header, arrays, compressed=True)

    def save(self, path: PathLike) -> None:
        """Write the update to a file.

        Parameters
        ----------
        path : str or path
        """
        write_file(path, self.to_bytes())

    @staticmethod
    def from_bytes(content: bytes, name: str = "The content") -> Update:
        """Read what `to_bytes` gave.

        Parameters
        ----------
        content : bytes
        name : str, optional
            What an error calls the content.

        Returns
        -------
        Update
        """
        return read_update(content, name, lambda outline: None)

    @staticmethod
    def load(path: PathLike) -> Update:
        """Read the file that `save` wrote.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        Update
        """
        return Update.from_bytes(read_file(path, SketchFileError), str(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("Update.from_bytes", self.to_bytes())

    def __repr__(self) -> str:
        return (
            f"Update(task={self.task!r}, model={self.model!r}, step={self.step}, "
            f"count={self.count}, risk={self.risk.estimate:.6g})"
        )


def merge_cells(sums: Sums, is_thin: Flags) -> Sums:
    """Move the sums of thin cells, given as runs x cells, to the last cell of their run."""
    is_moved = is_thin[:, :-1, None]
    merged = {}
    for name, values in sums.items():
        cells = values.reshape(*is_thin.shape, -1).copy()
        cells[:, -1] += np.where(is_moved, cells[:, :-1], 0).sum(axis=1)
        cells[:, :-1] *= ~is_moved
        merged[name] = cells.ravel()
    return merged


def read_update(content: bytes, name: str, check: Callable[[Update], None]) -> Update:
    """Read a file. Before any sum is inflated, `check` is given the update with zeros for them."""
    try:
        return _unpack(content, check)
    except SketchError:
        raise
    except (ValueError, TypeError, RecursionError) as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise SketchFileError(
            f"{name} cannot be read as an update: {cause}. Copy or make it again."
        ) from None


def _unpack(content: bytes, check: Callable[[Update], None]) -> Update:
    group = GroupReader(content)
    if not isinstance(group.attributes, dict) or group.attributes.get("format") != FORMAT:
        raise ValueError("it is another kind of file, such as a sketch")
    require_version(attributes := group.attributes, 3)
    if is_old := attributes.get("version") == 1:
        from sketchcore.migrations.rounds import update_header

        attributes = update_header(attributes)
    header = _Header.model_validate(attributes)
    risk = header.risk
    if risk.kind != "exact" or not risk.model or not 1 <= risk.count <= 2**53 or risk.skipped < 0:
        raise ValueError("its risk is not the exact one of a model on rows")
    # These zeros take no memory.
    zeros = {
        name: np.broadcast_to(np.zeros(1, kind), n) for name, (kind, n) in header.arrays.items()
    }
    outline = Update(header.task, header.step, risk, zeros, header.parts, header.run, header.means)
    check(outline := replace(outline, held_out=header.held_out))
    group.limit(sum(each.nbytes for each in zeros.values()))
    sums = {
        name: group.next_integers(name, length)
        if kind == "int64"
        else group.next_row(name, (length,), np.dtype(kind).type)
        for name, (kind, length) in header.arrays.items()
    }
    if not is_old:
        group.require_nothing_else()
    cells = len(sums.get(COUNTS, [0]))
    if cells % header.run or any(len(each) % cells for each in sums.values()):
        raise ValueError("its sums do not match its cells")
    return replace(outline, sums=sums)

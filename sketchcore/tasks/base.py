"""What every model shares: its columns, its JSON form, and scoring raw rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Flags, Floats
from sketchcore.decoding import Verdict
from sketchcore.errors import TaskError
from sketchcore.evaluation import Confusion, Constant, Risk, mean_loss
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.records import Record, parse_json, require_version
from sketchcore.sketching import Column, Encoding, MissingPolicy, missing_value_error
from sketchcore.tables import Block, ColumnSelection
from sketchcore.tasks.fields import Vector, require_shape
from sketchcore.tasks.problem import Problem, TaskOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from sketchcore.tables import ReadOptions


class Model(Record):
    """A fitted task, in the table's own units and column names.

    Inside, *points* are rows x coordinates in the modelled units: the columns, then any targets.
    """

    Options: ClassVar[type[TaskOptions]]

    version: Literal[1] = 1
    task: str
    columns: list[str] = Field(min_length=1)
    encodings: list[Column] = Field(default=[], description="Columns that are not plain numbers.")
    missing: MissingPolicy = "skip"
    scale: Vector | None = Field(
        default=None, description="The unit of each coordinate in distances; by default 1."
    )
    risk: Risk | None = None
    verdict: Verdict = Verdict()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.encoding.check()
        require_shape("scale", self.unit, len(self.encoding.names))
        if self.unit.min() < 1e-300:
            raise ValueError("scale must be positive")
        self._check_shapes()
        return self

    # What a task supplies.

    @classmethod
    def _fit(cls, problem: Problem, options: Any) -> Self:
        raise NotImplementedError

    def _check_shapes(self) -> None:
        raise NotImplementedError

    @property
    def loss_name(self) -> str:
        raise NotImplementedError

    def _losses(self, points: Floats) -> Floats:
        raise NotImplementedError

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        """Return the columns that `sketchcore predict` writes."""
        raise TaskError(f"A {self.task} model describes a table, and predicts nothing for a row.")

    def _lipschitz(self, unit: Floats) -> Constant:
        """Return the Wasserstein constant for distances measured in `unit`."""
        raise NotImplementedError

    def _sklearn_steps(self) -> list[Any]:
        raise TaskError(f"scikit-learn has no estimator for {self.task}. Use the model itself.")

    @property
    def _targets(self) -> Sequence[str]:
        return ()

    @property
    def _is_quadratic(self) -> bool:
        """Whether the moments give the risk exactly."""
        return False

    # What follows from those.

    def _encoding_of(self, names: Sequence[str]) -> Encoding:
        special = {column.name: column for column in self.encodings}
        return Encoding([special.get(name) or Column(name=name) for name in names], self.missing)

    @cached_property
    def encoding(self) -> Encoding:
        return self._encoding_of([*self.columns, *self._targets])

    @cached_property
    def _inputs(self) -> Encoding:
        return self._encoding_of(self.columns)

    @property
    def coordinates(self) -> list[str]:
        """What the model's arrays are indexed by: the columns, with levels and indicators."""
        return list(self._inputs.names)

    @property
    def unit(self) -> Floats:
        return np.ones(len(self.encoding.names)) if self.scale is None else self.scale

    @property
    def request(self) -> ColumnSelection:
        return self._inputs.request()

    @property
    def scoring_request(self) -> ColumnSelection:
        return self.encoding.request()

    def constant(self, unit: Floats | None = None) -> Constant:
        """Return the Wasserstein constant, for distances in `unit` or else the model's scale."""
        return self._lipschitz(self.unit if unit is None else unit)

    def _usable(self, encoding: Encoding, block: Block) -> tuple[Floats, Flags]:
        points = encoding.encode(block).astype(np.float64)
        usable = np.asarray(np.isfinite(points).all(axis=1))
        if self.missing == "error" and not usable.all():
            absences = encoding.absences(block)
            raise missing_value_error(next(name for name in absences if absences[name].any()))
        return points[usable], usable

    def losses(self, block: Block) -> Floats:
        points, usable = self._usable(self.encoding, block)
        losses = np.full(len(block), np.nan)
        losses[usable] = self._losses(points)
        return losses

    def confusion(self, block: Block, weights: Floats) -> Confusion | None:
        return None

    def score_block(self, block: Block) -> Risk:
        """Return the exact risk on a block read with `scoring_request`."""
        return mean_loss(self, block, self.losses(block), np.ones(len(block)))

    def predict_block(self, block: Block) -> pa.Table:
        """Return a row for each row of a block read with `request`; null if it cannot score."""
        import pyarrow as pa

        points, usable = self._usable(self._inputs, block)
        return pa.table(self._outputs(points)).take(pa.array(usable.cumsum() - 1, mask=~usable))

    def _over_rows(self, rows: object, read: ReadOptions | None) -> pa.Table:
        import pyarrow as pa

        return pa.concat_tables(map(self.predict_block, blocks_of(rows, self.request, read)))

    def _as_prediction(self, outputs: pa.Table) -> np.ndarray:
        columns = [column.to_numpy() for column in outputs.columns]
        return np.asarray(columns[0] if len(columns) == 1 else np.stack(columns, axis=1))

    def predict(self, rows: object, *, read: ReadOptions | None = None) -> np.ndarray:
        """Return a result for each row: NaN, cluster −1 or class None where it lacks a value."""
        return self._as_prediction(self._over_rows(rows, read))

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn pipeline that takes raw rows."""
        from sklearn.pipeline import make_pipeline

        from sketchcore.tasks.pipelines import RowEncoder

        return make_pipeline(RowEncoder(self._inputs.columns, self.missing), *self._sklearn_steps())

    @property
    def warnings(self) -> list[str]:
        return self.verdict.warnings

    def to_json(self) -> str:
        return self.model_dump_json(indent=1)

    def save(self, path: PathLike) -> None:
        write_file(path, self.to_json().encode())

    @staticmethod
    def from_dict(content: object, name: str = "The model") -> Model:
        from sketchcore.tasks.registry import task_named

        if not isinstance(content, dict) or "task" not in content:
            raise TaskError(f'{name} has no "task", so it is not a model. Check the file.')
        try:
            require_version(content, 1)
        except ValueError as error:
            raise TaskError(f"{name} cannot be read: {error}.") from None
        return task_named(content["task"]).checked(content, TaskError, f"{name} is not valid")

    @staticmethod
    def load(path: PathLike) -> Model:
        content = read_file(path, TaskError)
        if b"{" not in content.lstrip()[:8]:
            raise TaskError(
                f"{path} is not a model. Give the JSON file that `decode` writes from a sketch; "
                "on the command line, it comes after the rows."
            )
        return Model.from_dict(parse_json(content, TaskError, str(path)), str(path))

    def _repr_html_(self) -> str:
        from sketchcore.display import model_html

        return model_html(self)

    def __repr__(self) -> str:
        risk = f", risk={self.risk.estimate:.6g} ({self.risk.kind})" if self.risk else ""
        return f"Model(task={self.task!r}, columns={self.columns}{risk})"

    __str__ = __repr__


def blocks_of(
    rows: object, request: ColumnSelection, read: ReadOptions | None = None
) -> Iterator[Block]:
    """Yield a table's blocks after an empty one, so that even no rows give a result its form."""
    from sketchcore.tables import open_table

    yield Block.empty(request)
    yield from open_table(rows, read).blocks(request)


def stretch(unit: Floats, own: Floats) -> float:
    """Return the most by which a distance in `own` units exceeds the same one in `unit`."""
    return float((unit / own).max())


def numbered(prefix: str, values: Floats) -> dict[str, np.ndarray]:
    return {f"{prefix}_{at}": column for at, column in enumerate(values.T)}

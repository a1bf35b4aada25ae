"""What every model shares: what a task declares, its JSON form, and scoring raw rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pyarrow as pa
from pydantic import Field, TypeAdapter, WrapSerializer, model_validator

from sketchcore.arrays import Flags, Floats
from sketchcore.decoding import Verdict
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import (
    Confusion,
    Constant,
    LossTraits,
    Risk,
    block_risk,
    blocks_of,
)
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.records import Record, parse_json, require_version
from sketchcore.sketching import Column, Encoding, MissingPolicy, Spec, missing_value_error
from sketchcore.tables import Block, ColumnSelection, ReadOptions, Table
from sketchcore.tasks.model.fields import Matrices as Matrices
from sketchcore.tasks.model.fields import Matrix as Matrix
from sketchcore.tasks.model.fields import NumberOrVector as NumberOrVector
from sketchcore.tasks.model.fields import Vector as Vector
from sketchcore.tasks.model.fields import VectorOrEmpty as VectorOrEmpty
from sketchcore.tasks.model.fields import VectorOrMatrix as VectorOrMatrix
from sketchcore.tasks.model.history import Refinement
from sketchcore.tasks.model.plane import Marks, Plane
from sketchcore.tasks.model.problem import TaskOptions
from sketchcore.tasks.trees.dumps import dump_of, is_dump, read_dump

# As in typeshed, `X | MaybeNone` is checked as an X that a caller may, but need not, test for None.
if TYPE_CHECKING:
    MaybeNone: TypeAlias = Any
else:
    MaybeNone = None

# Every task by name. `registry.py` fills it.
TASKS: dict[str, type[Model]] = {}


# A model's file need not say whose risk it holds: `Model._check` puts that back.
_StoredRisk = Annotated[Risk, WrapSerializer(lambda risk, write: write(risk.copy_with(model=None)))]


def require_shape(name: str, array: Floats, *shape: int | None) -> None:
    """Raise ValueError unless the array has this shape; None stands for any length."""
    lengths = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(wanted not in (None, length) for wanted, length in lengths):
        wanted = " x ".join("k" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} has shape {array.shape}, where its columns call for {wanted}")


class Model(Record):
    """A fitted task, in the table's own units and column names.

    Inside, *points* are rows x coordinates in the modelled units: the columns, then any targets.

    Attributes
    ----------
    task : str
    columns : list of str
        The columns that the model reads. Its arrays are indexed by `coordinates`.
    scale : ndarray or None
        The unit of each coordinate in distances.
    risk : Risk
        The mean loss on the sketched rows. It is None only for a model written by hand.
    verdict : Verdict
        What the decoder knows about its own result.
    refinement : Refinement or None
        What `refine` has done to the model.

    Examples
    --------
    >>> model = sc.Model.from_dict({"task": "kmeans", "columns": ["x"], "centers": [[0], [10]]})
    >>> model.predict(rows[:3]).tolist()
    [0, 1, 0]
    """

    Options: ClassVar[type[TaskOptions]]

    version: Literal[1, 2] = 1
    task: str
    columns: list[str] = Field(min_length=1)
    encodings: list[Column] = Field(default=[], description="Columns that are not plain numbers.")
    missing: MissingPolicy = "skip"
    scale: Vector | None = Field(
        default=None, description="The unit of each coordinate in distances; by default 1."
    )
    risk: _StoredRisk | MaybeNone = None
    verdict: Verdict = Verdict()
    objective: dict[str, bool | float | str] | None = Field(
        default=None,
        exclude_if=lambda options: options is None,
        description="The options that set a penalty, where they are not the defaults.",
    )
    refinement: Refinement | MaybeNone = Field(default=None, exclude_if=lambda state: state is None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_encoding()
        if self.encoding.embeddings and not self.Options.takes_lists:
            raise ValueError(f"a {self.task} model takes no list column")
        require_shape("scale", self.unit, len(self.encoding.names))
        if self.unit.min() < 1e-300:
            raise ValueError("scale must be positive")
        self._check_shapes()
        self._check_objective()
        if self._needs_format_2:
            self.__dict__["version"] = 2
        if self.risk and self.risk.kind == "exact":
            self.__dict__["risk"] = self.risk.copy_with(model=self.fingerprint)
        return self

    def _check_encoding(self) -> None:
        self.encoding.check()

    def _check_objective(self) -> None:
        for name, value in (self.objective or {}).items():
            if name not in self.Options.objective:
                raise ValueError(f'"{name}" is no part of the objective of {self.task}')
            field = self.Options.model_fields[name]
            kind: Any = Annotated[field.annotation, field]
            TypeAdapter(kind).validate_python(value, strict=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        for name, field in type(self).model_fields.items():  # Older pickles lack later fields.
            state["__dict__"].setdefault(name, field.default)
        super().__setstate__(state)

    @property
    def _needs_format_2(self) -> bool:
        """Other models are written in format 1, which older releases read too."""
        return self.missing == "keep" or bool(self.objective or self.refinement)

    # What a task supplies.

    def _check_shapes(self) -> None:
        raise NotImplementedError

    @property
    def loss_name(self) -> str:
        """The name of its loss, as in a risk's `loss`."""
        return self.loss_traits.name

    @property
    def loss_traits(self) -> LossTraits:
        """The name of the loss, and how its risk is to be estimated."""
        raise NotImplementedError

    def point_losses(self, points: Floats) -> Floats:
        """Return the loss of each point, or NaN where it has none."""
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
    def targets(self) -> Sequence[str]:
        """The sketched columns that the model predicts."""
        return ()

    # How a task is shown.

    @property
    def k(self) -> int | None:
        """The number of clusters or components, if the task has them."""
        return None

    @property
    def landmarks(self) -> Floats | None:
        """Points in the table's units that a picture's axes should keep apart."""
        return None

    def parameter_table(self) -> Rows:
        """Return a header and what was fitted, or nothing if that would tell a reader nothing."""
        return []

    def marks(self, plane: Plane) -> Marks:
        """Return what to draw over two of the model's columns, and how to read it."""
        return [], ""

    def facts(self) -> dict[str, object]:
        """Return what a report or a notebook says above the parameters, by label."""
        logged = ", ".join(column.name for column in self.encodings if column.knee)
        meaning = "the loss and any coefficients are of asinh(value / knee)"
        risk = self.risk.facts() if self.risk else {}
        lists = {
            f"list {each.name}": f"shown along {len(each.axes)} directions; "
            f"`centers` has all {each.length:,} numbers"
            for each in self.encoding.embeddings
        }
        refined = self.refinement.facts() if self.refinement else {}
        return {**risk, **refined, "log scale": f"{logged}: {meaning}" if logged else None, **lists}

    def _numbered_table(self, name: str, matrix: Floats, **figures: Floats | None) -> Rows:
        """Lay out a row for each centre or component, after any figures that there are for it."""
        leading = {
            key: each
            for key, each in figures.items()
            if each is not None and len(each) == len(matrix)
        }
        # An indicator that is 0 but for rounding should not read 3e-17.
        is_number = np.isin(np.arange(matrix.shape[1]), self.encoding.measured)
        matrix = np.where(is_number | (np.abs(matrix) > 1e-12), matrix, 0.0)
        # A column that no row lacks needs no share of missing values.
        names = np.array(self._inputs.names)
        shown = matrix.any(axis=0) | is_number | ~np.char.endswith(names, "=(missing)")
        values = np.column_stack([*leading.values(), matrix[:, shown]]).tolist()
        header = [name, *leading, *names[shown].tolist()]
        return [list(header), *([at, *row] for at, row in enumerate(values))]

    def _coefficient_table(self, coef: Floats, intercept: Floats, outputs: Sequence[str]) -> Rows:
        values = np.column_stack([np.atleast_2d(coef), np.atleast_1d(intercept)])
        logged = {each.name: f"{each.name} (log scale)" for each in self.encodings if each.knee}
        terms = zip([*self.coordinates, "(intercept)"], values.T.tolist(), strict=True)
        header = ["coefficient", *(logged.get(name, name) for name in outputs[-len(values) :])]
        return [header, *([logged.get(term, term), *row] for term, row in terms)]

    # What follows from those.

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the model's parameters, which its exact risks carry."""
        # These two raise the format's version, and change no prediction.
        bare = self.copy_with(objective=None, refinement=None)
        bare = bare.copy_with(version=2 if bare._needs_format_2 else 1)
        content = bare.model_dump_json(exclude={"risk", "verdict"}, exclude_none=True)
        return sha256(content.encode()).hexdigest()[:16]

    def _encoding_of(self, names: Sequence[str]) -> Encoding:
        special = {column.name: column for column in self.encodings}
        return Encoding([special.get(name) or Column(name=name) for name in names], self.missing)

    @cached_property
    def encoding(self) -> Encoding:
        return self._encoding_of([*self.columns, *self.targets])

    @cached_property
    def _inputs(self) -> Encoding:
        return self._encoding_of(self.columns)

    @property
    def coordinates(self) -> list[str]:
        """What the model's arrays are indexed by: the columns, with levels and indicators."""
        return list(self._inputs.full_names)

    @property
    def unit(self) -> Floats:
        return np.ones(len(self.encoding.names)) if self.scale is None else self.scale

    @property
    def request(self) -> ColumnSelection:
        return self._inputs.request()

    @property
    def scoring_request(self) -> ColumnSelection:
        return self.encoding.request()

    def matched_to(
        self, data: Spec | Table, target: str | None = None, columns: Sequence[str] = ()
    ) -> Self:
        """Return the model with any names that another library's dump left open filled in."""
        if target or columns:
            raise TaskError(
                "A Model names its own columns. Leave out ",
                Option("columns"),
                " and ",
                Option("target"),
                ".",
            )
        return self

    def constant(self, unit: Floats | None = None) -> Constant:
        """Return the Wasserstein constant, for distances in `unit` or else the model's scale."""
        return self._lipschitz(self.unit if unit is None else unit)

    def usable_points(self, block: Block) -> tuple[Floats, Flags]:
        """Return the points of the rows that can be scored, and which rows those are."""
        return self._usable(self.encoding, block)

    def _usable(self, encoding: Encoding, block: Block) -> tuple[Floats, Flags]:
        points = encoding.encode(block).astype(np.float64)
        usable = np.asarray(np.isfinite(points).all(axis=1))
        if self.missing == "error" and not usable.all():
            raise missing_value_error(block, encoding.absences(block))
        return points[usable], usable

    def losses(self, block: Block) -> Floats:
        points, usable = self.usable_points(block)
        losses = np.full(len(block), np.nan)
        losses[usable] = self.point_losses(points)
        return losses

    def confusion(self, block: Block, weights: Floats) -> Confusion | None:
        return None

    def score_block(self, block: Block) -> Risk:
        """Return the exact risk on a block read with `scoring_request`."""
        return block_risk(self, block)

    def predict_block(self, block: Block) -> pa.Table:
        """Return a row for each row of a block read with `request`; null if it cannot score."""
        return self._with_nulls(*self._usable(self._inputs, block))

    def _with_nulls(self, points: Floats, usable: Flags) -> pa.Table:
        return pa.table(self._outputs(points)).take(pa.array(usable.cumsum() - 1, mask=~usable))

    def _over_rows(self, rows: object, read: ReadOptions | None) -> pa.Table:
        return pa.concat_tables(map(self.predict_block, blocks_of(rows, self.request, read)))

    def _as_prediction(self, outputs: pa.Table) -> np.ndarray:
        columns = [column.to_numpy() for column in outputs.columns]
        return np.asarray(columns[0] if len(columns) == 1 else np.stack(columns, axis=1))

    def predict(self, rows: object, *, read: ReadOptions | None = None) -> np.ndarray:
        """Return a result for each row: NaN, cluster −1 or class None where it lacks a value.

        Parameters
        ----------
        rows : table
            A path, DataFrame, Arrow table or array that has the model's columns.
        read : ReadOptions, optional
            How to read a file.

        Returns
        -------
        ndarray
            Clusters, classes, targets or codes, as the task has them.
        """
        return self._as_prediction(self._over_rows(rows, read))

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn pipeline that takes raw rows.

        Returns
        -------
        sklearn.pipeline.Pipeline

        Examples
        --------
        >>> sc.decode(sketch, "pca", k=1).to_sklearn().transform(rows).shape
        (600, 1)
        """
        from sklearn.pipeline import make_pipeline

        from sketchcore.tasks.model.pipelines import RowEncoder

        return make_pipeline(RowEncoder(self._inputs.columns, self.missing), *self._sklearn_steps())

    @property
    def warnings(self) -> list[str]:
        """What the user should know about this fit."""
        return self.verdict.warnings

    def to_json(self) -> str:
        """Return the text that `save` writes."""
        return self.model_dump_json(indent=1)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON.

        Parameters
        ----------
        path : str or path
        """
        write_file(path, self.to_json().encode())

    @staticmethod
    def from_dict(content: object, name: str = "The model") -> Model:
        """Make a model of any task from its parsed JSON.

        Parameters
        ----------
        content : dict
            Ours, or the dump of a LightGBM or XGBoost model, to which "target", "classes" and
            "levels" can be added. Either library's Booster stands for its dump.
        name : str, optional
            What an error calls the content.

        Returns
        -------
        Model
        """
        if is_dump(content := dump_of(content)):
            content = read_dump(content, name)
        if not isinstance(content, dict) or "task" not in content:
            raise TaskError(f'{name} has no "task", so it is not a model. Check the file.')
        try:
            require_version(content, 2)
        except ValueError as error:
            raise TaskError(f"{name} cannot be read: {error}.") from None
        return task_named(content["task"]).checked(content, TaskError, f"{name} is not valid")

    @staticmethod
    def load(path: PathLike) -> Model:
        """Read a model that `save` wrote, or the JSON dump of a LightGBM or XGBoost model.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        Model
        """
        content = read_file(path, TaskError)
        if content.startswith(b"tree\nversion=") or content.startswith(b"{L\0"):
            raise TaskError(
                f"{path} is a model of trees, but not in JSON. Write LightGBM's with "
                'json.dump(booster.dump_model(), file), or XGBoost\'s with save_model("m.json").'
            )
        if b"{" not in content.lstrip()[:8]:
            raise TaskError(
                f"{path} is not a model. Give the JSON file that `decode` writes from a sketch; "
                "on the command line, it comes after the rows."
            )
        return Model.from_dict(parse_json(content, TaskError, str(path)), str(path))

    def _repr_html_(self) -> str:
        lines, table = fact_lines(self.facts()), self.parameter_table()
        return html_card(f"Model: {self.task}", lines, [table], self.warnings)

    def __repr__(self) -> str:
        risk = f", risk={self.risk.estimate:.6g} ({self.risk.kind})" if self.risk else ""
        return f"Model(task={self.task!r}, columns={self.columns}{risk})"

    __str__ = __repr__


def stretch(unit: Floats, fitted_unit: Floats) -> float:
    """Return the most by which a distance in `fitted_unit` exceeds the same one in `unit`."""
    return float((unit / fitted_unit).max())


def numbered(prefix: str, values: Floats) -> dict[str, np.ndarray]:
    return {f"{prefix}_{at}": column for at, column in enumerate(values.T)}


def task_named(name: object) -> type[Model]:
    if not isinstance(name, str) or name not in TASKS:
        raise TaskError(f'There is no task "{name}". Choose from: {", ".join(TASKS)}.')
    return TASKS[name]

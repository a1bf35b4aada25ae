"""What every model shares: its fields, what a task declares, and scoring raw rows."""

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
    ModelEncoding,
    Risk,
    block_risk,
    blocks_of,
)
from sketchcore.files import PathLike, write_file
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.records import Record
from sketchcore.sketching import Column, Encoding, Holdout, MissingPolicy, Spec, missing_value_error
from sketchcore.tables import Block, ColumnSelection, ReadOptions, Table
from sketchcore.tasks.model import files
from sketchcore.tasks.model.fields import Vector, require_shape
from sketchcore.tasks.model.history import Refinement
from sketchcore.tasks.model.plane import Marks, Plane
from sketchcore.tasks.model.problem import TaskOptions
from sketchcore.tasks.model.reports import encoding_facts

# As in typeshed, `X | MaybeNone` is checked as an X that a caller may, but need not, test for None.
if TYPE_CHECKING:
    MaybeNone: TypeAlias = Any
else:
    MaybeNone = None

# Every task by name. `registry.py` fills it.
TASKS: dict[str, type[Model]] = {}


# A model's file need not say whose risk it holds: `Model._check` puts that back. Risk is recursive,
# so a serializer that was set on it alone would apply to every other risk too.
_StoredRisk = Annotated[
    Risk | MaybeNone, WrapSerializer(lambda risk, write: write(risk and risk.copy_with(model=None)))
]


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
    unseen : list of str
        The levels that no fitted row had. Rows that have one are not scored.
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

    version: Literal[1, 2, 3] = 3
    task: str
    columns: list[str] = Field(min_length=1)
    encodings: list[Column] = Field(default=[], description="The columns, as the spec has them.")
    missing: MissingPolicy = "skip"
    unseen: list[str] = Field(
        default=[],
        exclude_if=lambda names: not names,
        description="Levels and gaps that the model has no rule for, such as cut=(other).",
    )
    read: ReadOptions | None = Field(
        default=None, exclude_if=lambda read: read is None, description="How its rows were read."
    )
    holdout: Holdout | None = Field(
        default=None, exclude_if=lambda rule: rule is None, description="Rows it is not fitted on."
    )
    scale: Vector | None = Field(
        default=None, description="The unit of each coordinate in distances; by default 1."
    )
    risk: _StoredRisk = None
    verdict: Verdict = Verdict()
    objective: dict[str, bool | float | str] | None = Field(
        default=None,
        exclude_if=lambda options: options is None,
        description="The options that set a penalty, where they are not the defaults.",
    )
    refinement: Refinement | MaybeNone = Field(default=None, exclude_if=lambda state: state is None)
    known_as: dict[str, str] = Field(
        default={},
        exclude_if=lambda hashes: not hashes,
        description="From the hash of its parameters, to their fingerprint in an older format.",
    )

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
        if self.version < files.VERSION:
            from sketchcore.migrations.models import upgraded

            fields = self._fields() | upgraded(self)
            vars(self).clear()
            vars(self).update(fields)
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

    def option(self, name: str) -> Any:
        """Return the value that an option of the objective had when the model was decoded."""
        return (self.objective or {}).get(name, self.Options.model_fields[name].default)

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
        risk, refined = (each.facts() if each else {} for each in (self.risk, self.refinement))
        return {**risk, **refined, **encoding_facts(self.encoding)}

    # What follows from those.

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the model's parameters, which its exact risks carry."""
        apart = {"risk", "verdict", "objective", "refinement", "known_as", "read", "encodings"}
        apart.add("holdout")
        # Defaults are left out, so that a later field of a column changes no fingerprint.
        columns = [column.model_dump_json(exclude_defaults=True) for column in self.encodings]
        content = "".join([self.model_dump_json(exclude=apart, exclude_none=True), *columns])
        digest = sha256(content.encode()).hexdigest()[:16]
        return self.known_as.get(digest, digest)

    def _encoding_of(self, names: Sequence[str]) -> ModelEncoding:
        special = {column.name: column for column in self.encodings}
        columns = [special.get(name) or Column(name=name) for name in names]
        return ModelEncoding(columns, self.missing, self.unseen)

    @cached_property
    def encoding(self) -> ModelEncoding:
        """The coordinates of the columns, and then of the targets."""
        return self._encoding_of([*self.columns, *self.targets]).needing(self.targets)

    @cached_property
    def inputs(self) -> ModelEncoding:
        """The coordinates of the columns alone."""
        return self._encoding_of(self.columns)

    @property
    def coordinates(self) -> list[str]:
        """What the model's arrays are indexed by: the columns, with levels and indicators."""
        return list(self.inputs.full_names)

    @property
    def unit(self) -> Floats:
        return np.ones(len(self.encoding.names)) if self.scale is None else self.scale

    @property
    def request(self) -> ColumnSelection:
        return self.inputs.request()

    @property
    def scoring_request(self) -> ColumnSelection:
        return self.encoding.request()

    def reading(self, read: ReadOptions | None) -> ReadOptions | None:
        """Return how to read rows for the model: as its spec did, wherever `read` does not say."""
        return (read or ReadOptions()).over(self.read.lasting()) if self.read else read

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
        self._refuse_gaps(encoding, block)
        return points[usable], usable

    def _refuse_gaps(self, encoding: Encoding, block: Block) -> None:
        absences = encoding.absences(block) if self.missing == "error" else {}
        if any(rows.any() for rows in absences.values()):
            raise missing_value_error(block, absences)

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
        return self._with_nulls(*self._usable(self.inputs, block))

    def _with_nulls(self, points: Floats, usable: Flags) -> pa.Table:
        return pa.table(self._outputs(points)).take(pa.array(usable.cumsum() - 1, mask=~usable))

    def _over_rows(self, rows: object, read: ReadOptions | None) -> pa.Table:
        blocks = blocks_of(rows, self.request, self.reading(read))
        return pa.concat_tables(map(self.predict_block, blocks))

    def _as_prediction(self, outputs: pa.Table) -> np.ndarray:
        columns = [column.to_numpy() for column in outputs.columns]
        return np.asarray(columns[0] if len(columns) == 1 else np.stack(columns, axis=1))

    def predict(self, rows: object, *, read: ReadOptions | None = None) -> np.ndarray:
        """Return a result for each row: NaN, cluster −1 or class None where there is no rule.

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
        from sketchcore.tasks.model.pipelines import pipeline_of

        return pipeline_of(self.inputs, self.read, self._sklearn_steps())

    def export(self, path: PathLike) -> None:
        """Write the model for a program that has no sketchcore. It takes the table's own columns.

        Parameters
        ----------
        path : str or path
            A name that ends in .onnx, or for boosted trees in .txt, which is LightGBM's format.

        Examples
        --------
        >>> import onnxruntime
        >>> sc.decode(sketch, "linear", columns=["x"], target="y").export("model.onnx")
        >>> session = onnxruntime.InferenceSession("model.onnx")
        >>> session.run(None, {"x": rows.x.to_numpy()})[0].shape
        (600,)
        """
        from sketchcore.export import exported, format_of

        write_file(path, exported(self, format_of(path)))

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
            Ours, or the dump of a LightGBM or XGBoost model, to which "target", "classes",
            "levels" and "missing" can be added. A Booster or an estimator stands for its dump.
        name : str, optional
            What an error calls the content.

        Returns
        -------
        Model
        """
        content = files.model_fields(content, name)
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
        return Model.from_dict(files.read_json(path), str(path))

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


def task_named(name: object) -> type[Model]:
    if not isinstance(name, str) or name not in TASKS:
        raise TaskError(f'There is no task "{name}". Choose from: {", ".join(TASKS)}.')
    return TASKS[name]

"""Models, risks, coresets and pictures, decoded from a selection.

The requests for decode and sweep are made from the tasks' own options.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field, create_model

import sketchcore as sc
from sketchcore.decoding import Verdict
from sketchcore.display import Picture, change_picture, picture
from sketchcore.evaluation import Risk
from sketchcore.records import Record
from sketchcore.sketching import Period
from sketchcore.storage import Message, Selection, WindowSelection
from sketchcore.tasks import (
    MAX_SAMPLE_ROWS,
    MAX_SWEEP,
    TASKS,
    AnyModel,
    TaskOptions,
    require_sample_size,
)
from sketchcore_service.schemas import Question, Source
from sketchcore_service.server.access import CollectionView, Viewer
from sketchcore_service.server.problems import warnings_header
from sketchcore_service.server.routes.refinements import scored

router = APIRouter(prefix="/collections/{name}", tags=["models"])

FILE_TYPES = {"parquet": "application/vnd.apache.parquet", "csv": "text/csv"}
FILES: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in FILE_TYPES.values()}}
}


class TaskQuestion(Question, TaskOptions):
    task: str

    @property
    def selection(self) -> Selection:
        """The option `groups` selects too, so it is held to the same rules."""
        return self.select.copy_with(groups=tuple(self.groups)) if self.groups else self.select

    @property
    def options(self) -> dict[str, Any]:
        names = self.model_fields_set - {"task", "select", "groups"}
        return {name: getattr(self, name) for name in names}

    def model_post_init(self, _: Any) -> None:
        if self.groups and self.select.groups:
            raise ValueError("give groups as an option or in select, not in both")


def _question(task: str, kind: str, **fields: Any) -> type[TaskQuestion]:
    bases: Any = TASKS[task].Options, TaskQuestion
    fields["task"] = Literal[task], ...
    question: type[TaskQuestion] = create_model(
        f"{task.title()}{kind}",
        __base__=bases,
        __doc__=TASKS[task].__doc__,
        __config__=Message.model_config,
        **fields,
    )
    return question


def _sweep_question(task: str) -> type[TaskQuestion]:
    one = Annotated[int, *TASKS[task].Options.model_fields["k"].metadata]
    many = Field(min_length=1, max_length=MAX_SWEEP, description="A model is fitted for each.")
    return _question(task, "Sweep", k=(list[one], many))


def _by_task(questions: Iterable[type[TaskQuestion]]) -> Any:
    return Annotated[reduce(operator.or_, questions), Field(discriminator="task")]


if TYPE_CHECKING:
    DecodeQuestion = TaskQuestion
    SweepQuestion = TaskQuestion
else:
    DecodeQuestion = _by_task(_question(task, "Decode") for task in TASKS)
    SweepQuestion = _by_task(
        _sweep_question(task) for task, kind in TASKS.items() if "k" in kind.Options.model_fields
    )


class RiskQuestion(Question):
    model: AnyModel = Field(description="Decoded here, or trained elsewhere and written as JSON.")
    source: Source | None = Field(default=None, description="A table under the data root.")
    read: sc.ReadOptions = sc.ReadOptions()
    by: str | None = Field(default=None, description="Also score each value of this column.")
    period: Period | None = Field(default=None, description="`by` holds times: score each period.")
    zone: str = "UTC"
    held_out: bool = Field(default=False, description="Score only the source's held-out rows.")


class CoresetQuestion(Question):
    format: Literal["json", "parquet", "csv"] = "json"
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder.")
    rows: int | None = Field(
        default=None,
        ge=1,
        le=MAX_SAMPLE_ROWS,
        description="Give so many unweighted rows instead, in the format parquet or csv.",
    )


class PictureQuestion(Question):
    select: WindowSelection = WindowSelection()
    model: AnyModel | None = None
    against: WindowSelection | None = Field(
        default=None, description="Show the change from `select` to this, in place of a model."
    )
    x: str | None = Field(default=None, description="By default, two telling columns are chosen.")
    y: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder.")


class Sweep(Record):
    models: list[AnyModel] = Field(description="One for each k, in the order asked.")


class CoresetPoints(Record):
    """Weighted synthetic rows, in the table's units."""

    columns: list[str]
    coordinates: list[str] = Field(description="What each point is indexed by.")
    points: list[list[float]]
    weights: list[float] = Field(description="They sum to the row count.")
    groups: list[str] | None = Field(description="Each point's value of `by`, if there is one.")
    verdict: Verdict


def _sketch(view: CollectionView, question: Question) -> sc.Sketch:
    if isinstance(question, TaskQuestion):
        return view.sketch_for(question, question.selection)
    return view.sketch_for(getattr(question, "model", None), question.select)


@router.post("/decode", response_model=AnyModel)
async def decode(view: Viewer, question: DecodeQuestion) -> Response:
    """Fit a task to a selection. The model comes with its risk and the decoder's verdict."""
    return await view.heavy(
        lambda: sc.decode(_sketch(view, question), question.task, **question.options)
    )


@router.post("/sweep", response_model=Sweep)
async def sweep(view: Viewer, question: SweepQuestion) -> Response:
    """Fit a task for each k, from one coreset."""

    def work() -> Sweep:
        models = sc.sweep(_sketch(view, question), question.task, **question.options)
        return Sweep.model_validate({"models": models})

    return await view.heavy(work)


@router.post("/risk", response_model=Risk)
async def risk(view: Viewer, question: RiskQuestion) -> Response:
    """Give a model's mean loss on a selection: exact, or an estimate with a 90% interval.

    On a source it is exact, and has the metrics. For the sites' own rows, start rounds of 0 passes.
    """
    choices = question.model_dump(include={"by", "period", "zone", "held_out"})
    if (source := question.source) is None:
        return await view.heavy(lambda: sc.risk(_sketch(view, question), question.model, **choices))
    return await view.heavy(lambda: scored(view, source, question.read, question.model, choices))


@router.post("/coreset", response_model=CoresetPoints, responses=FILES)
async def coreset(view: Viewer, question: CoresetQuestion | None = None) -> Response:
    """Give weighted synthetic rows, which reproduce the sums."""
    request = question or CoresetQuestion()
    if request.rows and request.format == "json":
        raise sc.TaskError(
            "Unweighted rows come as a file. Add ",
            sc.Option("format", "csv"),
            " or ",
            sc.Option("format", "parquet"),
            ".",
        )

    def work() -> CoresetPoints | Response:
        sketch = view.sketch(request.select, decoding=True)
        if request.rows:
            require_sample_size(request.rows, sketch.spec)
        synthetic = sc.coreset(sketch, seed=request.seed)
        if request.format != "json":
            return _as_file(synthetic, request)
        return CoresetPoints(
            columns=synthetic.columns,
            coordinates=synthetic.coordinates,
            points=synthetic.points.tolist(),
            weights=synthetic.weights.tolist(),
            groups=None if synthetic.groups is None else list(synthetic.groups),
            verdict=synthetic.verdict,
        )

    return await view.heavy(work)


def _as_file(synthetic: sc.Coreset, request: CoresetQuestion) -> Response:
    with TemporaryDirectory(prefix="sketchcore-") as folder:
        path = Path(folder, f"coreset.{request.format}")
        synthetic.save(path, rows=request.rows, seed=request.seed)
        headers = warnings_header(synthetic.verdict.warnings)
        headers["Content-Disposition"] = f'attachment; filename="{path.name}"'
        return Response(path.read_bytes(), 200, headers, FILE_TYPES[request.format])


@router.post("/picture", response_model=Picture)
async def draw_picture(view: Viewer, question: PictureQuestion) -> Response:
    """Give the decoded density of two columns, and a model's marks on it, ready to be drawn."""

    def work() -> Picture:
        sketch = _sketch(view, question)
        plane = (question.x, question.y, question.seed)
        if question.against is None:
            return picture(sketch, question.model, *plane)
        if question.model is not None:
            raise sc.TaskError("A picture shows a model or a change. Leave out model or against.")
        return change_picture(sketch, view.sketch(question.against, decoding=True), *plane)

    return await view.heavy(work)

"""What decode, sweep, risk and coreset take and give. Task options come from the tasks."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, create_model

from sketchcore.decoding import Verdict
from sketchcore.records import Record
from sketchcore.storage import Message, Selection
from sketchcore.tasks import MAX_SWEEP, TASKS, AnyModel, TaskOptions


class Question(Message):
    select: Selection = Selection()


class TaskQuestion(Question, TaskOptions):
    task: str

    @property
    def selection(self) -> Selection:
        """The option `groups` selects too, so it is held to the same rules."""
        return self.select.copy_with(groups=tuple(self.groups)) if self.groups else self.select

    @property
    def options(self) -> dict[str, Any]:
        given = self.model_fields_set - {"task", "select", "groups"}
        return {name: getattr(self, name) for name in given}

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


class CoresetQuestion(Question):
    format: Literal["json", "parquet", "csv"] = "json"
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

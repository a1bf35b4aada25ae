"""What a classifier predicts: the `by` column, a category, or whether a condition holds."""

from __future__ import annotations

from collections.abc import Iterable

from sketchcore import questions
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import ModelEncoding
from sketchcore.sketching import MISSING, Column, Spec
from sketchcore.tables import Block, ColumnSelection, Expected, Labels, LabelType, matches
from sketchcore.tasks.model.problem import Outcome

TRUTHS = ("false", "true")


class Label:
    """A column of classes or, with `condition_columns`, a condition in SQL on those columns."""

    def __init__(
        self,
        text: str,
        condition_columns: list[Column] | None = None,
        of_type: LabelType | None = None,
    ) -> None:
        self.text, self.condition_columns, self.type = text, condition_columns, of_type
        if condition_columns is None:
            self._condition = None
            self.request = ColumnSelection(labels=(text,), expected={text: Expected(of_type)})
        else:
            self._condition = questions.RowCondition(text, condition_columns)
            self.request = ModelEncoding(condition_columns, "skip").request()

    @property
    def columns(self) -> list[str]:
        return [*self.request.numbers, *self.request.labels]

    @property
    def outcome(self) -> Outcome:
        # A condition can be decided in spite of a gap, if it tests for one or has another column.
        is_plain = self._condition is None or (
            len(self.columns) == 1 and "null" not in self.text.lower()
        )
        return Outcome((), self.columns, self.columns if is_plain else ())

    def of(self, block: Block, request: ColumnSelection) -> Labels:
        """Return each row's class, for a block read with `request`. It is missing if not known."""
        if self._condition is None:
            return block.labels[self.text]
        return Labels(self._condition.truth(block.select(request, self.request)), TRUTHS)


def default_label(spec: Spec) -> str | None:
    """Return what a classifier predicts unless told: a target that is a category, or else `by`."""
    is_category = any(column.name == spec.target for column in spec.encoding.categories)
    return spec.target if is_category else spec.by


def label_for(target: str | None, spec: Spec, groups: Iterable[str]) -> Label:
    """Return the label that a target names, among a spec's columns and the groups of its `by`."""
    target = target or default_label(spec)
    if target is None:
        raise TaskError(
            "Classification needs labels. Give a category or a condition as ",
            Option("target"),
            ", or make the spec with ",
            Option("by"),
            " naming the label.",
        )
    columns = {each.name: each.copy_with(embedding=None) for each in spec.inputs}
    if spec.by is not None:
        levels = tuple(group for group in groups if group != MISSING)
        columns[spec.by] = Column(name=spec.by, levels=levels, level_type=spec.by_type)
    for name in matches(target, columns) or matches(target.strip('"'), columns):
        if columns[name].levels is None:
            quoted = name.replace('"', '""')
            raise TaskError(
                f'"{name}" is a number, and a classifier predicts classes. Give a condition such '
                f'as "{quoted}" > 0 as the target, or make the spec with ',
                Option("categories", name),
                ".",
            )
        return Label(name, of_type=columns[name].level_type)
    try:
        condition = questions.RowCondition(target, list(columns.values()))
    except TaskError as error:
        raise TaskError(
            "The target is neither a sketched category nor a condition on sketched columns. ",
            *error.args,
        ) from None
    return Label(target, condition.named_columns)

"""`query`, and the table in which it gives its figures."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from sketchcore.errors import TaskError
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.questions.constants import level_values
from sketchcore.questions.figures import Group, Key, SketchQuery
from sketchcore.questions.limits import Aggregate, Figure
from sketchcore.questions.reporting import QuestionOptions, finite, warn_of
from sketchcore.records import Record
from sketchcore.sketching import OTHER, Sketch, require_sketch
from sketchcore.tables import TimeForm
from sketchcore.threads import single_threaded_blas, stopping_point

if TYPE_CHECKING:
    import pandas as pd

COUNT = Aggregate("count", ())

Cell = bool | int | float | str | None


class Answer(Record):
    """The answer to a query. Each figure has three columns: `name`, `name_low` and `name_high`.

    Attributes
    ----------
    columns : list of str
    rows : list of list
        The two ends are equal only where a figure is exact. Otherwise they are a 90% interval.
    kind : {"exact", "estimate", "noisy"}
        "estimate" if any figure is one or any row was skipped, and "noisy" for a private release.
    count, skipped : int
        The rows that the query was asked of, and those left out because they lack a value.
    warnings : list of str

    Examples
    --------
    >>> answer = sc.query(sketch, "SELECT count(*) AS n FROM t")
    >>> answer.kind, answer.columns, answer.rows
    ('exact', ['n', 'n_low', 'n_high'], [[600, 600, 600]])
    """

    columns: list[str]
    rows: list[list[Cell]] = Field(
        description="A figure's ends are equal only if it is exact. An unlimited end is null."
    )
    figures: list[str] = Field(description="The columns that have a `_low` and a `_high`.")
    times: list[str] = Field(default=[], description="The figures that are times, in ISO 8601.")
    kind: Literal["exact", "estimate", "noisy"]
    count: int = Field(description="The rows that the query was asked of.")
    skipped: int = Field(description="Rows that lack a value, and are in no figure.")
    warnings: list[str]

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each group. A null is NaN, and an end with no limit is infinite.

        Examples
        --------
        >>> sc.query(sketch, "SELECT count(*) AS n FROM t").to_pandas()
             n  n_low  n_high
        0  600    600     600
        """
        import pandas as pd

        frame = pd.DataFrame(self.rows, columns=self.columns)
        for name in self.times:
            for column in (name, f"{name}_low", f"{name}_high"):
                frame[column] = pd.Series(
                    [
                        cell and pd.Timestamp(cell)
                        for cell in frame[column].replace({math.nan: None})
                    ]
                )
        for name in (name for name in self.figures if name not in self.times):
            for column in (name, f"{name}_low", f"{name}_high"):
                frame[column] = pd.to_numeric(frame[column])
            for column, end in ((f"{name}_low", -math.inf), (f"{name}_high", math.inf)):
                if (is_unlimited := frame[column].isna() & frame[name].notna()).any():
                    frame.loc[is_unlimited, column] = end
        return frame

    def _repr_html_(self) -> str:
        facts = self.model_dump(include={"kind", "count", "skipped"})
        table: Rows = [list(self.columns), *map(list, self.rows)]
        return html_card("Answer", fact_lines(facts), [table], self.warnings)


def query(sketch: Sketch, sql: str, *, min_rows: int = 1, seed: int = 0) -> Answer:
    """Answer a question in a subset of SQL, without the original rows.

    Parameters
    ----------
    sketch : Sketch
    sql : str
        SELECT with count, sum, avg, min, max, stddev, median, quantile(x, share) and corr, FROM any
        name; WHERE with comparisons, IN, BETWEEN, IS NULL, AND, OR and NOT; GROUP BY up to two
        categories or whole-number columns; ORDER BY and LIMIT. It is parsed, and never executed.
    min_rows : int, default 1
        Above 1, no figure is given that may rest on fewer rows than this.
    seed : int, default 0
        Seeds the decoder.

    Returns
    -------
    Answer
        Each figure is exact where the sums allow. Otherwise it is an estimate from the coreset,
        with a 90% interval that lies within what the counts prove.

    Examples
    --------
    >>> by_site = sc.sketch(rows, sc.Spec.from_data(rows, size=128))
    >>> answer = sc.query(by_site, "SELECT site, count(*) AS n FROM t GROUP BY site")
    >>> answer.to_pandas()
        site    n  n_low  n_high
    0  north  300    300     300
    1  south  300    300     300
    """
    require_sketch(sketch)
    options = QuestionOptions.checked({"min_rows": min_rows, "seed": seed}, TaskError, "Cannot ask")
    with single_threaded_blas():
        answer = _Answering(SketchQuery.of(sketch, sql, options)).answer()
    warn_of(answer.warnings)
    return answer


class _Answering:
    """Puts the groups' figures into rows, and says what the user should know about them."""

    def __init__(self, question: SketchQuery) -> None:
        self.question, self.query, self.columns = question, question.query, question.columns
        self.sketch = question.sketch
        self.notes: list[str] = []
        self._levels = cache(self._levels_of)

    def answer(self) -> Answer:
        query, fewest = self.query, self.question.options.min_rows
        figures: dict[Key, dict[Aggregate, Figure]] = {}
        withheld = 0
        for key in self.question.groups():
            stopping_point()
            group = Group(self.question, key)
            if query.keys and not group.limits(COUNT).high:
                continue
            if query.keys and group.figure(COUNT).value < 1:
                continue
            if group.has_enough_rows(COUNT):
                figures[key] = {each: group.allowed_figure(each) for each in query.aggregates}
                withheld += not all(map(group.has_enough_rows, query.aggregates))
            elif query.keys:
                withheld += 1
            else:
                raise TaskError(
                    f"The query may select fewer than the {fewest:,} rows that an answer needs. "
                    "Widen its conditions."
                )
        if withheld:
            self.notes.append(
                f"Groups and figures that may rest on fewer than {fewest:,} rows are left out."
            )
        is_exact = not (self.question.is_decoded or self.sketch.skipped) and not any(
            figure.low < figure.high for each in figures.values() for figure in each.values()
        )
        keys = self._sorted(figures)[: query.limit]
        return Answer(
            columns=query.header,
            rows=[list(self._row(key, figures[key])) for key in keys],
            figures=[name for name, each in query.outputs.items() if isinstance(each, Aggregate)],
            times=[name for name, each in query.outputs.items() if self._time_of(each)],
            kind="noisy" if self.question.is_noisy else "exact" if is_exact else "estimate",
            count=self.sketch.count,
            skipped=self.sketch.skipped,
            warnings=list(dict.fromkeys([*self._warnings(), *self.notes])),
        )

    def _sorted(self, figures: dict[Key, dict[Aggregate, Figure]]) -> list[Key]:
        """Apply ORDER BY to groups that start in the order of their keys."""
        keys = list(figures)
        for sort_key in reversed(self.query.order):
            output = sort_key.output
            ranks: dict[Key, float | None]
            if isinstance(output, Aggregate):
                ranks = {key: finite(figures[key][output].value) for key in keys}
            else:
                place = self.query.keys.index(output)
                order = {value: at for at, value in enumerate(self.question.key_values(output))}
                ranks = {key: None if key[place] is None else order[key[place]] for key in keys}
            known = {key: rank for key, rank in ranks.items() if rank is not None}
            nulls = [key for key in keys if key not in known]
            ranked = sorted(known, key=known.__getitem__, reverse=sort_key.descending)
            keys = nulls + ranked if sort_key.nulls_first else ranked + nulls
        return keys

    def _row(self, key: Key, figures: dict[Aggregate, Figure]) -> Iterator[Cell]:
        for output in self.query.outputs.values():
            if isinstance(output, Aggregate):
                for number in map(finite, figures[output]):
                    is_count = output.function == "count" and number is not None
                    if number is not None and (form := self._time_of(output)):
                        yield form.text(number)
                    else:
                        yield int(number or 0) if is_count else number
                continue
            value = key[self.query.keys.index(output)]
            if value is not None and self.columns[output].levels is not None:
                yield self._levels(output)[int(value)]
            else:
                yield value if value is None or value % 1 else int(value)

    def _time_of(self, output: Aggregate | int) -> TimeForm | None:
        if isinstance(output, int) or output == output.count:
            return None
        column = self.columns[output.columns[0]]
        return column.time if column.is_time else None

    def _levels_of(self, at: int) -> list[Cell]:
        """Return a category's values as JSON can hold them: times are text."""
        column = self.columns[at]
        values = zip(level_values(column), column.levels or (), strict=True)
        return [*(value if isinstance(value, int | float) else lv for value, lv in values), OTHER]

    def _has_others(self, at: int) -> bool:
        return at != self.question.by and (
            self.question.is_noisy or self.question.pooled.histogram(at)[-2] > 0
        )

    def _warnings(self) -> Iterator[str]:
        sketch, query = self.sketch, self.query
        if sketch.skipped:
            yield (
                f"{sketch.skipped:,} rows were skipped because they lack a value. The intervals "
                "allow for them, but a group that has only such rows is not listed. For exact "
                "figures, sketch the rows under a spec that keeps missing values."
            )
        for at, label in query.unknown_levels[:5]:
            column = self.columns[at]
            if not self._has_others(at):
                folded = {level.casefold(): level for level in column.levels or ()}
                close = difflib.get_close_matches(label.casefold(), folded, n=1)
                hint = f" Did you mean '{folded[close[0]]}'?" if close else ""
                yield f"No row has '{label[:40]}' in \"{column.name}\".{hint}"
        if not self.question.is_decoded:
            return
        for name in self.question.guessed_keys:
            yield (
                f'The sketch does not count every value of "{name}" on its own. The groups of the '
                "others come from the coreset, so some may be missing or not real. Ask for ranges "
                "of it with WHERE, or make it a category."
            )
        if self.question.pooled.sums.crosstabs is None:
            yield (
                "The sketch has no cross-tabs, so its estimates are rough, and can miss spikes and "
                "rules altogether. Sketch the rows again under a new spec for better ones."
            )
        yield from self.question.estimator.rows.verdict.warnings

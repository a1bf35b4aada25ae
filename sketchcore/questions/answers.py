"""`query`, and the table in which it gives its figures."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from sketchcore.errors import TaskError
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.questions.expressions import columns_of
from sketchcore.questions.figures import Group
from sketchcore.questions.groupings import Cell
from sketchcore.questions.limits import COUNT
from sketchcore.questions.outputs import Outputs, keeps_rare_values
from sketchcore.questions.questions import SketchQuery
from sketchcore.questions.reporting import QuestionOptions, warn_of
from sketchcore.questions.strata import Strata
from sketchcore.records import Record
from sketchcore.sketching import FEWEST_QUOTED, Sketch, require_sketch
from sketchcore.threads import single_threaded_blas, stopping_point

if TYPE_CHECKING:
    import pandas as pd


class Answer(Record):
    """The answer to a query. Each figure has three columns: `name`, `name_low` and `name_high`.

    Attributes
    ----------
    columns : list of str
    rows : list of list
        The two ends are equal only where a figure is exact. Otherwise they are a 90% interval.
    kind : {"exact", "estimate", "noisy"}
        "estimate" if any figure is one or any row was skipped, and "noisy" for a private release.
    maybe_empty : list of int
        The rows whose groups are not proved to have any of the table's rows.
    certain_ranks : int or None
        If figures decide the order: how many of the first rows are proved to be in their places.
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
    times: list[str] = Field(default=[], description="The outputs that are times, in ISO 8601.")
    kind: Literal["exact", "estimate", "noisy"]
    maybe_empty: list[int] = Field(default=[], description="Rows whose groups may not exist.")
    certain_ranks: int | None = Field(default=None, description="Leading rows in proved places.")
    count: int = Field(description="The rows that the query was asked of.")
    skipped: int = Field(description="Rows that lack a value, and are in no figure.")
    warnings: list[str]

    @property
    def doubts(self) -> list[str]:
        """Sentences for `maybe_empty` and `certain_ranks`.

        Examples
        --------
        >>> sc.query(sketch, "SELECT count(*) FROM t").doubts
        []
        """
        found = []
        if rows := [str(row + 1) for row in self.maybe_empty]:
            more = f" and {len(rows) - 12:,} more" if rows[12:] else ""
            found.append(f"These rows' groups may be empty: {', '.join(rows[:12])}{more}.")
        if self.certain_ranks is not None and self.certain_ranks < len(self.rows):
            found.append(f"Only the first {self.certain_ranks:,} rank(s) are certain.")
        return found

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
            for column in (name, f"{name}_low", f"{name}_high")[: 1 + 2 * (name in self.figures)]:
                frame[column] = pd.Series(
                    [
                        cell and pd.Timestamp(cell)
                        for cell in frame[column].replace({math.nan: None})
                    ]
                )
        for name in (n for n in self.figures if not any(isinstance(c, str) for c in frame[n])):
            if name in self.times:
                continue
            for column in (name, f"{name}_low", f"{name}_high"):
                frame[column] = pd.to_numeric(frame[column])
            for column, end in ((f"{name}_low", -math.inf), (f"{name}_high", math.inf)):
                if (is_unlimited := frame[column].isna() & frame[name].notna()).any():
                    frame.loc[is_unlimited, column] = end
        return frame

    def _repr_html_(self) -> str:
        facts = self.model_dump(include={"kind", "count", "skipped"})
        table: Rows = [list(self.columns), *map(list, self.rows)]
        return html_card("Answer", fact_lines(facts), [table], [*self.warnings, *self.doubts])


def query(
    sketch: Sketch, sql: str, *, min_rows: int = 1, seed: int = 0, strata: Strata | None = None
) -> Answer:
    """Answer a question in SQL, without the original rows.

    Parameters
    ----------
    sketch : Sketch
    sql : str
        One SELECT of count, sum, avg, min, max, stddev, median, quantile(x, share) and corr, FROM
        any name, with DuckDB's usual expressions, WHERE, GROUP BY, HAVING, windows over the groups,
        ORDER BY and LIMIT. It is parsed and checked, and never run as it is.
    min_rows : int, default 1
        Above 1, no figure is given that may rest on fewer rows than this.
    seed : int, default 0
        Seeds the decoder.
    strata : Strata, optional
        The same rows by site and period, which a service gives for a collection.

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
    answer = answer_of(sketch, sql, options, strata)
    warn_of(answer.warnings)
    return answer


def answer_of(sketch: Sketch, sql: str, options: QuestionOptions, strata: Strata | None) -> Answer:
    """Return what `query` does, and leave its warnings in the answer."""
    with single_threaded_blas():
        return _answer(SketchQuery(sketch, sql, options, strata))


def _answer(question: SketchQuery) -> Answer:
    query, sketch, fewest = question.query, question.sketch, question.options.min_rows
    listed, unlisted, withheld = list[Group](), list[Group](), False
    for key in question.groups():
        stopping_point()
        group = Group(question, key)
        keys = zip(question.groupings, key, strict=True)
        is_quoted = any(each.many is not None and own.cell is not None for each, own in keys)
        if key and not group.limits(COUNT).high:
            continue
        if key and group.figure(COUNT).value < (FEWEST_QUOTED if is_quoted else 1):
            unlisted += [group] * (not is_quoted or not group.limits(COUNT).meet)
        elif group.has_enough_rows(COUNT, fewest):
            listed.append(group)
            withheld |= not all(group.has_enough_rows(each, fewest) for each in query.aggregates)
        elif key:
            withheld = True
        else:
            raise TaskError(
                f"The query may select fewer than the {fewest:,} rows that an answer needs. "
                "Widen its conditions."
            )
    outputs = Outputs(question, listed, unlisted)
    shown, certain = outputs.order[query.rows], outputs.certain_ranks()
    if certain is not None:
        certain = min(max(0, certain - query.rows.start), len(shown))
    is_top = certain is not None and query.rows.stop == query.rows.start + certain
    lacking = [] if is_top else list(_about_missing_groups(question, listed))
    is_exact = outputs.is_exact and not (question.is_decoded or lacking)
    notes = [*_about_the_sketch(question), *lacking]
    notes += _about_widths(question, [listed[at] for at in shown])
    if question.is_noisy:
        doubtful = [bool(query.keys) and listed[at].figure(COUNT).low < 1 for at in shown]
    else:
        doubtful = [not outputs.is_proved[at] for at in shown]
    if withheld:
        notes.append(
            f"Groups and figures that may rest on fewer than {fewest:,} rows are left out."
        )
    if outputs.borderline:
        notes.append(
            f"HAVING may be wrong about {outputs.borderline:,} group(s) near its threshold."
        )
    if certain is not None and certain < len(shown) and len(shown) < len(outputs.order):
        notes.append(
            f"The first {certain} of these {len(shown)} ranks are certain. The others may be in "
            "another order, or belong to groups that are not listed."
        )
    return Answer(
        columns=query.header,
        rows=list(map(outputs.row, shown)),
        figures=query.figures,
        times=outputs.times,
        kind="noisy" if question.is_noisy else "exact" if is_exact else "estimate",
        maybe_empty=[row for row, is_doubtful in enumerate(doubtful) if is_doubtful],
        certain_ranks=certain,
        count=sketch.count,
        skipped=sketch.skipped,
        warnings=list(dict.fromkeys(notes)),
    )


def _about_the_sketch(question: SketchQuery) -> Iterator[str]:
    sketch = question.sketch
    if sketch.spec.holdout:
        yield (
            f"The spec holds out {sketch.spec.holdout:.0%} of the rows, so figures are estimated "
            "from the others. For exact ones, sketch the rows under a spec with no holdout."
        )
    if sketch.skipped:
        yield (
            f"{sketch.skipped:,} rows were skipped because they lack a value. The intervals "
            "allow for them, but a group that has only such rows is not listed. For exact "
            "figures, sketch the rows under a spec that keeps missing values."
        )
    for at, label in question.query.unknown_levels[:5]:
        column = question.scope.columns[at]
        is_sketched = at < len(sketch.spec.inputs)
        if not is_sketched or not (question.is_noisy or question.pooled.histogram(at)[-2] > 0):
            folded = {level.casefold(): level for level in column.levels or ()}
            close = difflib.get_close_matches(label.casefold(), folded, n=1)
            hint = f" Did you mean '{folded[close[0]]}'?" if close else ""
            yield f"No row has '{label[:40]}' in \"{column.name}\".{hint}"
    if question.is_decoded:
        if question.pooled.sums.crosstabs is None:
            yield (
                "The sketch has no cross-tabs, so its estimates are rough, and can miss spikes and "
                "rules altogether. Sketch the rows again under a new spec for better ones."
            )
        yield from (warning for verdict in question.verdicts for warning in verdict.warnings)


def _about_missing_groups(question: SketchQuery, listed: Sequence[Group]) -> Iterator[str]:
    query = question.query
    for at, (node, grouping) in enumerate(zip(query.keys, question.groupings, strict=True)):
        name = '" and "'.join(question.scope.columns[each].name for each in columns_of(node))
        # HAVING judges the other values together, and any one of them might pass.
        hides = query.having and any(group.key[at].is_other for group in listed)
        if not (hides or question.may_lack_groups(grouping)):
            continue
        if grouping.many is None:
            yield (
                f'The sketch does not count every value of "{name}" on its own, so some groups may '
                "be missing or not real. Ask for ranges of a number, or give the spec more levels."
            )
        elif query.having and keeps_rare_values(question):
            raise TaskError(
                f'Values of "{name}" with under {FEWEST_QUOTED} rows are never listed, and HAVING '
                f"would keep them. To count repeats, use count({name}) - count(DISTINCT {name})."
            )
        else:
            yield f'Values of "{name}" with under {FEWEST_QUOTED} rows are not listed.'


def _about_widths(question: SketchQuery, shown: Sequence[Group]) -> Iterator[str]:
    if not question.is_decoded or question.is_noisy or len(shown) < 2:
        return
    counts = [group.figure(COUNT) for group in shown]
    if 2 * sum(high - low > 2 * value > 0 for value, low, high in counts) > len(counts):
        yield (
            "Most of these groups are too small for the sketch to tell their sizes. Narrower "
            "intervals come from fewer conditions, wider groups, or a spec that has this query "
            "among its `questions`."
        )

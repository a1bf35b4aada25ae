"""Each column's figures, as pandas describes a table. They come from the sums, with no decode."""

from __future__ import annotations

import math
import operator
from collections.abc import Container, Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.questions.counts import Counts, Histograms
from sketchcore.questions.denoising import denoised_histogram
from sketchcore.questions.first_tables import GroupFigures, group_figures, long_table, printed_table
from sketchcore.questions.histograms import ColumnHistogram, even_histogram
from sketchcore.questions.limits import Aggregate, Ranges
from sketchcore.questions.reporting import QuestionOptions, finite, warn_of
from sketchcore.records import Record, as_list
from sketchcore.sketching import (
    DISTINCT_ERROR,
    MISSING,
    Profile,
    Sketch,
    ValueCounts,
    require_sketch,
)
from sketchcore.tables import TimeForm, matches

if TYPE_CHECKING:
    import pandas as pd

    from sketchcore.questions.answers import Answer
    from sketchcore.questions.strata import Strata

SHARES = {"min": 0.0, "25%": 0.25, "50%": 0.5, "75%": 0.75, "max": 1.0}
TOP_LEVELS, TOP_VALUES = 10, 100

Cell = float | str | None  # A time is text in ISO 8601.


class Quantile(Record):
    """An estimate, and limits that are proved to hold the quantile as pandas interpolates it."""

    value: Cell = None
    low: Cell = None
    high: Cell = None


class ColumnDescription(Record):
    """One column, in the table's units. A figure that the sketch does not hold is null."""

    name: str
    kind: Literal["number", "category", "time", "many"]
    count: int = Field(description="The values that are present.")
    missing: int = Field(description="The values that are missing or infinite.")
    mean: Cell = None
    std: float | None = Field(default=None, description="With the divisor count − 1.")
    quantiles: dict[str, Quantile] = Field(default={}, description="min, 25%, 50%, 75% and max.")
    histogram: ColumnHistogram | None = None
    distinct: int | None = Field(
        default=None,
        description="Null unless each is counted apart, or the column is one of many values.",
    )
    distinct_error: float = Field(
        default=0, description="Its relative standard error, if it is an estimate."
    )
    top: dict[str, int] = Field(default={}, description="The commonest levels, with their counts.")
    top_error: int = Field(default=0, description="Each count in `top` may be this much too low.")
    other: int = Field(default=0, description="The values that are not levels in the spec.")


class Description(Record):
    """Each column's count, missing values, mean, deviation, range, quartiles and levels.

    Attributes
    ----------
    count : int
        The rows that are described, skipped ones included where the sketch holds their values.
    kind : {"exact", "estimate", "noisy"}
        "estimate" if rows were skipped, which the correlations leave out, or a column has a
        `top_error`.
    columns : list
        Each has `name`, `count`, `missing`, `mean`, `std`, `quantiles`, `histogram`, `distinct`
        and `top`.
    inexact_correlations : dict
        For each number whose correlations are not those that pandas gives, the reason.
    by : list of str
    groups : list
        With `by`, the figures of each `column` and `level` in each `group`. `kind` covers these.
    warnings : list of str

    Examples
    --------
    >>> description = sc.describe(sketch)
    >>> median = description.columns[0].quantiles["50%"]
    >>> bool(median.low <= rows.x.median() <= median.high)
    True
    """

    count: int
    kind: Literal["exact", "estimate", "noisy"]
    columns: list[ColumnDescription]
    correlation: list[list[float | None]] = Field(description="Pearson's, between the numbers.")
    inexact_correlations: dict[str, str] = Field(
        description="A correlation is exact unless one of its columns is here, with the reason."
    )
    by: list[str] = Field(default=[], description="The columns whose values make the groups.")
    groups: list[GroupFigures] = Field(default=[], description="Each column in each group.")
    warnings: list[str]

    def table(self, *, limits: bool = True) -> Rows:
        """Return a header and the rows of `to_pandas` or, with no `limits`, those to print."""
        if self.by:
            return (long_table if limits else printed_table)(self.by, self.groups)
        ends = [f"{name}_{end}" for name in SHARES for end in ("low", "high")]
        header = ["column", "count", "missing", "mean", "std", *SHARES, "distinct", "top", "freq"]
        rows: Rows = [[*header, *ends]]
        for column in self.columns:
            quantiles = [column.quantiles.get(name, Quantile()) for name in SHARES]
            row: list[Any] = [column.name, column.count, column.missing, column.mean, column.std]
            row += [*(quantile.value for quantile in quantiles), column.distinct]
            row += next(iter(column.top.items()), (None, None))
            rows.append(row + [end for each in quantiles for end in (each.low, each.high)])
        return rows if limits else [row[: len(header)] for row in rows]

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each column. Columns such as `50%_low` hold the proved limits.

        With `by`, there is a row for each group, column and level, with `count`, `missing`,
        `share`, `mean` and `std`. Each has a `_low` and a `_high`, which are equal if it is exact.

        Examples
        --------
        >>> table, exact = sc.describe(sketch).to_pandas(), ["mean", "std", "min", "max"]
        >>> np.allclose(table[exact], rows.describe().T[exact])
        True
        """
        import pandas as pd

        header, *rows = self.table()
        if self.by:
            width = len(self.by) + 2
            labels = pd.DataFrame([row[:width] for row in rows], columns=header[:width])
            labels.iloc[:, -2:] = labels.iloc[:, -2:].astype(object).fillna("")
            # Sorted by their codes, the labels keep their order and are quick to look up.
            codes, levels = zip(*(each.factorize() for _, each in labels.items()), strict=True)
            index = pd.MultiIndex(levels, codes, names=header[:width])
            frame = pd.DataFrame([row[width:] for row in rows], index, header[width:], float)
            return frame.iloc[np.lexsort(codes[::-1])]
        frame = pd.DataFrame(rows, columns=header).set_index("column")
        figures = frame.columns.drop(["count", "missing", "top"])
        times = [column.name for column in self.columns if column.kind == "time"]
        written = frame.loc[times, figures.drop(["std", "distinct", "freq"])]
        frame.loc[times, written.columns] = None
        frame = frame.astype(dict.fromkeys(figures, float))
        if times:  # As in pandas, a figure's column then holds both kinds.
            frame = frame.astype(dict.fromkeys(written.columns, object))
            frame.loc[times, written.columns] = (
                written.astype(object).map(pd.Timestamp).astype(object)
            )
        return frame

    def corr(self) -> pd.DataFrame:
        """Return the correlations between the numbers. See also `inexact_correlations`.

        Examples
        --------
        >>> np.allclose(sc.describe(sketch).corr(), rows[["x", "y"]].corr())
        True
        """
        import pandas as pd

        names = [column.name for column in self.columns if column.kind == "number"]
        return pd.DataFrame(self.correlation, index=names, columns=names, dtype=float)

    def _repr_html_(self) -> str:
        facts = self.model_dump(include={"count", "kind"})
        table = self.table(limits=False)
        return html_card("Description", fact_lines(facts), [table], self.warnings)


def describe(
    sketch: Sketch,
    by: str | Sequence[str] | None = None,
    *,
    min_rows: int = 1,
    strata: Strata | None = None,
) -> Description:
    """Describe each column as pandas would, from the sums alone.

    Parameters
    ----------
    sketch : Sketch
    by : str or list of str, optional
        Also give a study's first table: the counts, shares, means and deviations in each group of
        these columns. They are as exact as `query` would give them, and estimates need a decode.
    min_rows : int, default 1
        Leave out the figures of a column, and the levels, that rest on fewer rows than this.
    strata : Strata, optional
        The same rows by site, which a service gives for a collection. `by` can then have "site".

    Returns
    -------
    Description
        It covers every value that is present, also in skipped rows, in the table's units. The
        quartiles are estimates with proved limits, and the other figures are exact. One that the
        sketch does not hold is null.

    Examples
    --------
    >>> sc.describe(sketch).to_pandas()[["count", "missing", "mean", "std"]].round(1)
            count  missing  mean  std
    column
    x         600        0   3.3  4.9
    y         600        0   3.3  4.8
    >>> by_site = sc.sketch(rows, sc.Spec.from_data(rows, size=16))
    >>> table = sc.describe(by_site, by="site").to_pandas()
    >>> np.allclose(table.xs("x", level="column")["std"], rows.groupby("site").x.std())
    True
    """
    require_sketch(sketch)
    asked = {"min_rows": min_rows, "by": as_list(by) or []}
    options = QuestionOptions.checked(asked, TaskError, "Cannot describe")
    description = _Describing(sketch, options.min_rows).description()
    if options.by:
        description = _with_groups(description, sketch, options, strata)
    warn_of(description.warnings)
    return description


def _with_groups(
    whole: Description, sketch: Sketch, options: QuestionOptions, strata: Strata | None
) -> Description:
    from sketchcore.questions.answers import answer_of

    answers: list[Answer] = []

    def ask(sql: str) -> Answer:
        answers.append(answer_of(sketch, sql, options, strata))
        return answers[-1]

    columns = {
        each.name: None if each.kind == "number" else list(each.top)
        for each in whole.columns
        if each.kind in ("number", "category") and not matches(each.name, options.by)
    }
    groups = list(group_figures(options.by, columns, whole.count, ask))
    kinds = {whole.kind, *(each.kind for each in answers)}
    return whole.copy_with(
        by=answers[0].columns[: len(options.by)],
        groups=groups,
        kind=next(kind for kind in ("noisy", "estimate", "exact") if kind in kinds),
        warnings=list(
            dict.fromkeys(whole.warnings + [w for each in answers for w in each.warnings])
        ),
    )


def exact_moments(sketch: Sketch, names: Container[str]) -> dict[str, tuple[int, float, float]]:
    """Return the count, mean and deviation of each named number, if no value was lost."""
    describing, moments = _Describing(sketch, 1), {}
    if describing.is_noisy or describing.lacks_rows:
        return {}
    for at, column in enumerate(sketch.spec.inputs):
        if column.levels is None and column.name in names:
            figures = describing.number(at)
            if isinstance(figures.mean, float) and figures.std is not None:
                moments[column.name] = figures.count, figures.mean, figures.std
    return moments


def _as_time(described: ColumnDescription, form: TimeForm) -> ColumnDescription:
    """Write a time's figures as times. Its histogram stays in seconds since 1970."""

    def text(seconds: Cell) -> Cell:
        return form.text(seconds) if isinstance(seconds, float) else None

    quantiles = {
        name: Quantile(value=text(each.value), low=text(each.low), high=text(each.high))
        for name, each in described.quantiles.items()
    }
    return described.copy_with(
        kind="time", mean=text(described.mean), std=None, quantiles=quantiles
    )


class _Describing:
    def __init__(self, sketch: Sketch, min_rows: int) -> None:
        self.sketch, self.spec, self.min_rows = sketch, sketch.spec, min_rows
        self.is_noisy = any(part.noise for part in sketch.parts.values())
        self.skipped = {} if self.is_noisy else sketch.skipped_profiles
        self.profile: Profile | None = None
        # A sketch whose every row was skipped has only their profiles.
        self.counts = None
        if sketch.parts or not self.skipped:
            self.counts = Counts(self.spec, sketch.pooled)
        profiles = list(self.skipped.values())
        if self.counts and self.counts.sums.profile:
            profiles.append(self.counts.sums.profile)
        self.histograms: Histograms
        if self.spec.binning and profiles:
            self.profile = reduce(operator.add, profiles)
            self.histograms = Histograms.of(
                self.spec.binning, self.profile, sketch.pooled.wide_bins if sketch.parts else {}
            )
        else:
            assert self.counts
            self.histograms = self.counts
        self.total = sketch.count + sum(map(self._rows_in, self.skipped.values()))
        self.notes: list[str] = []

    def _rows_in(self, profile: Profile) -> int:
        return int(self.histograms.binning.histogram(profile.histograms, 0).sum(dtype=np.int64))

    def description(self) -> Description:
        columns = [
            self.number(at) if column.levels is None else self._category(at)
            for at, column in enumerate(self.spec.inputs)
        ]
        numbers = [column for column in columns if column.kind == "number"]
        correlation = self._correlation(numbers)
        plain = [at for at, column in enumerate(self.spec.encoding.numbers) if not column.time]
        described = {
            column.name: _as_time(each, column.time) if column.time else each
            for column, each in zip(self.spec.inputs, columns, strict=True)
            if not column.part
        }
        for name, counts in self._many_values().items():
            described[name] = self._many(described.get(name), name, counts)
        columns = list(described.values())
        is_estimate = not self.sketch.is_whole or any(column.top_error for column in columns)
        if self.spec.by is not None:
            columns.append(self._groups(self.spec.by))
        return Description(
            count=self.total,
            kind="noisy" if self.is_noisy else "estimate" if is_estimate else "exact",
            columns=columns,
            correlation=[
                list(map(finite, row)) for row in correlation[np.ix_(plain, plain)].tolist()
            ],
            inexact_correlations=dict(self._inexact_correlations(numbers)),
            warnings=list(dict.fromkeys([*self._warnings(), *self.notes])),
        )

    def _histogram(self, at: int) -> Floats:
        if self.is_noisy and self.counts:
            return denoised_histogram(self.counts, at)
        return self.histograms.histogram(at)

    def number(self, at: int) -> ColumnDescription:
        column, missing = self.spec.inputs[at], int(self._histogram(at)[-1])
        count = self.total - missing
        plain = ColumnDescription(name=column.name, kind="number", count=count, missing=missing)
        if count < self.min_rows:
            if count:
                self._note_withheld()
            return plain.copy_with(distinct=None if count else 0)
        mean, scatter = self._moments(at, count)
        is_known = count > 1 and scatter < np.finfo(np.float64).max
        std = math.sqrt(max(scatter, 0) / (count - 1)) if is_known else None
        plain = plain.copy_with(mean=finite(mean), std=std)
        if self.is_noisy:
            ranges = self._noisy_ranges(at)
            if not len(ranges.most) or not self.spec.binning:
                return plain
            values = {name: ranges.interpolated_quantile(SHARES[name]) for name in [*SHARES][1:-1]}
            quartiles = {name: Quantile(value=finite(value)) for name, value in values.items()}
            histogram = even_histogram(ranges, self.min_rows)
            return plain.copy_with(quantiles=quartiles, histogram=histogram)
        ranges = self.histograms.whole_column(at)
        are_points = np.array_equal(ranges.floors, ranges.ceilings)
        return plain.copy_with(
            quantiles={name: self._quantile(at, ranges, share) for name, share in SHARES.items()},
            histogram=even_histogram(ranges, self.min_rows) if self.spec.binning else None,
            distinct=len(np.unique(ranges.floors)) if are_points else None,
        )

    def _quantile(self, at: int, ranges: Ranges, share: float) -> Quantile:
        limits = ranges.limits(Aggregate("quantile", (at,), share))
        if math.isclose(*limits, rel_tol=1e-11):
            value = limits.low / 2 + limits.high / 2
        elif self.profile and 0 < share < 1:
            value = limits.clip(ranges.interpolated_quantile(share))
        elif not self.profile and share in (0, 1) and self.spec.inputs[at].knee:
            # The range of a log scale is exact but for rounding, unless a filled value set it.
            value = math.nan if self._histogram(at)[-1] else limits.high if share else limits.low
        else:
            value = math.nan
        return Quantile(value=finite(value), low=finite(limits.low), high=finite(limits.high))

    def _noisy_ranges(self, at: int) -> Ranges:
        counts, (floors, ceilings) = self._histogram(at)[:-1], self.histograms.binning.limits(at)
        return Ranges.of(counts, counts, floors, ceilings)

    def _moments(self, at: int, count: int) -> tuple[float, float]:
        """Return a number's mean and scatter, or NaN where the sketch does not hold them."""
        if self.profile:
            place = self.histograms.binning.numbers.index(at)
            return float(self.profile.mean[place]), float(self.profile.scatter[place])
        assert self.counts
        if moments := self.counts.column_moments([at], count):
            return float(moments.mean[0]), float(moments.scatter[0, 0])
        ranges = self._noisy_ranges(at)
        if self.spec.binning and len(ranges.most):
            middles = ranges.middles
            mean = float(np.average(middles, weights=ranges.most))
            return mean, float(np.average((middles - mean) ** 2, weights=ranges.most)) * count
        return math.nan, math.nan

    def _category(self, at: int) -> ColumnDescription:
        column = self.spec.inputs[at]
        *counts, other, missing = self._histogram(at).astype(np.int64).tolist()
        levels = dict(zip(column.levels or (), counts, strict=True))
        described = self._levels(column.name, levels, other, missing)
        # The other values may include levels that were added after their rows came.
        is_wide = bool(self.histograms.wide_bins(at))
        return described.copy_with(top_error=other, distinct=None) if is_wide else described

    def _many_values(self) -> dict[str, ValueCounts]:
        values = self.counts.sums.values if self.counts else None
        return dict(zip((column.name for column in self.spec.counted), values or (), strict=False))

    def _many(
        self, category: ColumnDescription | None, name: str, counts: ValueCounts
    ) -> ColumnDescription:
        distinct = {
            "distinct": counts.distinct,
            "distinct_error": DISTINCT_ERROR * bool(counts.error),
        }
        if category:
            return category.copy_with(**distinct)
        return ColumnDescription(
            name=name,
            kind="many",
            count=counts.present,
            missing=self.sketch.count - counts.present,
            top=(top := counts.commonest(TOP_VALUES, self.min_rows)),
            top_error=counts.error if top else 0,
        ).copy_with(**distinct)

    def _groups(self, name: str) -> ColumnDescription:
        counts = dict(self.sketch.groups)
        for label, profile in self.skipped.items():
            counts[label] = counts.get(label, 0) + self._rows_in(profile)
        missing = counts.pop(MISSING, 0)
        return self._levels(name, counts, 0, missing)

    def _levels(
        self, name: str, counts: dict[str, int], other: int, missing: int
    ) -> ColumnDescription:
        ranked = sorted(counts.items(), key=lambda item: -item[1])[:TOP_LEVELS]
        if any(0 < count < self.min_rows for _, count in ranked):
            self._note_withheld()
        return ColumnDescription(
            name=name,
            kind="category",
            count=self.total - missing,
            missing=missing,
            distinct=None
            if other > 1 or self.is_noisy
            else sum(map(bool, counts.values())) + other,
            top={level: count for level, count in ranked if count >= self.min_rows},
            other=other,
        )

    def _note_withheld(self) -> None:
        self.notes.append(
            f"Figures and levels that rest on fewer than {self.min_rows:,} rows are left out."
        )

    def _correlation(self, numbers: list[ColumnDescription]) -> Floats:
        """Return the correlations of the kept rows, each pair's about its own rows' means."""
        if not self.counts or not numbers:
            return np.full((len(numbers), len(numbers)), np.nan)
        rows, correlation = self.counts.correlation()
        varies = np.array([column.std != 0 and column.count > 1 for column in numbers])
        known = np.outer(varies, varies) & (rows >= max(2, self.min_rows))
        return np.where(known, correlation, np.nan)

    def _inexact_correlations(self, numbers: list[ColumnDescription]) -> Iterator[tuple[str, str]]:
        for column, described in zip(self.spec.encoding.numbers, numbers, strict=True):
            reasons = {
                "it has privacy noise": self.is_noisy,
                "it is taken on the log scale": column.knee,
                "it leaves out the skipped rows": self.sketch.skipped,
                "it leaves out the held-out rows": self.spec.holdout,
                "it uses each column's deviation over all its values, not just the pair's rows": (
                    described.missing
                    and self.spec.encoding.imputes
                    and self.counts
                    and self.counts.sums.gap_squares is None
                ),
            }
            if any(reasons.values()) and not column.time:
                yield column.name, "; ".join(reason for reason in reasons if reasons[reason])

    def _warnings(self) -> Iterator[str]:
        if self.is_noisy:
            yield from self.sketch.pooled.noise.clipping_warnings()
        if share := self.spec.holdout:
            yield f"The counts and figures leave out the {share:.0%} of rows that are held out."
        if self.lacks_rows:
            yield (
                f"The figures leave out {self.sketch.skipped:,} rows that were skipped because "
                "they lack a value. Sketch the rows under a spec that keeps missing values."
            )

    @property
    def lacks_rows(self) -> bool:
        return self.total < self.sketch.count + self.sketch.skipped

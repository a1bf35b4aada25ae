"""What can be asked of a monitor, and what it reports."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from sketchcore.comparison import Kind
from sketchcore.notebook import Rows, html_card
from sketchcore.records import Names, Record

if TYPE_CHECKING:
    import pandas as pd

MIN_REFERENCE_WINDOWS = 5
MAX_LAST = 400

QualityName = Literal["error", "accuracy", "auc", "implied_accuracy", "implied_auc", "risk"]
# Of a column's failed checks, the first in this order is given as its reason.
CheckName = Literal[
    "empty", "volume", "group_share", "missing", QualityName,
    "stuck", "new_level", "lost_level", "range", "distribution",
    "minimum", "maximum", "mean", "precision", "lost_values",
    "correlation", "association", "order", "dependence", "relation", "joint",
]  # fmt: skip


class DriftOptions(Record):
    """How windows are checked. A fixed reference is given apart from these."""

    last: Annotated[int, Field(ge=1, le=MAX_LAST)] | None = Field(
        default=None, description="Hold each window against this many before it."
    )
    same: Literal["weekday", "hour", "month"] | None = Field(
        default=None, description="Hold each window against earlier ones of the same kind."
    )
    peers: bool = Field(
        default=False, description="Hold each site or group against the others in the same window."
    )
    by: Literal["site", "group"] | None = Field(
        default=None, description="Check each site, or each group, on its own."
    )
    columns: Names | None = Field(default=None, description="The columns to check; by default all.")
    prediction: str | None = Field(default=None, description="A column of a model's predictions.")
    label: str | None = Field(default=None, description="The column that they predict.")
    positive: str | None = Field(
        default=None, description="The label whose probability is predicted; by default the last."
    )
    level: float = Field(default=0.01, gt=0, lt=1, description="The aim for false alarms.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.peers and (self.last or self.same):
            raise ValueError("peers is a reference of its own, so leave out last and same")
        if self.last and self.last < MIN_REFERENCE_WINDOWS:
            raise ValueError(f"an alarm needs last to be at least {MIN_REFERENCE_WINDOWS}")
        if self.prediction is None and (self.label or self.positive):
            raise ValueError("label and positive need prediction")
        return self

    @property
    def is_moving(self) -> bool:
        """Whether each window has a reference of its own."""
        return bool(self.last or self.same or self.peers)


class Reason(Record):
    """A check that a window failed."""

    check: str = Field(description="Its name. A stored alarm may name one that is no longer made.")
    column: str | None = Field(default=None, description="None for a check of the whole window.")
    other: str | None = Field(default=None, description="A pair's second column, or a group.")
    message: str = Field(description="What happened, in the table's units.")
    value: float
    limit: float = Field(description="The one that `value` passed.")


class Series(Record):
    """One check's value and limits in each of `windows`. A null is unknown, or no limit."""

    check: str
    column: str | None = None
    other: str | None = None
    values: list[float | None]
    low: list[float | None] | None = Field(default=None, description="Null if it has no such side.")
    high: list[float | None] | None = None


class QualityFigure(Record):
    """A measure of a model's quality in one window."""

    value: float
    kind: Literal["exact", "estimate", "assumes_calibration"]
    low: float | None = Field(default=None, description="Proved; for a risk, its 90% interval.")
    high: float | None = None


class Window(Record):
    start: AwareDatetime
    end: AwareDatetime
    count: int
    effect_size: float | None = Field(description="None if the window has under two rows.")
    p_value: float | None = Field(description="As if rows were independent; it is not the alarm.")
    alarm: bool
    in_reference: bool = Field(description="If so, it is compared with the rest of the reference.")
    member: str | None = Field(default=None, description="The site or group, under `by`.")
    skipped: int = 0
    can_alarm: bool = Field(default=True, description="False if its reference is too short.")
    reference: list[tuple[AwareDatetime, AwareDatetime]] = Field(
        default=[], description="The times that it was held against, each as a start and an end."
    )
    reasons: list[Reason] = Field(default=[], description="Worst first.")
    quality: dict[str, QualityFigure] = Field(default={}, description="By the name of its check.")


class DriftHistory(Record):
    """Each window's alarm and its reasons, and every check's values and limits over time.

    Attributes
    ----------
    windows : list
        Each window's `start`, `end`, `member`, `count`, `alarm`, `reasons`, `quality`,
        `effect_size`, `p_value`, `reference`, `in_reference` and `can_alarm`. Each reason has a
        `check`, a `column` and a `message`.
    series : list
        Each check's `values`, `low` and `high`, in the order of `windows`. A pair's check is
        here only if it failed in some window.
    threshold : float or None
        The joint effect size that raises an alarm, if all windows share a reference of at least
        five windows.
    reference_windows, reference_count : int
        The reference's windows and rows; the most that any window had, if it moves.
    level, kind, warnings
        As in a `Comparison`.

    Examples
    --------
    >>> from itertools import pairwise
    >>> days = dict.fromkeys(pairwise(pd.date_range("2025", periods=7, tz="UTC")), sketch)
    >>> history = sc.drift_over_time(days, last=5)
    >>> history.reference_count, history.windows[0].can_alarm
    (3000, False)
    """

    windows: list[Window]
    threshold: float | None = Field(description="None if the reference is short, or moves.")
    reference_windows: int
    reference_count: int
    level: float
    kind: Kind
    warnings: list[str]
    series: list[Series] = Field(default=[])

    def latest(self, count: int) -> DriftHistory:
        """Return the history of the last `count` windows, for every site or group.

        Examples
        --------
        >>> from itertools import pairwise
        >>> days = dict.fromkeys(pairwise(pd.date_range("2025", periods=9, tz="UTC")), sketch)
        >>> len(sc.drift_over_time(days, last=5).latest(2).windows)
        2
        """
        starts = sorted({window.start for window in self.windows}, reverse=True)[:count]
        first = sum(not starts or window.start < starts[-1] for window in self.windows)

        def cut(series: Series) -> Series:
            lists = {name: getattr(series, name) for name in ("values", "low", "high")}
            return series.copy_with(**{name: each and each[first:] for name, each in lists.items()})

        return self.copy_with(windows=self.windows[first:], series=list(map(cut, self.series)))

    def _table(self) -> Rows:
        figures = list(dict.fromkeys(name for window in self.windows for name in window.quality))
        fields = ["start", "end", "member", "count", "effect_size", "alarm"]
        rows: Rows = [[*fields, "reason", *figures]]
        for window in self.windows:
            row = [getattr(window, name) for name in fields]
            row.append(window.reasons[0].message if window.reasons else None)
            rows.append(row + [getattr(window.quality.get(n), "value", None) for n in figures])
        return rows

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each window, with its worst reason and any figures of a model.

        Examples
        --------
        >>> from itertools import pairwise
        >>> days = dict.fromkeys(pairwise(pd.date_range("2025", periods=7, tz="UTC")), sketch)
        >>> sc.drift_over_time(days, last=5).to_pandas()[["count", "alarm"]].tail(1)
           count  alarm
        5    600  False
        """
        import pandas as pd

        header, *rows = self._table()
        return pd.DataFrame(rows, columns=header)

    def _repr_html_(self) -> str:
        header, *rows = self._table()
        alarms = [row for row, window in zip(rows, self.windows, strict=True) if window.alarm]
        title = f"{len(alarms):,} of {len(rows):,} windows have an alarm"
        return html_card(title, [], [[header, *alarms]], self.warnings)

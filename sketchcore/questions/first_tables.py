"""A study's first table: each column's counts, shares, mean and deviation in each group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import Field

from sketchcore.notebook import Rows
from sketchcore.records import Record

if TYPE_CHECKING:
    from sketchcore.questions.answers import Answer

Name = Literal["count", "missing", "share", "mean", "std"]
FIGURES: tuple[Name, ...] = get_args(Name)
_Lines = dict[str | None, dict[str, str]]


class GroupFigures(Record):
    """One column in one group, or one level of it. With no column, it is the group's rows."""

    group: list[bool | int | float | str | None] = Field(
        description="The value of each column of `by`."
    )
    column: str | None = None
    level: str | None = None
    figures: dict[Name, tuple[float | None, float | None, float | None]] = Field(
        description="Each is a value and its 90% interval, whose ends are equal if it is exact. "
        "A level's share is of the values that are present, and a group's of all the rows."
    )

    def row(self) -> list[Any]:
        """Return the group, the column, the level, each figure, and then each one's ends."""
        found = [self.figures.get(name, (None,) * 3) for name in FIGURES]
        ends = [end for _, *both in found for end in both]
        return [*self.group, self.column, self.level, *(value for value, _, _ in found), *ends]

    def text(self) -> str | None:
        """Return "mean (deviation)" or "count (share)". An estimate has a ~ before it."""

        def written(name: Name, form: str) -> str | None:
            value, low, high = self.figures.get(name, (None,) * 3)
            if form == ".4g" and (size := abs(value or 0)) >= 1000:
                form = ",.1f" if size < 10_000 else ",.0f"  # Years differ in their tenths.
            return None if value is None else "~" * (low != high) + format(value, form)

        first, second = written("count", ",.0f"), written("share", ".1%")
        if "mean" in self.figures:
            first, second = written("mean", ".4g"), written("std", ".4g")
        return f"{first} ({second})" if first and second else first


def group_figures(
    by: Sequence[str],
    columns: Mapping[str, Sequence[str] | None],
    total: int,
    ask: Callable[[str], Answer],
) -> Iterator[GroupFigures]:
    """Yield the figures of some columns, each of which has its levels or, for a number, None.

    Each column has its own query, since an estimate's interval grows with the columns that it has.
    """
    keys = ", ".join(map(_quoted, by))
    of_rows: _Lines = {None: {"count": "count(*)", "share": f"count(*) / {total}"}}
    for column, lines in [(None, of_rows), *((c, _lines(c, columns[c])) for c in columns)]:
        items = [text for line in lines.values() for text in line.values()]
        named = ", ".join(f'{text} AS "figure {at}"' for at, text in enumerate(items))
        for row in ask(f"SELECT {keys}, {named} GROUP BY {keys}").rows:
            cells = iter(row[len(by) :])
            triples = zip(cells, cells, cells, strict=True)
            for level, line in lines.items():
                figures = dict(zip(line, triples, strict=False))
                fields = {"group": row[: len(by)], "column": column, "level": level}
                yield GroupFigures.model_validate(fields | {"figures": figures})


def _lines(column: str, levels: Sequence[str] | None) -> _Lines:
    """Return the SQL of each figure of a column, and of each of its levels."""
    x = _quoted(column)
    own = {"count": f"count({x})", "missing": f"count(*) FILTER ({x} IS NULL)"}
    if levels is None:
        return {None: own | {"mean": f"avg({x})", "std": f"stddev({x})"}}
    lines: _Lines = {None: own}
    for level in levels:
        literal = _quoted(level, "'")
        count = f"count(*) FILTER ({x} = {literal})"
        lines[level] = {"count": count, "share": f"{count} / nullif(count({x}), 0)"}
    return lines


def _quoted(text: str, mark: str = '"') -> str:
    return mark + text.replace(mark, 2 * mark) + mark


def long_table(by: Sequence[str], groups: Sequence[GroupFigures]) -> Rows:
    """Return a header, and a row for each column and level in each group."""
    ends = [f"{name}_{end}" for name in FIGURES for end in ("low", "high")]
    own = ["column", "level", *FIGURES, *ends]
    return [[*(f"by {n}" if n in own else n for n in by), *own], *(each.row() for each in groups)]


def printed_table(by: Sequence[str], groups: Sequence[GroupFigures]) -> Rows:
    """Return the table as a paper has it, with the groups side by side."""
    lines: dict[str, dict[str, str | None]] = {}
    for each in groups:
        title = ", ".join("(missing)" if cell is None else str(cell) for cell in each.group)
        if each.column is None or each.level is not None or "mean" in each.figures:
            name = each.column if each.level is None else f"{each.column} = {each.level}"
            lines.setdefault("(rows)" if name is None else name, {})[title] = each.text()
        if missing := each.figures.get("missing"):
            text = each.copy_with(figures={"count": missing}).text()
            lines.setdefault(f"{each.column}, missing", {})[title] = text
    titles = list(lines.get("(rows)", ()))
    return [
        [", ".join(by), *titles],
        *(
            [name, *map(line.get, titles)]
            for name, line in lines.items()
            if not (name.endswith(", missing") and {*line.values()} <= {"0", None})
        ),
    ]

"""The card that a notebook shows for a result. Each result says what goes on its own."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

# A header, and then the rows.
Rows = list[list[Any]]

MAX_ROWS, MAX_COLUMNS = 40, 20


def fact_lines(facts: Mapping[str, object]) -> list[str]:
    return [f"{name}: {_text(fact)}" for name, fact in facts.items() if fact is not None]


def html_card(
    title: str, lines: Sequence[str], tables: Sequence[Rows], warnings: Sequence[str] = ()
) -> str:
    parts = [f"<h4>{escape(title)}</h4>", f"<p>{'<br>'.join(map(escape, lines))}</p>"]
    parts += [f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in warnings]
    parts += [_table(rows) for rows in tables if len(rows) > 1]
    # Without these classes, Jupyter typesets whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(rows: Rows) -> str:
    import pandas as pd

    frame = pd.DataFrame([map(_text, row) for row in rows[1:]], columns=rows[0])
    shown = frame.to_html(index=False, border=0, max_rows=MAX_ROWS, max_cols=MAX_COLUMNS)
    return str(shown)


def _text(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else str(value)

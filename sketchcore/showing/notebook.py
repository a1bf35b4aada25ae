"""What a notebook shows for a spec, a sketch, a model or a comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from sketchcore.showing.tables import Rows, model_facts, moment_table, parameter_table

if TYPE_CHECKING:
    from sketchcore.comparison.results import Comparison, ComparisonMatrix
    from sketchcore.sketching.sketches import Sketch
    from sketchcore.sketching.spec import Spec
    from sketchcore.tasks.model import Model

MAX_ROWS, MAX_COLUMNS = 40, 20


def spec_html(spec: Spec) -> str:
    rows: Rows = [["column", "kind", "centre", "scale"]]
    for column in spec.inputs:
        if column.levels is not None:
            rows.append([column.name, f"category of {len(column.levels)} levels", None, None])
        else:
            kind = ("integer" if column.integer else "number") + ", log scale" * bool(column.knee)
            rows.append([column.name, kind, column.centre, column.scale])
    facts = {"size": spec.size, "by": spec.by, "missing": spec.missing, "origin": spec.origin}
    return _card("Spec", _lines({**facts, "fingerprint": spec.fingerprint}), [rows])


def sketch_html(sketch: Sketch) -> str:
    summary = sketch.summary()
    facts = summary.model_dump(include={"count", "skipped", "kind", "size", "fingerprint"})
    groups: Rows = [[summary.by, "count"], *map(list, summary.groups.items())]
    return _card("Sketch", _lines(facts), [moment_table(summary), groups], summary.warnings)


def model_html(model: Model) -> str:
    lines = _lines(model_facts(model))
    return _card(f"Model: {model.task}", lines, [parameter_table(model)], model.warnings)


def comparison_html(comparison: Comparison) -> str:
    verdict, *lines = str(comparison).splitlines()
    return _card(verdict, lines, [], comparison.warnings)


def matrix_html(matrix: ComparisonMatrix) -> str:
    pairs = zip(matrix.names, matrix.effect_sizes, strict=True)
    effects: Rows = [["effect size", *matrix.names], *([name, *row] for name, row in pairs)]
    rest: Rows = [["against the rest", "rows", "effect size", "p-value"]]
    rest += [[one.name, one.count, one.effect_size, one.p_value] for one in matrix.against_rest]
    return _card("Comparison matrix", [], [effects, rest], matrix.warnings)


def _lines(facts: Mapping[str, object]) -> list[str]:
    return [f"{name}: {_text(fact)}" for name, fact in facts.items() if fact is not None]


def _card(
    title: str, lines: Sequence[str], tables: Sequence[Rows], warnings: Sequence[str] = ()
) -> str:
    parts = [f"<h4>{escape(title)}</h4>", f"<p>{'<br>'.join(map(escape, lines))}</p>"]
    parts += [f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in warnings]
    parts += [_table(rows) for rows in tables if len(rows) > 1]
    # Without these classes, Jupyter typesets whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(rows: Rows) -> str:
    frame = pd.DataFrame([map(_text, row) for row in rows[1:]], columns=rows[0])
    shown = frame.to_html(index=False, border=0, max_rows=MAX_ROWS, max_cols=MAX_COLUMNS)
    return str(shown)


def _text(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else str(value)

"""A model's parameters as the tables that reports and notebooks show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.notebook import Rows
from sketchcore.sketching import MISSING, OTHER, Encoding


def encoding_facts(encoding: Encoding) -> dict[str, object]:
    """Say which columns are modelled otherwise than the table holds them."""
    logged = ", ".join(column.name for column in encoding.columns if column.knee)
    meaning = "the loss and any coefficients are of asinh(value / knee)"
    lists = {
        f"list {each.name}": f"shown along {len(each.axes)} directions; "
        f"`centers` has all {each.length:,} numbers"
        for each in encoding.embeddings
    }
    return {"log scale": f"{logged}: {meaning}" if logged else None, **lists}


def numbered_table(encoding: Encoding, name: str, matrix: Floats, **figures: Floats | None) -> Rows:
    """Lay out a row for each centre or component, after any figures that there are for it."""
    leading = {
        key: each for key, each in figures.items() if each is not None and len(each) == len(matrix)
    }
    columns = [(key, each.tolist()) for key, each in leading.items()]
    for column in encoding.columns:
        span = encoding.spans[column.name]
        if column.levels is not None and "share" in figures:  # A centre has a mix of levels.
            levels = encoding.levels(column)
            columns.append((column.name, [_commonest(levels, row) for row in matrix[:, span]]))
        else:
            pairs = zip(encoding.names[span], matrix[:, span].T.tolist(), strict=True)
            columns += [pair for pair in pairs if _is_used(*pair)]
    header, values = zip(*columns, strict=True)
    return [[name, *header], *([at, *row] for at, row in enumerate(zip(*values, strict=True)))]


def _commonest(levels: Sequence[str], shares: Floats) -> str:
    ranked = np.argsort(-shares, kind="stable")[:3]
    return ", ".join(f"{levels[at]} {shares[at]:.0%}" for at in ranked if shares[at] >= 0.005)


def _is_used(name: str, values: Sequence[float]) -> bool:
    """Every column has these indicators, and one that no row uses is 0 but for rounding."""
    return not name.endswith((f"={OTHER}", f"={MISSING}")) or max(map(abs, values)) > 1e-9


def coefficient_table(
    encoding: Encoding, terms: Sequence[str], values: Floats, outputs: Sequence[str]
) -> Rows:
    """Lay out outputs x (terms + 1) coefficients, the intercept last, with a row for each term."""
    logged = {each.name: f"{each.name} (log scale)" for each in encoding.columns if each.knee}
    rows = zip([*terms, "(intercept)"], values.T.tolist(), strict=True)
    header = ["coefficient", *(logged.get(name, name) for name in outputs[-len(values) :])]
    return [header, *([logged.get(term, term), *row] for term, row in rows if _is_used(term, row))]

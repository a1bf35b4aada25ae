"""A model's parameters as the tables that reports and notebooks show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.notebook import Rows
from sketchcore.sketching import MISSING, Encoding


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
    # An indicator that is 0 but for rounding should not read 3e-17.
    is_number = np.isin(np.arange(matrix.shape[1]), encoding.measured)
    matrix = np.where(is_number | (np.abs(matrix) > 1e-12), matrix, 0.0)
    # A column that no row lacks needs no share of missing values.
    names = np.array(encoding.names)
    shown = matrix.any(axis=0) | is_number | ~np.char.endswith(names, f"={MISSING}")
    values = np.column_stack([*leading.values(), matrix[:, shown]]).tolist()
    header = [name, *leading, *names[shown].tolist()]
    return [list(header), *([at, *row] for at, row in enumerate(values))]


def coefficient_table(
    encoding: Encoding, terms: Sequence[str], values: Floats, outputs: Sequence[str]
) -> Rows:
    """Lay out outputs x (terms + 1) coefficients, the intercept last, with a row for each term."""
    logged = {each.name: f"{each.name} (log scale)" for each in encoding.columns if each.knee}
    rows = zip([*terms, "(intercept)"], values.T.tolist(), strict=True)
    header = ["coefficient", *(logged.get(name, name) for name in outputs[-len(values) :])]
    return [header, *([logged.get(term, term), *row] for term, row in rows)]

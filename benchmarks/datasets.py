"""The public tables that the benchmarks run on, read from a folder of Parquet files.

flights: nycflights13 (Wickham). diamonds: ggplot2. california_housing: Pace & Barry, 1997.
adult, beijing_air, magic_gamma, pendigits, skin: the UCI repository.
s1, birch1: Fränti & Sieranoja, 2018.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

# The columns that are sketched. None stands for every numeric column but the label.
COLUMNS = {
    "flights": ["dep_time", "dep_delay", "arr_delay", "air_time", "distance"],
    "diamonds": None,
    "california_housing": None,
    "magic_gamma": None,
    "pendigits": None,
    "skin": ["B", "G", "R"],
}
LABELS = {"magic_gamma": "class", "pendigits": "digit", "skin": "label"}


def load(folder: Path, name: str, *extra: str) -> pd.DataFrame:
    """Return a table's sketched columns and then any `extra` ones, without incomplete rows."""
    table = pd.read_parquet(Path(folder) / f"{name}.parquet")
    numeric = table.drop(columns=LABELS.get(name, "label"), errors="ignore").select_dtypes("number")
    columns = COLUMNS.get(name) or list(numeric)
    return table[[*columns, *extra]].dropna().reset_index(drop=True)


def same_bytes_rows(table: pd.DataFrame, file_bytes: int) -> int:
    """Return the rows that fit in a sketch file's bytes, at 4 a number and 1 a category."""
    numbers = table.select_dtypes("number").shape[1]
    return min(len(table), file_bytes // (4 * numbers + table.shape[1] - numbers))


def uniform_sample(table: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    return table.iloc[np.random.default_rng(seed).choice(len(table), rows, replace=False)]

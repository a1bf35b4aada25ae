"""The public tables that the benchmarks run on, read from a folder of Parquet files.

flights: nycflights13 (Wickham). diamonds: ggplot2. california_housing: Pace & Barry, 1997.
adult, beijing_air, magic_gamma, pendigits, skin: the UCI repository.
s1, birch1: Fränti & Sieranoja, 2018.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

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
    """Return how many random rows fit in a sketch file's bytes as zstd Parquet, to within 1%.

    Floats are stored in single precision, which costs a model nothing and lets more rows fit.
    """
    table = table.astype(dict.fromkeys(table.select_dtypes("float"), "float32"))
    rows = pa.Table.from_pandas(uniform_sample(table, len(table), 0), preserve_index=False)
    fit, too_many = 0, len(rows) + 1
    while too_many - fit > max(1, fit // 100):
        tried = min((fit + too_many) // 2, max(4 * fit, 4096))
        if parquet_bytes(rows[:tried]) <= file_bytes:
            fit = tried
        else:
            too_many = tried
    return fit


def parquet_bytes(rows: pa.Table) -> int:
    """Return the size of the smaller file, with or without dictionaries."""
    options = {"compression": "zstd", "write_statistics": False, "store_schema": False}
    sizes = []
    for dictionaries in (True, False):
        sink = pa.BufferOutputStream()
        parquet.write_table(rows, sink, use_dictionary=dictionaries, **options)
        sizes.append(sink.tell())
    return min(sizes)


def uniform_sample(table: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    return table.iloc[np.random.default_rng(seed).choice(len(table), rows, replace=False)]

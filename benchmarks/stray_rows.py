"""How often ordinary tables are refused for a row of totals, and how often such a row is found.

    python -m benchmarks.stray_rows DATA_FOLDER

Each Parquet file in the folder is saved as CSV: whole, and as extracts of a few of its columns and
rows, some sorted or grouped. Each extract is then given one kind of row that is not data.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sketchcore import DataError
from sketchcore.tables import ColumnSelection, ReadOptions, open_table

KINDS = ("total", "total first", "average", "subtotals", "footer")


def count_rows(frame: pd.DataFrame, totals: Any = "error") -> int | None:
    """Return the rows that are read, or None if the file is refused."""
    options = ReadOptions(totals=totals, header=True)
    try:
        table = open_table(frame.to_csv(index=False).encode(), options)
        return sum(map(len, table.blocks(ColumnSelection())))
    except DataError:
        return None


def extracts(frame: pd.DataFrame, count: int, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    numbers = list(frame.select_dtypes("number"))
    for _ in range(count):
        rows = int(rng.choice([5, 12, 50, 300, 2000]))
        start = int(rng.integers(max(1, len(frame) - rows)))
        chosen = {rng.choice(numbers), *rng.choice(list(frame), rng.integers(1, 7))}
        part = frame[[name for name in frame if name in chosen]]
        part = (
            part[start : start + rows]
            if rng.random() < 0.5
            else part.sample(min(rows, len(part)), random_state=rng)
        )
        key, draw = rng.choice(list(part)), rng.random()
        if draw < 0.3:
            part = part.sort_values(key, ascending=draw < 0.15)
        elif draw < 0.5 and len(
            rest := part.columns.intersection(numbers).drop(key, errors="ignore")
        ):
            part = part.groupby(key)[rest].sum().round(6).reset_index()
        if len(part := part.dropna(how="all")) > 3:
            yield part.reset_index(drop=True)


def with_stray(frame: pd.DataFrame, kind: str) -> pd.DataFrame:
    def line(part: pd.DataFrame, how: str) -> pd.DataFrame:
        values = part.select_dtypes("number").agg(how).round(2 if how == "mean" else 6)
        return pd.DataFrame([{frame.columns[0]: how, **values}])

    if kind == "subtotals":
        groups = [frame.iloc[rows] for rows in np.array_split(range(len(frame)), 3)]
        return pd.concat([each for group in groups for each in (group, line(group, "sum"))])
    if kind == "footer":
        return pd.concat([frame, pd.DataFrame([{frame.columns[0]: "Source: an export, 2024"}])])
    if kind == "total first":
        return pd.concat([line(frame, "sum"), frame])[frame.columns]
    return pd.concat([frame, line(frame, "sum" if kind == "total" else "mean")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--extracts", type=int, default=150)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, tally = np.random.default_rng(arguments.seed), Counter[tuple[str, bool]]()
    for path in sorted(arguments.folder.glob("*.parquet")):
        frame = pd.read_parquet(path)
        tally["whole table read", count_rows(frame) == len(frame)] += 1
        for part in extracts(frame, arguments.extracts, rng):
            tally["extract read", count_rows(part) == len(part)] += 1
            if len(part) >= 12:
                kind = str(rng.choice(KINDS))
                labelled = part.assign(name=rng.choice(["north", "south", "east"], len(part)))
                report = with_stray(labelled[["name", *part]], kind)
                is_right = count_rows(report) is None and count_rows(report, "skip") == len(part)
                tally[f"{kind} found", is_right] += 1
    for name in sorted({name for name, _ in tally}):
        print(f"{name}: {tally[name, True]} of {tally[name, True] + tally[name, False]}")


if __name__ == "__main__":
    main()

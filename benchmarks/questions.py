"""Random queries on a sketch, beside the truth and a sample of the sketch file's own bytes.

    python -m benchmarks.questions DATA_FOLDER [--seeds 3] [--queries 150] [--tables NAME ...]

DATA_FOLDER holds the tables in TARGETS, as Parquet. Thresholds and levels are those of random rows.
benchmarks/intervals.py fits the intervals' constants on adult, diamonds and beijing_air.
"""

from __future__ import annotations

import argparse
import operator
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sketchcore as sc
from benchmarks.datasets import same_bytes_rows
from benchmarks.report import print_table, verdict

TARGETS = {
    "adult": "income",
    "diamonds": "price",
    "flights": "arr_delay",
    "beijing_air": "PM2.5",
    "california_housing": "median_house_value",
    "magic_gamma": "class",
}
SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SHARES = (0.002, 0.5)
MAIN = ["count", "avg", "sum", "quantile"]
FURTHER = ["stddev", "corr", "min", "max"]


@dataclass
class Case:
    """A condition, the rows that meet it, and the columns to measure."""

    shape: str
    where: str
    chosen: np.ndarray
    x: str
    y: str
    share: float
    key: str | None = None

    def sql(self) -> str:
        x, y = f'"{self.x}"', f'"{self.y}"'
        arguments = {"count": "*", "quantile": f"{x}, {self.share}", "corr": f"{x}, {y}"}
        items = ", ".join(f'{f}({arguments.get(f, x)}) AS "{f}"' for f in MAIN + FURTHER)
        if self.key is None:
            return f"SELECT {items} FROM t WHERE {self.where}"
        return f'SELECT "{self.key}" AS key, {items} FROM t WHERE {self.where} GROUP BY 1'

    def figures(self, rows: pd.DataFrame, weight: float = 1) -> dict[str, float]:
        values = rows[self.x]
        return {
            "count": len(rows) * weight,
            "avg": values.mean(),
            "sum": values.sum(min_count=1) * weight,
            "quantile": values.quantile(self.share),
            "stddev": values.std(),
            "corr": rows[[self.x, self.y]].corr().iloc[0, 1],
            "min": values.min(),
            "max": values.max(),
        }


def random_test(column: pd.Series, rng: np.random.Generator) -> tuple[str, np.ndarray]:
    """Return a condition on one column as SQL, and the rows that meet it."""
    name, present = f'"{column.name}"', np.flatnonzero(column.notna())
    low, high = sorted(column.iloc[rng.choice(present, 2)].tolist())
    if isinstance(low, str):
        levels = sorted({low, high}) if rng.random() < 0.3 else [rng.choice([low, high])]
        listed = ", ".join("'" + level.replace("'", "''") + "'" for level in levels)
        return f"{name} IN ({listed})", column.isin(levels).to_numpy()
    if rng.random() < 0.25:
        return f"{name} BETWEEN {low!r} AND {high!r}", column.between(low, high).to_numpy()
    sign, value = rng.choice(list(SIGNS)), [low, high][rng.integers(2)]
    return f"{name} {sign} {value!r}", SIGNS[sign](column, value).to_numpy()


def cases(table: pd.DataFrame, shape: str, rng: np.random.Generator) -> Iterator[Case]:
    """Yield queries: "two" or "three" conditions, "or", "grouped", one "level", or a "cell"."""
    varying = table.columns[table.nunique() > 1]
    numbers = table[varying].select_dtypes("number").columns
    keys = [name for name in varying.drop(numbers) if table[name].nunique() <= 20]
    while shape == "cell":  # One group of a GROUP BY, as likely to be small as large.
        few = [name for name in varying if table[name].nunique() <= 110]
        names = rng.choice(few or varying, min(len(few) or 2, rng.integers(2, 4)), replace=False)
        groups = table[names].dropna().drop_duplicates()
        values = groups.iloc[[rng.integers(len(groups))]].to_dict("records")[0]
        chosen = reduce(operator.and_, (table[n] == value for n, value in values.items()))
        where = " AND ".join(f'"{name}" = {value!r}' for name, value in values.items())
        yield Case(shape, where, chosen.to_numpy(), *rng.choice(numbers, 2, replace=False), 0.5)
    while True:
        names = rng.choice(varying, 3 if shape in ("three", "or") else 2, replace=False)
        if shape == "level":
            names = [rng.choice(keys or varying)]
        texts, flags = zip(*(random_test(table[name], rng) for name in names), strict=True)
        where, chosen = " AND ".join(texts), reduce(operator.and_, flags)
        if shape == "or":
            where, chosen = "({} OR {}) AND {}".format(*texts), (flags[0] | flags[1]) & flags[2]
        if SHARES[0] <= chosen.mean() <= SHARES[1]:
            x, y = rng.choice(numbers, 2, replace=False)
            key = rng.choice(keys) if shape == "grouped" else None
            yield Case(shape, where, chosen, x, y, rng.choice([0.1, 0.5, 0.9]), key)


def outcomes(
    table: pd.DataFrame, sketch: sc.Sketch, count: int, seed: int
) -> Iterator[dict[str, Any]]:
    """Yield each figure of some random queries, with the truth and the sample's figure."""
    rng, table = np.random.default_rng(seed), table[sketch.spec.timeless.columns]
    size = same_bytes_rows(table, len(sketch.to_bytes()))
    sampled = rng.permutation(len(table)) < size
    shapes = {"two": count, "three": count, "or": count // 5, "grouped": count // 15}
    for shape, wanted in shapes.items():
        for _, case in zip(range(wanted), cases(table, shape, rng), strict=False):
            began = time.process_time()
            answer = sc.query(sketch, case.sql(), seed=seed).to_pandas()
            seconds = time.process_time() - began
            for row in answer.to_dict("records"):
                chosen = case.chosen
                if case.key:
                    column = table[case.key]
                    chosen = chosen & (
                        column.isna() if pd.isna(row["key"]) else column == row["key"]
                    )
                rows = table[[case.x, case.y]]
                sample = case.figures(rows[chosen & sampled], len(table) / size)
                for name, truth in case.figures(rows[chosen]).items():
                    yield {
                        "shape": shape,
                        "function": name,
                        "truth": truth,
                        "value": row[name],
                        "low": row[f"{name}_low"],
                        "high": row[f"{name}_high"],
                        "sample": sample[name],
                        "seconds": seconds,
                    }


def scored(runs: pd.DataFrame) -> pd.DataFrame:
    runs = runs.dropna(subset="truth")
    slack, size = 1e-9 * (runs.truth.abs() + 1), runs.truth.abs().where(runs.truth != 0)
    return runs.assign(
        exact=runs.low == runs.high,
        held=runs.truth.between(runs.low - slack, runs.high + slack),
        error=100 * (runs.value - runs.truth).abs() / size,
        sample_error=100 * (runs["sample"] - runs.truth).abs() / size,
        half_width=50 * (runs.high - runs.low) / size,
    )


def coverage(runs: pd.DataFrame) -> str:
    """Return the percentage held by all intervals, and by those of estimates alone."""
    return f"{100 * runs.held.mean():.0f} / {100 * runs.held[~runs.exact].mean():.0f}"


def report(runs: pd.DataFrame) -> list[bool]:
    plain = runs[runs["shape"].isin(["two", "three"])]
    main, counts = plain[plain.function.isin(MAIN)], plain[plain.function == "count"]
    errors = counts.groupby(["shape", "table", "seed"])[["error", "sample_error", "half_width"]]
    errors = errors.median().groupby(["shape", "table"]).median()
    names = list(runs.table.unique())
    print("Median count error in %: the sketch's, the sample's, and the interval's half-width.")
    print_table(
        ["table", "two conditions", "three conditions"],
        (
            [name, *(" / ".join(f"{e:.2f}" for e in errors.loc[n, name]) for n in ("two", "three"))]
            for name in names
        ),
    )
    print("Intervals that hold the truth in %: of all figures, and of estimates alone.")
    parts = {"these four": main, **{name: plain[plain.function == name] for name in MAIN + FURTHER}}
    for shape in ("or", "grouped"):
        parts[shape] = runs[(runs["shape"] == shape) & runs.function.isin(MAIN)]
    print_table(
        ["figures", *names],
        (
            [label, *(coverage(part[part.table == name]) for name in names)]
            for label, part in parts.items()
        ),
    )
    print(f"Median CPU seconds for eight figures, once decoded: {plain.seconds.median():.3f}")
    ratios = errors.error / errors.sample_error
    return [
        verdict("exact figures that are wrong", (runs.exact & ~runs.held).sum(), high=0),
        verdict("count error ÷ the sample's, two conditions", ratios["two"].median(), high=1 / 5),
        verdict("the same, three conditions", ratios["three"].median(), high=1 / 3),
        verdict("the same, on the worst table", ratios.max(), high=1),
        *(
            verdict(f"intervals that hold on {name}", held, low=0.85, high=0.97)
            for name, held in main.groupby("table").held.mean().items()
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--queries", type=int, default=150, help="With two, and with three.")
    parser.add_argument("--tables", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--no-crosstabs", action="store_true", help="As with format 1.")
    parser.add_argument("--save", type=Path, help="Write every figure to this CSV file.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    results = []
    for name in given.tables:
        table = pd.read_parquet(given.data / f"{name}.parquet")
        options = {"crosstabs": False} if given.no_crosstabs else {"target": TARGETS[name]}
        for seed in range(given.seeds):
            spec = sc.Spec.from_data(table, seed=seed, **options)
            figures = outcomes(table, sc.sketch(table, spec), given.queries, seed)
            results.append(pd.DataFrame(figures).assign(table=name, seed=seed))
    runs = scored(pd.concat(results, ignore_index=True))
    if given.save:
        runs.to_csv(given.save, index=False)
    sys.exit(not all(report(runs)))


if __name__ == "__main__":
    main()

"""Dashboard queries on each table, as one sketch and as a collection, beside DuckDB on the rows.

    python -m benchmarks.dashboards DATA_FOLDER [--queries 40] [--tables NAME ...] [--sql FILE]

A table's collection has 12 periods, which are runs of its rows in their order. `--sql` runs a
file's queries on flights instead, pushed by day to a service.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

import sketchcore as sc
from benchmarks.end_to_end.bench import Side
from benchmarks.questions import TARGETS, random_test
from benchmarks.report import print_table, verdict
from sketchcore.questions import Strata, Stratum
from sketchcore_service import Client

PERIODS = 12
ZONE = "America/New_York"


def queries(table: pd.DataFrame, rng: np.random.Generator, period: bool) -> Iterator[str]:
    """Yield averages, counts, shares and quantiles by one or two keys, half with a condition."""
    varying = table.drop(columns="period").select_dtypes(exclude=["datetime", "datetimetz"])
    varying = varying.loc[:, varying.nunique() > 1]
    numbers = varying.select_dtypes("number").columns
    keys = {name: f'"{name}"' for name in varying if varying[name].nunique() <= 110}
    for name in numbers.difference(list(keys)):
        keys[name] = f'floor("{name}" / {float(f"{table[name].std():.0e}")})'
    columns = [name for name in varying if name in keys]
    while True:
        *grouping, tested = rng.choice(columns, rng.integers(2, 4), replace=False)
        x = rng.choice(numbers.difference(grouping))
        figures = ["count(*)", f'avg("{x}")', f'avg("{x}")', f'sum("{x}")', f'median("{x}")']
        figures += [f"avg(CASE WHEN {random_test(table[x], rng)[0]} THEN 1 ELSE 0 END)"]
        items = [keys[name] for name in grouping]
        items[-1] = "period" if period and rng.random() < 0.5 else items[-1]
        where = f" WHERE {random_test(table[tested], rng)[0]}" * (rng.random() < 0.5)
        named = ", ".join(f"{item} AS k{at}" for at, item in enumerate(items))
        yield f"SELECT {named}, {rng.choice(figures)} AS f FROM t{where} GROUP BY ALL"


def scored(ask: Callable[[str], sc.Answer], database: Any, sql: str) -> dict[str, Any]:
    """Hold the figures of each listed group against the truth. One that has no rows counts 0."""
    answer = ask(sql)
    given = answer.to_pandas()
    whole, limited, _ = sql.replace("quantile(", "quantile_cont(").partition(" LIMIT")
    truth = database.sql(whole).df()
    keys = [name for name in truth if name not in answer.figures]
    for name in set(keys) & set(answer.times):
        given[name], truth[name] = (pd.to_datetime(t[name], utc=True) for t in (given, truth))
    given, truth = (each.astype(dict.fromkeys(keys, object)) for each in (given, truth))
    given = given[~given[keys].isin(["(other)"]).any(axis=1)]
    both = given.assign(_=0).merge(truth.assign(_=0), "left", ["_", *keys], suffixes=("", "!"))
    figures = []
    for name in answer.figures:
        value, low, high, true = (
            both[name + end].astype(float) for end in ("", "_low", "_high", "!")
        )
        is_invented = true.isna() & value.notna()
        slack = 1e-7 * (1 + true.abs())
        held = true.between(low - slack, high + slack) | (true.isna() & value.isna())
        held |= (
            is_invented & both.index.isin(answer.maybe_empty) & ((low <= 0) | ("count" not in sql))
        )
        width = (high - low) / true.abs()
        figures.append(pd.DataFrame({"held": held, "exact": ~(low < high), "width": width}))
    runs, certain = pd.concat(figures), answer.certain_ranks or 0
    last = answer.figures[-1]
    is_misranked = limited and not np.allclose(both[last + "!"][:certain], truth[last][:certain])
    return {
        "figures": len(runs),
        "estimates": (~runs.exact).sum(),
        "inside": runs.held.mean(),
        "estimates inside": runs.held[~runs.exact].mean(),
        "width": runs.width[~runs.exact].median(),
        "wrong": (runs.exact & ~runs.held).sum() + bool(is_misranked),
        "exact": answer.kind == "exact",
    }


def generated(folder: Path, names: list[str], count: int) -> Iterator[dict[str, Any]]:
    for name in names:
        table = pd.read_parquet(folder / f"{name}.parquet")
        table["period"] = np.arange(len(table)) * PERIODS // len(table)
        spec = sc.Spec.from_data(table)
        parts = [sc.sketch(rows, spec) for _, rows in table.groupby("period")]
        periods = [Stratum("a", at, at + 1, lambda s=each: s) for at, each in enumerate(parts)]
        total, database = sc.merge(parts), duckdb.connect(config={"threads": 1})
        database.register("t", table)
        for form, strata in (("sketch", None), ("collection", Strata(periods[:1], periods))):
            rng = np.random.default_rng(bool(strata))
            ask = partial(sc.query, total, strata=strata)
            for _, sql in zip(range(count), queries(table, rng, bool(strata)), strict=False):
                try:
                    yield {"table": name, "form": form, "sql": sql} | scored(ask, database, sql)
                except sc.TaskError as error:
                    print(f"Refused: {sql}: {error}")


def report(runs: pd.DataFrame) -> list[bool]:
    guessed = runs[runs.estimates > 0]
    groups = guessed.groupby(["table", "form"], sort=False)
    held, tenth = groups["estimates inside"].mean(), groups.inside.quantile(0.1)
    exact = runs.groupby(["table", "form"], sort=False).exact.mean()
    print_table(
        ["table", "form", "exact", "estimates that hold", "tenth percentile", "median width"],
        (
            [*key, *(f"{each[key]:.0%}" for each in (exact, held, tenth, groups.width.median()))]
            for key in held.index
        ),
    )
    return [
        verdict("exact figures or certain ranks that are wrong", runs.wrong.sum(), high=0),
        verdict("intervals that hold, on the worst table", held.min(), low=0.87),
        verdict("the same, on the best", held.max(), high=0.97),
        verdict("a query's groups that are inside, tenth percentile", tenth.min(), low=0.8),
    ]


def on_flights(folder: Path, file: Path) -> list[bool]:
    path, database = folder / "flights.parquet", duckdb.connect()
    database.execute(f"SET TimeZone = '{ZONE}'")
    database.register("t", pd.read_parquet(path))
    with (
        tempfile.TemporaryDirectory() as store,
        Side.of(Path(__file__).resolve().parents[1], Path(store, "ours")).service() as url,
        Client(url) as client,
    ):
        pool = client.create("flights", sc.Spec.from_data(path))
        pool.push(path, site="all", time_column="time_hour", zone=ZONE)
        texts = [
            line.rstrip("; ") for line in file.read_text().splitlines() if line[:6] == "SELECT"
        ]
        runs = pd.DataFrame(scored(pool.query, database, sql) | {"sql": sql} for sql in texts)
        seconds = []
        for _ in range(5):
            began = time.perf_counter()
            pool.query("SELECT time_hour::DATE, count(*), avg(dep_delay) FROM t GROUP BY 1")
            seconds.append(time.perf_counter() - began)
    rows = runs[~runs.exact].to_dict("records")
    print_table(["inside", "not exact"], ([f"{r['inside']:.0%}", r["sql"]] for r in rows))
    return [
        verdict("exact figures or certain ranks that are wrong", runs.wrong.sum(), high=0),
        verdict("exact answers", runs.exact.mean(), low=0.6),
        verdict("figures inside, in the worst query", runs.inside.min(), low=0.8),
        verdict("seconds for a year by day", np.median(seconds), high=0.3),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--queries", type=int, default=30)
    parser.add_argument("--tables", nargs="+", default=[*TARGETS, "pendigits", "skin"])
    parser.add_argument("--sql", type=Path, help="A file of queries on flights, one to a line.")
    parser.add_argument("--save", type=Path, help="Write each query's scores to this CSV file.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    if given.sql:
        sys.exit(not all(on_flights(given.data, given.sql)))
    runs = pd.DataFrame(generated(given.data, given.tables, given.queries))
    if given.save:
        runs.to_csv(given.save, index=False)
    sys.exit(not all(report(runs)))


if __name__ == "__main__":
    main()

"""A table with every awkward kind of column, random queries on it, and their true answers."""

import sqlite3
import warnings
from contextlib import closing

import numpy as np
import pandas as pd

import sketchcore as sc

NUMBERS = ["size", "price", "rain", "hour", "start", "end"]
CATEGORIES = ["colour", "site", "paid"]


def shop(count=3000, seed=0):
    rng = np.random.default_rng(seed)
    site = rng.choice(["north", "south", "east"], count, p=[0.6, 0.3, 0.1])
    size = rng.normal(site == "north", 1)
    start = rng.uniform(-50, 50, count).round(1)
    frame = pd.DataFrame(
        {
            "size": size,
            "price": np.exp(size + rng.normal(3, 0.5, count)).round(2),
            "rain": np.where(rng.random(count) < 0.7, 0, rng.exponential(3, count)),
            "hour": rng.binomial(7, 1 / (1 + np.exp(-size))).astype(float),
            "start": start,
            "end": start + rng.integers(0, 20, count),
            "colour": np.where(size > 1.5, "red", rng.choice(["red", "green", "o'range"], count)),
            "site": site,
            "paid": np.where(rng.random(count) < 0.3, "yes", "no"),
        }
    )
    for name in ("price", "hour", "colour"):
        frame[name] = frame[name].mask(rng.random(count) < 0.05)
    return frame


def sketch_of(frame, pilot=None, **options):
    categories = [name for name in CATEGORIES if name != options.get("by")]
    options = {"missing": "keep", "size": 32, "categories": categories, **options}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(skipped .* rows|are not levels in the spec)")
        spec = sc.Spec.from_data(frame if pilot is None else pilot, NUMBERS + categories, **options)
        return sc.sketch(frame, spec)


def literal(value):
    if pd.isna(value):
        return "NULL"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(float(value))


def random_condition(frame, rng, depth):
    if depth and rng.random() < 0.75:
        first, second = (random_condition(frame, rng, depth - 1) for _ in range(2))
        return f"{rng.choice(['', '', 'NOT '])}({first} {rng.choice(['AND', 'OR'])} {second})"
    name = rng.choice(NUMBERS + CATEGORIES * 2)
    a, b = (literal(frame[name].iloc[at]) for at in rng.integers(len(frame), size=2))
    sign, negation = rng.choice(["<", "<=", "=", "<>", ">=", ">"]), rng.choice(["", "NOT "])
    tests = [
        f'"{name}" {sign} {a}',
        f'{a} {sign} "{name}"',
        f'"{name}" {negation}IN ({a}, {b})',
        f'"{name}" {negation}BETWEEN {a} AND {b}',
        f'"{name}" IS {negation}NULL',
        f'"{name}" {sign} "{rng.choice(NUMBERS)}"' if name in NUMBERS else "site <> colour",
    ]
    return rng.choice(tests)


def random_query(frame, rng):
    """Return the SQL, its condition and keys, and how pandas computes each figure."""
    where = random_condition(frame, rng, rng.integers(3)) if rng.random() < 0.85 else "TRUE"
    keys = list(rng.choice([*CATEGORIES, "hour"], rng.choice([0, 0, 1, 2]), replace=False))
    x, y = rng.choice(NUMBERS, 2, replace=False)
    counted, share = rng.choice(list(frame)), rng.choice([0.1, 0.25, 0.9])
    figures = {
        "count(*)": len,
        f'count("{counted}")': lambda rows: rows[counted].count(),
        f'sum("{x}")': lambda rows: rows[x].sum(min_count=1),
        f'avg("{x}")': lambda rows: rows[x].mean(),
        f'min("{x}")': lambda rows: rows[x].min(),
        f'max("{x}")': lambda rows: rows[x].max(),
        f'stddev("{x}")': lambda rows: rows[x].std(),
        f'quantile("{x}", {share})': lambda rows: rows[x].quantile(share),
        f'corr("{x}", "{y}")': lambda rows: rows[[x, y]].corr().iloc[0, 1],
    }
    items = [*keys, *(f"{text} AS f{at}" for at, text in enumerate(figures))]
    grouping = f" GROUP BY {', '.join(keys)}" if keys else ""
    sql = f"SELECT {', '.join(items)} FROM t WHERE {where}{grouping}"
    return sql, where, keys, list(figures.values())


def selected(frame, where):
    """Return the rows that SQLite selects."""
    with closing(sqlite3.connect(":memory:")) as database:
        frame.reset_index(drop=True).to_sql("t", database, index_label="position")
        positions = database.execute(f"SELECT position FROM t WHERE {where}").fetchall()
    return frame.iloc[[position for (position,) in positions]]


def true_groups(frame, where, keys):
    rows = selected(frame, where)
    if not keys:
        return {(): rows}
    return {
        tuple(None if pd.isna(value) else value for value in key): group
        for key, group in rows.groupby(keys, dropna=False)
    }

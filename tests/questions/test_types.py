"""Values keep their types, and what is marked exact is what DuckDB finds in the rows."""

import datetime as dt
import math
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sketchcore as sc
from sketchcore.questions.figures import Group, SketchQuery
from sketchcore.questions.reporting import QuestionOptions


def sketched(rows, read=None, **options):
    return sc.sketch(rows, sc.Spec.from_data(rows, size=16, read=read, **options))


def exact_rows(sketch, sql):
    answer = sc.query(sketch, sql)
    assert answer.kind == "exact"
    kept = [not name.endswith(("_low", "_high")) for name in answer.columns]
    return [
        tuple(cell for cell, keep in zip(row, kept, strict=True) if keep) for row in answer.rows
    ]


def count(sketch, condition):
    return exact_rows(sketch, f"SELECT count(*) FROM t WHERE {condition}")[0][0]


def test_by_default_every_row_and_every_usable_column_is_in_the_sketch():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"x": rng.normal(size=600), "y": rng.normal(size=600), "g": ["a", "b"] * 300}
    )
    with_gaps = rows.mask(rng.random(rows.shape) < 0.15)
    for pilot in (rows, with_gaps):
        sketch = sc.sketch(with_gaps, sc.Spec.from_data(pilot, size=16))
        assert exact_rows(sketch, "SELECT count(*), count(x), count(g)") == [
            (600, with_gaps.x.count(), with_gaps.g.count())
        ]
        means = dict(zip(sketch.spec.coordinates, sketch.mean, strict=True))
        assert [means["x"], means["y"]] == pytest.approx(with_gaps[["x", "y"]].mean().tolist())
        description = sc.describe(sketch)
        assert description.inexact_correlations == {}
        np.testing.assert_allclose(description.corr(), with_gaps[["x", "y"]].corr(), atol=1e-12)
    assert sketched(with_gaps, all_columns=False).count == 600
    assert sc.Spec.from_data(rows, missing="skip", size=16).columns == ["x", "y", "g"]


def test_no_figure_is_exact_where_rows_were_skipped():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(size=600), "y": rng.normal(size=600)})
    rows.loc[rows.x > 0.5, "y"] = np.nan
    with pytest.warns(sc.SketchWarning, match="skipped"):
        sketch = sketched(rows, missing="skip")
        answer = sc.query(sketch, "SELECT count(*), sum(x), avg(x), min(x), max(x), stddev(x)")
    assert answer.kind == sc.describe(sketch).kind == "estimate"
    truths = 600, *rows.x.agg(["sum", "mean", "min", "max", "std"])
    lows, highs = answer.rows[0][1::3], answer.rows[0][2::3]
    for truth, low, high in zip(truths, lows, highs, strict=True):
        assert low <= truth <= (math.inf if high is None else high)


@pytest.mark.parametrize("form", ["datetime64", "date", "iso", "day-first"])
@pytest.mark.parametrize("role", ["categories", "by"])
def test_dates_compare_as_dates(form, role):
    days = pd.Series(pd.date_range("2023-12-28", periods=20).repeat(np.arange(1, 21)))
    rows = pd.DataFrame({"day": days.dt.date if form == "date" else days, "x": 1.5})
    if form in ("iso", "day-first"):
        rows = rows.to_csv(index=False, date_format=None if form == "iso" else "%d/%m/%Y").encode()
    sketch = sketched(rows, **{role: "day"})
    assert count(sketch, "day BETWEEN '2024-01-01' AND '2024-01-05'") == 5 + 6 + 7 + 8 + 9
    assert count(sketch, "day = DATE '2024-01-02'") == 6
    with pytest.raises(sc.TaskError, match="'soon'"):
        sc.query(sketch, "SELECT count(*) WHERE day > 'soon'")


def test_dates_that_could_be_read_in_two_ways_are_a_question():
    text = b"day,x\n01/02/2024,1\n03/02/2024,2\n"
    with pytest.raises(sc.DataError, match="two ways"):
        sketched(text, categories="day")
    sketch = sketched(text, sc.ReadOptions(time_format="day-first"), categories="day")
    assert count(sketch, "day > '2024-02-02'") == 1


def test_an_integer_category_compares_as_integers_however_a_file_prints_it():
    rows = pd.DataFrame({"month": np.arange(624) % 12 + 1})
    spec = sc.Spec.from_data(rows, categories="month", size=16)
    for table in (rows, rows.astype(float), rows.astype(float).to_csv(index=False).encode()):
        sketch = sc.sketch(table, spec)
        assert count(sketch, "month >= '6'") == count(sketch, "month >= 6") == 364
        assert exact_rows(sketch, "SELECT month, count(*) GROUP BY 1")[8:10] == [(9, 52), (10, 52)]


@pytest.mark.parametrize(
    "options", [{}, {"categories": "code"}, {"columns": "code"}, {"by": "code"}]
)
def test_text_codes_stay_apart(options):
    rows = pd.DataFrame({"code": ["250.0", "250.00"] * 20, "x": 1.5})
    tables = [rows]
    if {"categories", "by"} & set(options):
        tables.append(rows.to_csv(index=False).encode())
    for table in tables:
        groups = exact_rows(sketched(table, **options), "SELECT code, count(*) GROUP BY 1")
        assert groups == [("250.0", 20), ("250.00", 20)]


def test_text_that_was_sketched_as_a_number_is_not_compared_as_text():
    sketch = sketched(pd.DataFrame({"v": [f"1.{minor}" for minor in range(600)]}))
    assert exact_rows(sketch, "SELECT min(v)") == [(1.0,)]
    with pytest.raises(sc.TaskError, match='categories="v"'):
        sc.query(sketch, "SELECT count(*) WHERE v = '1.10'")


def test_integers_past_the_floats_are_told_apart_or_refused():
    rows = pd.DataFrame({"n": [2**53, 2**53 + 1] * 50})
    for table in (rows, rows.to_csv(index=False).encode()):
        assert count(sketched(table), f"n = {2**53 + 1}") == 50
    many = sketched(pd.DataFrame({"n": 2**53 + np.arange(600)}))
    for sql in (f"SELECT count(*) WHERE n = {2**53 + 1}", "SELECT n, count(*) GROUP BY n"):
        with pytest.raises(sc.TaskError, match='categories="n"'):
            sc.query(many, sql)


@pytest.mark.parametrize("options", [{}, {"by": "g"}])
def test_empty_text_is_not_null(tmp_path, options):
    pq.write_table(pa.table({"g": ["a", "b", "", None] * 25, "x": [1.5] * 100}), tmp_path / "t")
    sketch = sc.Sketch.from_bytes(sketched(tmp_path / "t", **options).to_bytes())
    assert (count(sketch, "g IS NULL"), count(sketch, "g = ''"), count(sketch, "g <> 'a'")) == (
        25,
        25,
        50,
    )
    assert exact_rows(sketch, "SELECT g, count(*), count(g) GROUP BY g") == [
        ("", 25, 25),
        ("a", 25, 25),
        ("b", 25, 25),
        (None, 25, 0),
    ]


@pytest.mark.parametrize("pilot", ["float64", "float32"])
def test_prices_are_the_same_in_either_float(pilot):
    rows = pd.DataFrame({"price": [9.99, 19.99, 29.99] * 200})
    spec = sc.Spec.from_data(rows.astype(pilot), size=16)
    wide, narrow = sc.sketch(rows, spec), sc.sketch(rows.astype("float32"), spec)
    assert wide.close_to(narrow)
    assert wide.close_to(sc.sketch(rows.to_numpy("float32"), spec))
    assert count(wide + narrow, "price = 9.99") == count(wide + narrow, "price >= 29.99") == 400


@pytest.mark.parametrize(
    "call", ["quantile()", "corr(x)", "corr()", "sum()", "median()", "quantile(x)"]
)
def test_a_call_that_lacks_an_argument_is_refused(call):
    with pytest.raises(sc.TaskError):
        sc.query(sketched(pd.DataFrame({"x": [1.0, 2.0]})), f"SELECT {call} FROM t")


def test_a_query_says_why_a_column_was_left_out():
    sketch = sketched(pd.DataFrame({"note": np.nan, "x": [1.5] * 300}))
    with pytest.raises(sc.TaskError, match="left out of the sketch, since it has no value"):
        sc.query(sketch, "SELECT count(note)")


DAY, NOON = dt.date(2023, 12, 29), dt.datetime(2024, 1, 1, 12)
# Each column's type, the values that it draws from, and further constants to compare it with.
COLUMNS = {
    "small": (pa.int8(), [-3, 0, 1, 2, 10], ["4", "2.5", "'2'"]),
    "wide": (pa.int64(), list(range(0, 3000, 7)), ["1500"]),
    "big": (pa.int64(), [2**53, 2**53 + 1, -(2**62), 5], [str(2**53 + 2)]),
    "month": (pa.uint16(), list(range(1, 13)), ["'6'", "6.5", "13"]),
    "real": (pa.float64(), np.random.default_rng(0).normal(size=200).tolist(), ["0", "0.5"]),
    "price": (pa.float32(), [0.1, 3.3, 9.99, 19.99, 1234.56], ["10"]),
    "volts": (pa.float32(), [3.3, *np.random.default_rng(1).gamma(3, size=20)], ["3"]),
    "money": (pa.decimal128(9, 2), [Decimal(v) for v in ("0.10", "2.50", "7.00")], ["7"]),
    "flag": (pa.bool_(), [True, False], ["'true'"]),
    "word": (pa.string(), ["a", "B", "", "b c", "é", "NA", "None", "10", "9"], ["'aa'"]),
    "code": (pa.string(), ["250", "250.0", "250.00", "1.10", "1.1", "007"], ["'3'"]),
    "coded": (pa.dictionary(pa.int8(), pa.string()), ["x", "y", "true"], ["'z'"]),
    "day": (pa.date32(), [DAY + dt.timedelta(n) for n in range(6)], ["DATE '2024-01-01'"]),
    "moment": (
        pa.timestamp("us"),
        [NOON + dt.timedelta(hours=6 * n) for n in range(6)],
        ["'2024-01-02'"],
    ),
    "instant": (
        pa.timestamp("s", "Asia/Tokyo"),
        [NOON.replace(tzinfo=dt.UTC, day=n) for n in (1, 2, 3)],
        ["'2024-01-02 21:00:00+09:00'"],
    ),
    "clock": (pa.time64("us"), [dt.time(9), dt.time(10, 30), dt.time(23)], ["'10:00:00'"]),
}
CATEGORIES = ["month", "day", "moment", "instant", "clock"]
NUMBERS = ["small", "wide", "real", "price", "volts", "money"]


def random_table(rng, rows):
    columns = {}
    for name, (dtype, values, _) in COLUMNS.items():
        gaps = rng.random(rows) < rng.choice([0, 0, 0.2])
        cells = [None if gap else values[rng.integers(len(values))] for gap in gaps]
        columns[name] = pa.array(cells, dtype)
    return pa.table(columns)


def random_condition(rng, depth=0):
    if depth < 2 and rng.random() < 0.3:
        first, second = random_condition(rng, depth + 1), random_condition(rng, depth + 1)
        return rng.choice([f"({first} AND {second})", f"({first} OR {second})", f"NOT ({first})"])
    name = rng.choice(list(COLUMNS))
    _, values, others = COLUMNS[name]

    def constant():
        if rng.random() < 0.25:
            return rng.choice(others)
        value = values[rng.integers(len(values))]
        if name == "volts":
            return "3.3"
        return str(value) if isinstance(value, int | float | Decimal) else f"'{value}'"

    one, operator = constant(), rng.choice(["=", "<>", "<", "<=", ">", ">="])
    # DuckDB gives the constants of one list a common type, so each list has one kind.
    two = next(c for c in iter(constant, None) if (c[0] == "'") == (one[0] == "'"))
    return rng.choice(
        [f"{name} {operator} {one}"] * 3
        + [f"{name} IN ({one}, {two})", f"{name} BETWEEN {one} AND {two}", f"{name} IS NULL"]
    )


def figures_without_a_decode(sketch, sql):
    """Yield each group's key and the figures that are marked exact there. None needs a decode."""
    question = SketchQuery(sketch, sql, QuestionOptions())
    for key in question.groups():
        group = Group(question, key)
        figures = {
            at: group.without_decode(each) for at, each in enumerate(question.query.aggregates)
        }
        exact = {at: f.value for at, f in figures.items() if f and not f.low < f.high}
        yield tuple(label_of(each.cell) for each in key), exact


def label_of(value):
    if isinstance(value, bool):
        return str(value).lower()
    return value if value is None else str(value)


@pytest.mark.parametrize("seed", range(6))
def test_every_figure_that_is_marked_exact_is_duckdbs(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table, by = random_table(rng, 400), [None, "word", "day"][seed % 3]
    pq.write_table(table, tmp_path / "t.parquet")
    options = {"by": by, "categories": [name for name in CATEGORIES if name != by], "size": 8}
    spec = sc.Spec.from_data(table, **options)
    assert len(spec.columns) + bool(by) == len(COLUMNS)
    # Later rows have gaps where the pilot had none.
    later = random_table(rng, 100)
    sketch = sc.sketch(tmp_path / "t.parquet", spec) + sc.sketch(later, spec)
    sketch = sc.Sketch.from_bytes(sketch.to_bytes())
    database = duckdb.connect(config={"threads": 1})
    database.from_arrow(pa.concat_tables([table, later])).create("t")
    database.execute("SET TimeZone = 'UTC'")
    checked = 0
    for _ in range(120):
        number, other = rng.choice(NUMBERS, 2, replace=False)
        figures = ["count(*)", f"count({rng.choice(list(COLUMNS))})", f"corr({number}, {other})"]
        figures += [f"{each}({number})" for each in ("sum", "avg", "min", "max", "stddev")]
        keys = [name for name in COLUMNS if name not in (*NUMBERS, "instant")]
        keys = rng.choice(keys, rng.integers(2), replace=False).tolist()
        rest = f" FROM t WHERE {random_condition(rng)}" if rng.random() < 0.8 else " FROM t"
        rest += f" GROUP BY {', '.join(keys)}" if keys else ""
        sql = f"SELECT {', '.join([*keys, *figures])}{rest}"
        truths = {
            tuple(map(label_of, row[: len(keys)])): row[len(keys) :]
            for row in database.execute(sql).fetchall()
        }
        found = dict(figures_without_a_decode(sketch, sql))
        assert set(truths) <= set(found), sql
        for key, exact in found.items():
            for at, value in exact.items():
                truth = truths.get(key, (0, 0, *[None] * 6))[at]
                truth = math.nan if truth is None else float(truth)
                slack = 1e-4 if "price" in figures[at] else 1e-9  # DuckDB sums 9.9899998.
                assert value == pytest.approx(truth, rel=slack, abs=slack, nan_ok=True), (
                    sql,
                    key,
                    at,
                )
                checked += 1
    assert checked > 500

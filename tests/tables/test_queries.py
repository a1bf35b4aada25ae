import sqlite3
import traceback
from contextlib import closing
from uuid import UUID

import adbc_driver_postgresql.dbapi
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import sketchcore as sc
from sketchcore import DataError
from sketchcore.tables import ColumnSelection, ReadOptions, open_table
from tests.postgresql import PASSWORD, postgresql  # noqa: F401
from tests.tables.reading import (
    assert_sketches_as_parquet,
    read,
    read_in_partitions,
    read_labels,
    read_times,
)

SQL = "select * from sales;"
MANY = pa.table({"a": np.arange(120_000.0)})


class Exporter:
    """An object that offers only the Arrow stream interface."""

    def __init__(self, rows):
        self.__arrow_c_stream__ = rows.__arrow_c_stream__


def in_sqlite(frame, path=":memory:"):
    connection = sqlite3.connect(path)
    frame.to_sql("sales", connection, index=False)
    return connection


def filtered_dataset(frame, folder):
    pd.concat([frame, frame.assign(share=2.0)]).to_parquet(folder / "t.parquet", index=False)
    return ds.dataset(folder).filter(ds.field("share") < 2)


OBJECTS = {
    "LazyFrame": lambda f, _: pl.from_pandas(f).lazy(),
    "dataset": filtered_dataset,
    "scanner": lambda f, _: ds.dataset(pa.table(f)).scanner(),
    "relation": lambda f, _: duckdb.connect().from_arrow(pa.table(f)),
    "Arrow stream": lambda f, _: Exporter(pa.table(f)),
    "DB-API cursor": lambda f, _: in_sqlite(f).execute(SQL),
    "DuckDB cursor": lambda f, _: duckdb.connect().register("sales", f).execute(SQL),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_object_sketches_as_the_same_rows_in_parquet(tmp_path, frame, numbers, name):
    assert_sketches_as_parquet(lambda: OBJECTS[name](frame, tmp_path), frame)
    shipped, _ = read_in_partitions(OBJECTS[name](frame, tmp_path), list(frame)[1:], 1000)
    np.testing.assert_array_equal(shipped, numbers)


def test_database_files_sketch_as_parquet_and_are_not_written_to(tmp_path, frame):
    in_sqlite(frame, tmp_path / "a #1.db").close()
    with duckdb.connect(tmp_path / "b.duckdb") as connection:
        connection.from_df(frame).create("sales")
    for path in (tmp_path / "a #1.db", tmp_path / "b.duckdb"):
        with pytest.raises(DataError, match=r"(?i)read.?only"):
            read(path, sql="delete from sales")
        assert_sketches_as_parquet(lambda path=path: path, frame, sql=SQL)
        with pytest.raises(DataError, match="needs a query") as caught:
            read(path)
        assert [option.name for option in caught.value.advice] == ["sql"]
        for options, cause in (({"sql": SQL}, "not opened here"), ({}, "a database, not a table")):
            with pytest.raises(DataError, match=cause):
                read(open_table(path, ReadOptions(**options), vet=lambda _: None))


def test_query_on_what_is_no_database_is_refused(frame):
    with pytest.raises(DataError, match="takes no query"):
        read(frame, sql=SQL)


def test_repeated_names_in_a_result_are_not_merged():
    with (
        closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(DataError, match="2 col"),
    ):
        read(connection.execute("select 1 as a, 2 as a"))


def count_after_a_spec(source):
    return sc.sketch(source, sc.Spec.from_data(source, "a", size=8)).count


@pytest.mark.parametrize(
    "make",
    [
        lambda: (batch for batch in MANY.to_batches(7000)),
        lambda: iter(MANY.to_batches(7000)),
        lambda: map(pa.table, MANY.to_batches(7000)),
        lambda: MANY.to_reader(7000),
        lambda: [MANY[:20_000], MANY[20_000:].to_reader(7000)],
        lambda: pl.from_arrow(MANY).lazy(),
        lambda: duckdb.connect().from_arrow(MANY),
        lambda: ds.dataset(MANY),
        lambda: open_table(pl.from_arrow(MANY).lazy()),
    ],
)
def test_spec_and_then_sketch_of_one_object_count_each_row_once(make):
    assert count_after_a_spec(make()) == len(MANY)


def test_iterator_gives_its_rows_to_one_pass_only():
    reader = MANY.to_reader(7000)
    assert count_after_a_spec(reader) == len(MANY)
    with pytest.raises(DataError, match="no rows"):
        count_after_a_spec(reader)


@pytest.mark.parametrize(
    "make",
    [
        lambda: in_sqlite(MANY.to_pandas()).execute(SQL),
        lambda: (in_sqlite(MANY.to_pandas()).execute(SQL) for _ in range(2)),
        lambda: duckdb.connect().from_arrow(MANY.to_reader(7000)),
        lambda: Exporter(MANY.to_reader(7000)),
    ],
)
def test_rows_that_a_spec_used_up_are_an_error_and_not_a_smaller_sketch(make):
    with pytest.raises(DataError, match=r"as for a spec|Cannot read the"):
        count_after_a_spec(make())


def test_sample_of_a_sorted_query_covers_all_of_it():
    sample = open_table(pl.from_arrow(MANY).lazy()).sample(ColumnSelection(("a",)), 2000)
    assert abs(sample.numbers.mean() / len(MANY) - 0.5) < 0.03


def test_cursor_keeps_its_rows_while_its_dates_are_worked_out():
    days = pd.DataFrame({"t": ["01/02/2024"] * 70_000 + ["13/02/2024"]})
    times = read_times(in_sqlite(days).execute(SQL), "t", time_format="day-first")
    assert (len(times), times[0]) == (70_001, "2024-02-01 00:00:00")


def test_postgresql_sketches_as_parquet(postgresql, frame):  # noqa: F811
    exact = 'select city, "unit price"::numeric(12, 2), items, share from sales'
    with (
        adbc_driver_postgresql.dbapi.connect(postgresql) as connection,
        connection.cursor() as cursor,
    ):
        cursor.adbc_ingest("sales", pa.table(frame), "replace")
        connection.commit()
        assert_sketches_as_parquet(lambda: (cursor.execute(exact), cursor)[1], frame)
    with pytest.raises(DataError, match="read-only"):
        read(postgresql, sql="delete from sales returning *")
    for sql in (SQL, exact):
        assert_sketches_as_parquet(lambda: postgresql, frame, sql=sql)
    instant = "select '2024-03-02 02:00Z'::timestamptz as t"
    assert read_times(postgresql, "t", "America/New_York", sql=instant) == ["2024-03-01 21:00:00"]


TYPED = '''select 12.34::money as "a ""price""", n::numeric / 2 as half,
    ('10.0.0.' || n)::inet as ip,
    ('00000000-0000-0000-0000-00000000000' || n)::uuid as id, to_jsonb(n) as json,
    ';--' as text from generate_series(0, 1) n'''


@pytest.mark.parametrize("end", ["", ";", " -- why", "; -- why\n", " /* a; b */ ;\n"])
def test_postgresql_values_are_as_it_prints_them(postgresql, end):  # noqa: F811
    options = {"sql": TYPED + end}
    assert read(postgresql, ['a "price"', "half"], **options).tolist() == [[12.34, 0], [12.34, 0.5]]
    assert read_labels(postgresql, "ip", **options) == ["10.0.0.0", "10.0.0.1"]
    assert read_labels(postgresql, "id", **options) == [str(UUID(int=n)) for n in (0, 1)]
    assert read_labels(postgresql, "json", **options) == ["0", "1"]
    assert read_labels(postgresql, "text", **options) == [";--"] * 2
    assert read(postgresql, sql=f"select 1{end}").tolist() == [[1]]


def test_adbc_cursor_gives_right_rows_or_none(postgresql):  # noqa: F811
    with (
        adbc_driver_postgresql.dbapi.connect(postgresql) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute(TYPED)
        with pytest.raises(DataError, match=r"Select it as .*::numeric"):
            read(cursor)
        cursor.execute(TYPED.replace("::money", "::money::numeric"))
        assert len(set(read_labels(cursor, "ip"))) == 2
        cursor.execute("select generate_series(1, 5)")
        cursor.fetchone()
        with pytest.raises(DataError, match="Execute it again"):
            read(cursor)


@pytest.mark.parametrize(
    ("old", "new", "sql"),
    [
        ("", "", None),
        ("", "", "select nothing"),
        ("", "", "select 1 / (200000 - n) as a from generate_series(1, 200000) n"),
        ("tests:", "nobody:", SQL),
        (PASSWORD, f"x/{PASSWORD}", SQL),
        (PASSWORD, f"x@{PASSWORD}", SQL),
        (PASSWORD, f"x?{PASSWORD}", SQL),
        (PASSWORD, f"%zz{PASSWORD}", SQL),
        (PASSWORD, f"x {PASSWORD}", SQL),
        ("/postgres", f"/postgres?password=%zz{PASSWORD}", SQL),
        ("/postgres", f"/postgres?password=x&{PASSWORD}", SQL),
        ("postgresql:", "mysql:", SQL),
        ("postgresql:", "jdbc:postgresql:", SQL),
        ("postgresql://tests:", "user=tests password=", SQL),
    ],
)
def test_password_is_in_no_error(postgresql, old, new, sql):  # noqa: F811
    url = new.join(postgresql.rsplit(old, 1)) if old else postgresql
    with pytest.raises(DataError) as caught:
        read(url, sql=sql)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))

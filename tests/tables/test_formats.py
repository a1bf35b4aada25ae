import gzip
import io
import json
import os
import threading
import tracemalloc
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal

from sketchcore import DataError
from sketchcore.tables import ColumnSelection, Expected, label_text, open_table
from tests.tables.reading import read, read_in_partitions, read_labels

NAMES = ["unit price", "items", "share"]


def arrow_stream(frame):
    table, sink = pa.table(frame), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, 70)
    return sink.getvalue()


def written(write):
    def content(frame):
        write(frame, sink := io.BytesIO())
        return sink.getvalue()

    return content


ENCODED = {
    "csv": lambda f: f.to_csv(index=False).encode(),
    "parquet": lambda f: f.to_parquet(row_group_size=70),
    "gzipped parquet": lambda f: gzip.compress(f.to_parquet()),
    "json lines": lambda f: f.to_json(orient="records", lines=True).encode(),
    "json array": lambda f: f.to_json(orient="records", indent=2).encode(),
    "json under a key": lambda f: json.dumps({"rows": f.to_dict("records")}).encode(),
    "json lists": lambda f: f.to_json(orient="values").encode(),
    "json lines of lists": lambda f: "\n".join(map(json.dumps, f.to_numpy().tolist())).encode(),
    "json pages": lambda f: "\n".join(
        json.dumps({"data": f[at : at + 100].to_dict("records"), "next": {"at": [at]}, "n": at})
        for at in range(0, 300, 100)
    ).encode(),
    "arrow stream": arrow_stream,
    "arrow streams joined": lambda f: arrow_stream(f[:100]) + arrow_stream(f[100:]),
    "arrow file with pandas' index": written(
        lambda f, sink: pyarrow.feather.write_feather(f.set_axis(f.index**2), sink)
    ),
    "arrow file": written(pyarrow.feather.write_feather),
    "npy": written(lambda f, sink: np.save(sink, np.ascontiguousarray(f[NAMES]))),
    "npy by column": written(lambda f, sink: np.save(sink, np.asfortranarray(f[NAMES], ">f8"))),
}


def piped(content):
    reader, writer = os.pipe()

    def feed():
        with os.fdopen(writer, "wb") as file:
            file.write(content)

    threading.Thread(target=feed, daemon=True).start()
    return os.fdopen(reader, "rb")


@pytest.mark.parametrize("name", ENCODED)
def test_format_is_known_by_content_in_a_file_a_body_or_a_pipe(tmp_path, frame, numbers, name):
    content = ENCODED[name](frame)
    (tmp_path / "table").write_bytes(content)
    with piped(content) as pipe:
        for source in (tmp_path / "table", io.BytesIO(content), pipe):
            assert_array_equal(read(source), numbers)


@pytest.mark.parametrize("name", ENCODED)
def test_damaged_file_reads_or_fails_with_a_data_error(frame, name):
    content = ENCODED[name](frame)
    rng = np.random.default_rng(0)
    refused = 0
    for at in rng.integers(1, len(content), 20):
        for damaged in (content[:at], content[:at] + rng.bytes(8) + content[at + 8 :]):
            try:
                read(damaged)
            except DataError as error:
                assert "the data" in str(error)
                refused += 1
    assert refused >= 10


IN_MEMORY = {
    "DataFrame": lambda f: f,
    "nullable DataFrame": lambda f: f.convert_dtypes(),
    "DataFrame of text": lambda f: f.astype(str),
    "Arrow table": lambda f: pa.Table.from_batches(pa.table(f).to_batches(70)),
    "Arrow reader": lambda f: pa.table(f).to_reader(70),
    "Arrow table with pandas' index": lambda f: pa.Table.from_pandas(f.set_axis(f.index**2)),
    "Polars DataFrame": lambda f: pl.from_pandas(f),
    "array": lambda f: f[NAMES].to_numpy(),
    "record array": lambda f: f.to_records(index=False),
    "list of rows": lambda f: f.to_numpy().tolist(),
    "list of dicts": lambda f: f.to_dict("records"),
    "dict of columns": lambda f: f.to_dict("list"),
    "list of tables": lambda f: [f[:100], f[:0], pa.table(f[100:][f.columns[::-1]])],
    "iterator": lambda f: (f[at : at + 70] for at in range(0, 300, 70)),
}


@pytest.mark.parametrize("name", IN_MEMORY)
def test_rows_in_memory_read_whole_and_in_partitions(frame, numbers, name):
    assert_array_equal(read(IN_MEMORY[name](frame)), numbers)
    names = [
        n for n, kind in open_table(IN_MEMORY[name](frame)).columns.items() if kind == "number"
    ]
    assert_array_equal(read_in_partitions(IN_MEMORY[name](frame), names, 1000)[0], numbers)


def test_array_is_not_copied_and_is_taken_by_position_only_without_names():
    rows = np.arange(12, dtype=np.float32).reshape(4, 3)
    block = open_table(rows).first_block(ColumnSelection(("a", "b", "c")))
    assert np.shares_memory(block.numbers, rows)
    assert_array_equal(read(rows, ["x2", "x0"]), rows[:, [2, 0]])
    with pytest.raises(DataError, match='no column "a"'):
        read(rows, ["a", "b"])


def test_masked_values_are_missing():
    assert_array_equal(read(np.ma.masked_equal([[1, 2], [3, 9]], 9)), [[1, 2], [3, np.nan]])


@pytest.mark.parametrize("source", [np.zeros(3), np.zeros((2, 2), complex), 5, None, [[1], [1, 2]]])
def test_what_is_no_table_is_refused(source):
    with pytest.raises(DataError):
        read(source)


def test_word_in_a_dataframe_is_found_on_its_row():
    with pytest.raises(DataError, match='row 3: column "a" holds "oops"'):
        read(pd.DataFrame({"a": [1.5, None, "oops", 2], "b": 1}))


def test_decimal_boolean_and_null_parquet_values_are_numbers(tmp_path):
    columns = {"d": [Decimal("0.1"), None], "b": [None, True], "i": pa.array([3, None], pa.int8())}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert_array_equal(read(tmp_path / "t.parquet"), [[0.1, np.nan, 3], [np.nan, 1, np.nan]])


def test_one_value_is_one_label_in_any_type():
    ones = [1, 1.0, "1", "1.0", np.float32(1), np.int8(1), Decimal("1.00")]
    assert {label_text(one) for one in ones} == {"1"}
    assert {label_text(none) for none in (None, np.nan, " ")} == {None}
    frame = pd.DataFrame({"f": np.float32([0.1, np.nan]), "c": pd.Categorical([None, "NA"])})
    assert (read_labels(frame, "f"), read_labels(frame, "c")) == (["0.1", None], [None, "NA"])


def test_json_values_may_change_type_or_be_absent():
    lines = b'{"a": 1, "b": 2}\n\n{"b": "2.5"}\n{"a": true, "b": NaN}\n'
    assert_array_equal(read(lines, ["a", "b"]), [[1, 2], [np.nan, 2.5], [1, np.nan]])
    with pytest.raises(DataError, match="line 5 is not a JSON object"):
        read(lines + b"{oops\n")


@pytest.mark.parametrize("group_rows", [700, 50_000])
def test_parquet_partitions_cover_each_row_once(tmp_path, monkeypatch, group_rows):
    monkeypatch.setattr("sketchcore.tables.formats.parquet._SLICE_ROWS", 1000)
    values = np.arange(50_000.0)
    pq.write_table(pa.table({"a": values}), tmp_path / "t.parquet", row_group_size=group_rows)
    found, partitions = read_in_partitions(tmp_path / "t.parquet", ["a"], 20_000)
    assert partitions >= 4
    assert_array_equal(found.ravel(), values)


@pytest.mark.parametrize("groups", [1, 400])
def test_memory_does_not_grow_with_the_rows_of_a_parquet_file(tmp_path, groups):
    rows = 4_000_000
    values = pa.table({"a": np.random.default_rng(0).random(rows)})
    pq.write_table(
        values, tmp_path / "t.parquet", row_group_size=rows // groups, compression="none"
    )
    before, peak = pa.total_allocated_bytes(), 0
    tracemalloc.start()
    for _ in open_table(tmp_path / "t.parquet").blocks(ColumnSelection(("a",))):
        peak = max(peak, pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert peak < values.nbytes / 2


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_is_read_by_whole_chunks(tmp_path, numbers, version):
    group = zarr.open_group(tmp_path / "t.zarr", zarr_format=version)
    array = group.create_array("rows", data=numbers, chunks=(50, 2))
    for source in (tmp_path / "t.zarr", tmp_path / "t.zarr" / "rows", array):
        found, partitions = read_in_partitions(source, ["x0", "x1", "x2"], 1000)
        assert partitions == 6
        assert_array_equal(found, numbers)


def test_pickles_are_never_loaded(tmp_path, numbers):
    np.save(tmp_path / "t.npy", numbers.astype(object), allow_pickle=True)
    zarr.create_array(tmp_path / "t.zarr", data=numbers, zarr_format=2)
    metadata = tmp_path / "t.zarr" / ".zarray"
    metadata.write_text(
        json.dumps(json.loads(metadata.read_text()) | {"filters": [{"id": "pickle"}]})
    )
    for name, cause in (("t.npy", "object values"), ("t.zarr", "pickle")):
        with pytest.raises(DataError, match=cause):
            read(tmp_path / name)


def test_slow_pipe_gives_its_rows_before_it_ends():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as pipe, os.fdopen(writer, "wb", buffering=0) as feed:
        blocks = open_table(pipe).blocks(ColumnSelection(("a", "b")))
        feed.write(b"a,b\n1,2\n3,")
        assert_array_equal(next(blocks).numbers, [[1, 2]])
        feed.write(b"4\n")
        assert_array_equal(next(blocks).numbers, [[3, 4]])


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("orient", ["columns", "split", "table", "index", "wrapped"])
def test_json_object_around_a_table_is_not_taken_for_a_row(frame, orient, indent):
    text = frame.to_json(orient=orient.replace("wrapped", "records"), indent=indent)
    text = f'{{"count": 300, "results": {text}}}' if orient == "wrapped" else text
    with pytest.raises(DataError, match='orient="records"'):
        read(text.encode())


def test_tiny_row_groups_and_files_are_joined_into_blocks(tmp_path, frame, numbers):
    for at in range(0, len(frame), 30):
        frame[at : at + 30].to_parquet(tmp_path / f"{at:03}.parquet", row_group_size=7)
    (block,) = open_table(tmp_path).blocks(ColumnSelection(tuple(frame)[1:], ("city",)))
    np.testing.assert_array_equal(block.numbers, numbers)
    assert block.labels["city"].as_text().tolist() == frame["city"].tolist()


def test_pandas_chunked_readers_are_iterators_of_tables():
    chunks = pd.read_csv(io.StringIO("read,b\n1,2\n3,4\n5,6\n"), chunksize=2)
    assert_array_equal(read(chunks), [[1, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize("name", ["parquet", "arrow file", "npy", "json array"])
def test_joined_files_that_would_show_only_one_part_are_refused(frame, name):
    with pytest.raises(DataError, match=r"joined end to end|more after the array's end"):
        read(ENCODED[name](frame) * 2)


def test_pages_whose_rows_come_after_other_keys_are_not_counted_as_rows():
    page = json.dumps({"page": 1, "data": [{"x": 1}, {"x": 2}]})
    with pytest.raises(DataError, match='"data" holds lists of rows'):
        open_table(f"{page}\n{page}".encode()).numeric_columns()


def test_parquet_footers_total_does_not_overrule_its_row_groups():
    content = pd.DataFrame({"a": np.arange(6.0)}).to_parquet()
    # In the footer's Thrift, the total of 6 comes just before a list of one row group.
    assert content.count(b"\x16\x0c\x19\x1c") == 1
    content = content.replace(b"\x16\x0c\x19\x1c", b"\x16\x00\x19\x1c")
    assert pq.read_metadata(io.BytesIO(content)).num_rows == 0
    assert read(content).ravel().tolist() == list(range(6))


def test_bytes_and_uuids_are_labels_that_stay_apart():
    ids = [uuid.UUID(int=1), uuid.UUID(int=2), None]
    table = pa.table({"id": pa.array(ids, pa.uuid()), "raw": [b"\0a", b"a\0", b"a"]})
    assert read_labels(table, "id") == [str(ids[0]), str(ids[1]), None]
    assert read_labels(table, "raw") == ["\\x0061", "\\x6100", "a"]


TRIPS = [
    {"fare": 5, "trip": {"km": 1, "to": {"zone": "A", "lat": 40.5}}},
    {"fare": 6, "trip": None},
    {"fare": 7, "trip": {"km": 2.5, "to": None}},
]
NESTED = {
    "list of dicts": lambda: TRIPS,
    "DataFrame": lambda: pd.DataFrame(TRIPS),
    "Polars": lambda: pl.DataFrame(pa.Table.from_pylist(TRIPS)),
    "Parquet": lambda: pd.DataFrame(TRIPS).to_parquet(),
    "JSON": lambda: json.dumps(TRIPS).encode(),
    "JSON Lines": lambda: "\n".join(map(json.dumps, TRIPS)).encode(),
    "numbers as text": lambda: "\n".join(map(json.dumps, TRIPS)).replace("2.5", '"2.5"').encode(),
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_fields_are_columns(name):
    source = NESTED[name]()
    assert open_table(source).numeric_columns() == ["fare", "trip.km", "trip.to.lat"]
    expected = [[5, 1, 40.5], [6, np.nan, np.nan], [7, 2.5, np.nan]]
    assert_array_equal(read(source), expected)
    assert read_labels(source, "trip.to.zone") == ["A", None, None]
    assert read_in_partitions(source, ["trip.km"], 8)[0][2] == 2.5
    block = open_table(source).first_block(ColumnSelection(("trip.km",), raw=("trip",)))
    assert block.raw["trip"][0].as_py()["to"]["zone"] == "A"


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["Oslo", "São Paulo", "Xi'an"])])
def test_polars_categories_are_labels(frame, dtype):
    table = pl.from_pandas(frame).cast({"city": dtype})
    table.write_ipc(arrow := io.BytesIO())
    table.write_parquet(parquet := io.BytesIO())
    for source in (table, table.lazy(), arrow.getvalue(), parquet.getvalue()):
        assert read_labels(source, "city") == list(frame.city)
        assert len(read_in_partitions(source, NAMES, 1000)[0]) == 300


LATE = pd.DataFrame({"a": range(1000), "b": [None] * 250 + [1.5] * 750}).assign(
    note=[None] * 250 + ["x"] * 750, nothing=None
)


@pytest.mark.parametrize("name", ["csv", "json lines", "json array", "parquet"])
def test_column_that_is_blank_at_first_is_judged_by_later_rows(name):
    with piped(content := ENCODED[name](LATE)) as pipe:
        for table in (open_table(content), open_table(pipe)):
            assert table.numeric_columns() == ["a", "b"]
            assert_array_equal(read(table), LATE[["a", "b"]])


@pytest.mark.parametrize(
    ("name", "place"), [("csv", "line 252"), ("json lines", "line 251"), ("parquet", "row 251")]
)
def test_block_names_the_place_of_each_row(frame, name, place):
    (block,) = open_table(ENCODED[name](frame)).blocks(ColumnSelection(("items",)))
    assert block.take(slice(200, None)).take(np.array([7, 50])).place(1) == f"the data, {place}"


@pytest.mark.parametrize("form", ["lines", "gzip", "array"])
def test_json_key_that_first_appears_late_is_a_column(monkeypatch, form):
    monkeypatch.setattr("sketchcore.tables.formats.json_rows._BATCH_ROWS", 1000)
    rows = [{"a": 1}] * 3000 + [{"a": 1, "b": 2.5, "c": "x"}]
    content = (json.dumps(rows) if form == "array" else "\n".join(map(json.dumps, rows))).encode()
    content = gzip.compress(content) if form == "gzip" else content
    assert open_table(content).numeric_columns() == ["a", "b"]
    assert open_table(content).resolve("C") == "c"
    assert np.nansum(read(content, "ab"), axis=0).tolist() == [3001, 2.5]
    assert read_labels(content, "c") == [None] * 3000 + ["x"]
    with pytest.raises(DataError, match='no column "d"'):
        read(content, "ad")


@pytest.mark.parametrize("name", ["csv", "json lines", "json array"])
def test_spaces_that_cannot_be_seen_in_a_text_file_make_no_new_label(name):
    content = ENCODED[name](pd.DataFrame({"g": ["a b", " a b ", "a\u00a0b", "c "], "x": 1}))
    selection = ColumnSelection(labels=("g",), expected={"g": Expected("text", ("c ",))})
    assert open_table(content).first_block(selection).labels["g"].names == ("a b", "c ")


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_a_block_names_only_the_labels_that_it_holds(tmp_path, use_dictionary):
    """A row group's dictionary also has the values of its other blocks."""
    texts = ["a", "b"] * 2**15 + ["c", None, "a"] * 50
    path = tmp_path / "codes.parquet"
    pq.write_table(pa.table({"code": texts}), path, use_dictionary=use_dictionary)
    (source,) = open_table(path).whole().sources
    blocks = [block.labels["code"] for block in source.blocks(ColumnSelection(labels=("code",)))]
    assert [set(labels.names) for labels in blocks] == [{"a", "b"}, {"a", "c"}]
    assert [text for labels in blocks for text in labels.as_text()] == texts

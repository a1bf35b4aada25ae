import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType
from pyroaring import BitMap

from sketchcore import DataError
from sketchcore.tables import ReadOptions, open_table, store_at
from tests.tables.reading import assert_sketches_as_parquet, read, read_in_partitions, read_labels

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def delta(folder, frame, **settings):
    """Return a table from which the rows of over 2,500 items are deleted, and its first version."""
    deltalake.write_deltalake(folder, frame, partition_by=["city"], configuration=settings)
    deltalake.DeltaTable(folder).delete("items > 2500")
    return deltalake.DeltaTable(folder), 0


def new_iceberg(folder, schema, **settings):
    catalog = SqlCatalog("tests", uri="sqlite:///:memory:", **settings)
    catalog.create_namespace("sales")
    return catalog.create_table("sales.rows", schema, location=str(folder))


def iceberg(folder, frame):
    table = new_iceberg(f"file://{folder}", pa.table(frame).schema)
    table.append(pa.table(frame[:100]))
    table.append(pa.table(frame[100:]))
    first = table.current_snapshot().snapshot_id
    table.delete("items > 2500")
    return hinted(table), first


def hinted(table):
    folder, _, name = table.metadata_location.rpartition("/")
    with table.io.new_output(f"{folder}/version-hint.text").create(overwrite=True) as file:
        file.write(name.encode())
    return table


def mapped_delta(folder, frame):
    return delta(folder, frame, **{"delta.columnMapping.mode": "name"})


def inside(root):
    def vet(path):
        if not Path(path).resolve().is_relative_to(root.resolve()):
            raise LookupError("outside the root")

    return vet


@pytest.mark.parametrize("write", [delta, mapped_delta, iceberg])
def test_table_sketches_as_its_live_rows_in_parquet(tmp_path, frame, write):
    folder = tmp_path / "lake" / "t"
    table, first = write(folder, frame)
    live = frame[frame["items"] <= 2500]
    for source in (folder, table, folder.parent, f"{folder.parent}/*"):
        assert_sketches_as_parquet(lambda source=source: source, live)
    assert_sketches_as_parquet(lambda: folder, frame, version=first)
    items, partitions = read_in_partitions(folder, ["items"], 1000)
    assert (sorted(items.flat), partitions > 1) == (sorted(live["items"]), True)
    assert len(read(open_table(folder, vet=inside(tmp_path)))) == len(live)
    with pytest.raises(DataError, match=r"Cannot read the .* table"):
        read(folder, version=77)


@pytest.mark.parametrize(("write", "library"), [(delta, "deltalake"), (iceberg, "pyiceberg")])
def test_tables_files_are_never_read_as_a_folder(tmp_path, frame, monkeypatch, write, library):
    write(folder := tmp_path / "t", frame)
    files = sorted(folder.rglob("*.parquet"))
    monkeypatch.setitem(sys.modules, library, None)
    for source in (folder, tmp_path, f"{folder}/**/*.parquet", files[0].parent, files):
        with pytest.raises(DataError, match=rf"pip install 'sketchcore\[{write.__name__}\]'"):
            read(source)
    assert len(read(files[0])) == pq.read_metadata(files[0]).num_rows


def test_hudi_table_is_refused(tmp_path, frame):
    (tmp_path / ".hoodie").mkdir()
    (tmp_path / ".hoodie" / "hoodie.properties").write_text("hoodie.table.name=t\n")
    (tmp_path / "a").mkdir()
    frame.to_parquet(tmp_path / "a" / "0.parquet")
    for source in (tmp_path, tmp_path / "a", f"{tmp_path}/a/*"):
        with pytest.raises(DataError, match="is a Hudi table"):
            read(source)


def test_version_of_what_has_none_is_refused(frame):
    with pytest.raises(DataError, match="has no versions"):
        open_table(frame, ReadOptions(version=1))


def test_delta_table_on_s3(tmp_path, frame, s3_url, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    delta(tmp_path, frame)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        store_at(s3_url).put(f"t/{path.relative_to(tmp_path)}", path.read_bytes())
    for source in (f"{s3_url}/t", s3_url, f"{s3_url}/*"):
        assert len(read(source)) == sum(frame["items"] <= 2500)
    for source in (f"{s3_url}/t/city=Oslo", f"{s3_url}/t/*/*.parquet", f"{s3_url}/**/*.parquet"):
        with pytest.raises(DataError, match="inside the Delta table"):
            read(source)


def test_iceberg_table_on_s3(frame, s3_url, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    settings = {
        "s3.endpoint": s3_server["AWS_ENDPOINT_URL"],
        "s3.region": s3_server["AWS_REGION"],
        "s3.access-key-id": s3_server["AWS_ACCESS_KEY_ID"],
        "s3.secret-access-key": s3_server["AWS_SECRET_ACCESS_KEY"],
        "py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO",
    }
    table = new_iceberg(s3_url, pa.table(frame).schema, **settings)
    table.append(pa.table(frame))
    table.delete("items > 2500")
    hinted(table)
    assert len(read(s3_url)) == sum(frame["items"] <= 2500)
    with pytest.raises(DataError, match="inside the Iceberg table"):
        read(f"{s3_url}/data")


def commit(folder, version, *actions):
    lines = "\n".join(map(json.dumps, actions))
    (folder / "_delta_log" / f"{version:020}.json").write_text(lines)


def added(folder):
    lines = (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action["add"] for action in map(json.loads, lines) if "add" in action)


def with_deletion_vector(folder, rows, vector_file):
    """Delete rows as Databricks does, in the format of Delta's PROTOCOL.md."""
    settings = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(folder, pa.table({"a": range(70_000)}), configuration=settings)
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(rows).serialize()
    size, checksum = struct.pack(">I", len(bitmap)), struct.pack(">I", zlib.crc32(bitmap))
    vector_file.write_bytes(b"\1" + size + bitmap + checksum)
    vector = {"storageType": "p", "pathOrInlineDv": vector_file.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    file = added(folder)
    removal = {"path": file["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(folder, 1, {"remove": removal}, {"add": file | {"deletionVector": vector}})


def test_delta_deletion_vector_removes_its_rows(tmp_path):
    with_deletion_vector(folder := tmp_path / "t 5%", gone := [0, 5, 66_000], folder / "rows.bin")
    assert_array_equal(read(folder).ravel(), np.delete(np.arange(70_000), gone))


def test_delta_columns_that_were_added_are_missing_in_older_files(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"a": [1], "day": [7]}), partition_by=["day"])
    later = pa.table({"a": [2], "day": [8], "trip": [{"km": 2.5}]})
    deltalake.write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert_array_equal(read(tmp_path), [[1, 7, np.nan], [2, 8, 2.5]])


def test_iceberg_columns_are_followed_by_id_through_renames(tmp_path):
    rows = pa.table({"a": [1.0], "b": [2.0], "trip": [{"km": 3.0}]})
    table = new_iceberg(tmp_path, rows.schema)
    table.append(rows)
    with table.update_schema() as update:
        update.delete_column("a").rename_column("trip.km", "distance")
    table.update_schema().rename_column("b", "a").commit()
    table.update_schema().add_column("b", DoubleType()).commit()
    assert_array_equal(read(table.metadata_location, ["a", "b", "trip.distance"]), [[2, np.nan, 3]])


def test_iceberg_position_deletes_and_imported_files(tmp_path):
    rows = pa.table({"a": range(10), "city": ["Oslo"] * 10})
    table = new_iceberg(tmp_path / "t", rows.schema)
    pq.write_table(rows, data := tmp_path / "imported.parquet")
    table.add_files([str(data)])
    table.update_schema().rename_column("city", "town").commit()
    deletes = pa.table({"file_path": [str(data), str(data), "other"], "pos": [2, 7, 3]})
    pq.write_table(deletes, path := tmp_path / "deletes.parquet")
    file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=3,
        file_size_in_bytes=path.stat().st_size,
    )
    with table.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(file)
    expected = hinted(table).scan().to_arrow()["a"].to_pylist()
    assert read(tmp_path / "t").ravel().tolist() == expected == [0, 1, 3, 4, 5, 6, 8, 9]
    assert read_labels(tmp_path / "t", "town") == ["Oslo"] * 8


def test_iceberg_commit_that_failed_is_not_counted(tmp_path, frame):
    table = new_iceberg(tmp_path, pa.table(frame).schema)
    table.append(pa.table(frame[:7]))
    committed, hint = table.metadata_location, tmp_path / "metadata" / "version-hint.text"
    table.append(pa.table(frame))  # Its files are written, and suppose the catalog then refused.
    with pytest.raises(DataError, match="only its catalog knows"):
        read(tmp_path)
    assert len(read(committed)) == 7
    for text in (Path(committed).name, Path(committed).name.partition(".")[0], "1\n"):
        hint.write_text(text)
        assert len(read(tmp_path)) == 7
    for number, path in enumerate((committed, table.metadata_location), 1):
        Path(path).rename(hint.with_name(f"v{number}.metadata.json"))
    assert len(read(tmp_path)) == 307


def test_delta_column_mapping_counts_only_from_reader_version_2(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"a": [1.5]}))
    lines = (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    facts = next(action["metaData"] for action in map(json.loads, lines) if "metaData" in action)
    facts["configuration"] = {"delta.columnMapping.mode": "name"}
    commit(tmp_path, 1, {"metaData": facts})
    assert read(tmp_path).tolist() == [[1.5]]


@pytest.mark.parametrize(
    "way", ["absolute", "uri", "parent", "link", "vector", "sidecar", "iceberg"]
)
def test_table_cannot_lead_outside_a_vetted_root(tmp_path, frame, way):
    root, outside = tmp_path / "root", tmp_path / "outside.parquet"
    folder = root / "t"
    pd.DataFrame({"a": [1]}).to_parquet(outside)
    if way == "iceberg":
        iceberg(tmp_path / "original", frame)
        shutil.copytree(tmp_path / "original", folder)
    elif way == "vector":
        with_deletion_vector(folder, [1], tmp_path / "rows.bin")
    else:
        deltalake.write_deltalake(folder, pa.table({"a": [2]}))
    if way == "sidecar":
        checkpoint = pa.table({"sidecar": [None, {"path": outside.as_uri()}]})
        pq.write_table(checkpoint, folder / "_delta_log" / f"{0:020}.checkpoint.parquet")
    elif way == "link":
        (folder / added(folder)["path"]).unlink()
        (folder / added(folder)["path"]).symlink_to(outside)
    elif way in ("absolute", "uri", "parent"):
        paths = {
            "absolute": str(outside),
            "uri": outside.as_uri(),
            "parent": "../../outside.parquet",
        }
        commit(folder, 1, {"add": added(folder) | {"path": paths[way]}})
    with pytest.raises((LookupError, DataError), match=r"outside (the root|the data root|its log)"):
        open_table(folder, vet=inside(root))


def test_delta_table_with_a_checkpoint_opens_under_a_vetted_root(tmp_path, frame):
    table, _ = delta(tmp_path, frame)
    table.create_checkpoint()
    assert len(read(open_table(tmp_path, vet=inside(tmp_path)))) == sum(frame["items"] <= 2500)

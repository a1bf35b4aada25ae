import functools
import http.server
import threading
from pathlib import Path

import pytest
import zarr
from numpy.testing import assert_array_equal

from sketchcore import DataError, SketchWarning
from sketchcore.tables import expand, open_table, store_at
from tests.tables.reading import read, read_in_partitions, read_labels

NAMES = ["unit price", "items", "share"]


@pytest.fixture
def folder(tmp_path, frame):
    """Three files of one table, in unlike formats and column orders, among a writer's litter."""
    root = tmp_path / "data"
    (root / "later" / "_temporary").mkdir(parents=True)
    frame[:100].to_parquet(root / "a.parquet")
    frame[100:200][frame.columns[::-1]].to_csv(root / "b.csv", index=False, sep=";")
    frame[200:].to_json(root / "later" / "c.jsonl", orient="records", lines=True)
    frame[:0].to_parquet(root / "later" / "empty.parquet")
    frame.to_parquet(root / "later" / "_temporary" / "retry.parquet")
    (root / "_SUCCESS").touch()
    return root


def test_folder_and_glob_read_each_file_once_by_column_name(folder, numbers):
    for source in (folder, f"{folder}/**", f"{folder}/*", f"file://{folder}"):
        assert_array_equal(read(source), numbers)
    assert_array_equal(read(f"{folder}/?.[pc]*"), numbers[:200])


def test_file_left_out_of_a_folder_is_reported(folder, numbers):
    (folder / "notes.txt").write_text("1,2,3\n")
    with pytest.warns(SketchWarning, match=r"notes\.txt"):
        assert_array_equal(read(folder), numbers)


@pytest.mark.parametrize("name", ["nothing.csv", "*.nothing", "later/_temporary/none"])
def test_absent_source_is_named(folder, name):
    with pytest.raises(DataError, match="Check the path"):
        open_table(folder / name)


def test_file_that_lacks_a_column_is_named(folder, frame):
    frame.drop(columns="items").to_parquet(folder / "odd.parquet")
    with pytest.raises(DataError, match=r'odd\.parquet has no column "items"'):
        read(folder)


def test_hive_folders_are_columns(tmp_path, frame):
    frame = frame.assign(year=2020 + frame.index % 2)
    frame.loc[0, "city"] = None
    frame.to_parquet(tmp_path / "run=7", partition_cols=["year", "city"], index=False)
    kinds = open_table(tmp_path / "run=7").columns
    assert (kinds["year"], kinds["city"], kinds["run"]) == ("number", "text", "text")
    rows = read(tmp_path / "run=7", ["year", "unit price"]).tolist()
    found = {
        (*row, city)
        for row, city in zip(rows, read_labels(tmp_path / "run=7", "city"), strict=True)
    }
    cities = [None, *frame.city[1:]]
    assert found == set(zip(frame.year, frame["unit price"], cities, strict=True))


def test_tiny_files_share_partitions_and_are_not_opened_to_plan_them(tmp_path):
    for number in range(300):
        (tmp_path / f"{number:04}.csv").write_text(f"a\n{number}\n")
    found, partitions = read_in_partitions(tmp_path, ["a"], 1 << 20)
    assert partitions < 10
    assert found.ravel().tolist() == list(range(300))
    table = open_table(tmp_path)
    for path in tmp_path.iterdir():
        path.unlink()
    assert len(list(table.partitions())) == partitions


def test_partitions_are_read_from_any_working_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (location,) = expand("a.parquet")
    assert (location.name, location.path) == ("a.parquet", str(folder / "a.parquet"))


@pytest.mark.parametrize("link", ["link.csv", "inner", "t.zarr/c/0/0"])
def test_vet_sees_every_file_behind_a_source(tmp_path, folder, numbers, link):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "secret.csv").write_text("a\n1\n")
    zarr.create_array(folder / "t.zarr", data=numbers)

    def vet(path):
        if not Path(path).resolve().is_relative_to(folder.resolve()):
            raise PermissionError(13, "outside the root")

    assert len(expand(folder, vet)) == 5
    (folder / link).unlink(missing_ok=True)
    (folder / link).symlink_to(outside if link == "inner" else outside / "secret.csv")
    for source in (folder, f"{folder}/*", f"{folder}/l*/../../outside/*"):
        with pytest.raises(DataError, match="outside the root"):
            open_table(source, vet=vet)


def test_s3_reads_as_the_disk_does(s3_url, folder, numbers):
    store = store_at(s3_url)
    for path in folder.rglob("*.*"):
        store.put(f"data/{path.relative_to(folder)}", path.read_bytes())
    zarr.create_array(zarr.storage.ObjectStore(store), name="t.zarr", data=numbers, chunks=(50, 3))
    for source in (f"{s3_url}/data", f"{s3_url}/data/**/*.*", f"{s3_url}/t.zarr"):
        assert_array_equal(read_in_partitions(source, NAMES, 1000)[0], numbers)
    assert_array_equal(read(f"{s3_url}/data/b.csv", NAMES), numbers[100:200])
    with pytest.raises(DataError, match="Found no data files"):
        open_table(f"{s3_url}/dat")


def test_web_server_without_ranges_is_read_whole_and_its_query_is_not_shown(folder, numbers):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        try:
            found = read([f"{base}/a.parquet", f"{base}/b.csv?token=1"])
            with pytest.raises(DataError, match=r"absent\.csv") as caught:
                read(f"{base}/absent.csv?token=hush")
        finally:
            server.shutdown()
    assert_array_equal(found, numbers[:200])
    assert "hush" not in str(caught.value)

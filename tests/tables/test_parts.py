import os
import pickle

import deltalake
import numpy as np
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_array_equal

from sketchcore.tables import Location, ReadOptions, open_parts, store_at, table_parts
from tests.tables.reading import read
from tests.tables.test_lakes import delta, iceberg, with_deletion_vector

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def lake(tmp_path):
    for day in (1, 2, 3):
        (folder := tmp_path / "lake" / f"day={day}").mkdir(parents=True)
        (folder / "t.csv").write_text(f"a\n{10 * day}\n")
    return tmp_path / "lake"


def stamps(source, **options):
    return {part.name: part.stamp for part in table_parts(source, ReadOptions(**options)).parts}


def test_files_are_listed_unopened_and_read_alone_with_their_folders(lake, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Location, "open")
        listing = table_parts(lake)
    assert (listing.root, listing.lakes) == (str(lake), ())
    assert [part.name for part in listing.parts] == [f"{lake}/day={n}/t.csv" for n in (1, 2, 3)]
    second = pickle.loads(pickle.dumps(listing.parts[1]))
    assert read(second.open(), ["a", "day"]).tolist() == [[20, 2]]
    assert read(open_parts(listing.parts[::2]), ["a"]).tolist() == [[10], [30]]


def test_file_has_one_name_however_it_is_reached(lake, monkeypatch):
    (lake.parent / "link").symlink_to(lake)
    monkeypatch.chdir(lake.parent)
    for source in ("lake/", "link", "lake/*/*.csv", [*lake.glob("*/*"), lake], f"file://{lake}"):
        assert stamps(source) == stamps(lake)
        assert table_parts(source).root == str(lake)


def test_listing_covers_only_the_folders_and_globs_that_were_named(lake):
    gone = f"{lake}/day=4/t.csv"
    assert table_parts(lake).covers(gone)
    assert table_parts(f"{lake}/*/*.csv").covers(gone)
    assert not table_parts(lake).covers(f"{lake}2/t.csv")
    assert not table_parts(f"{lake}/day=[12]").covers(gone)
    assert not table_parts(sorted(lake.glob("*/*"))).covers(gone)


def test_stamp_changes_with_a_copy_that_keeps_size_and_time(lake):
    before, path = stamps(lake), lake / "day=2" / "t.csv"
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("a\n99\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [name for name, stamp in stamps(lake).items() if stamp != before[name]] == [str(path)]


def test_stamps_of_objects_and_arrays_follow_their_content(s3_url, tmp_path):
    store = store_at(s3_url)
    store.put("t/a.csv", b"a\n1\n")
    array = zarr.create_array(tmp_path / "z", data=np.ones((4, 2)), chunks=(2, 2))
    sources = [f"{s3_url}/t", tmp_path / "z"]
    before = stamps(sources)
    assert list(before) == [f"{s3_url}/t/a.csv", str(tmp_path / "z")]
    assert stamps(sources) == before
    store.put("t/a.csv", b"a\n2\n")
    array[3] = [1.5, 7]
    assert not set(stamps(sources).values()) & set(before.values())


@pytest.mark.parametrize("write", [delta, iceberg])
def test_lake_is_listed_from_its_log(tmp_path, frame, write):
    table, first = write(tmp_path / "t", frame)
    listing = table_parts(table)
    assert [listing.root, *listing.lakes] == [str(tmp_path / "t")] * 2
    found = np.concatenate([read(part.open(), ["items"]) for part in listing.parts])
    assert_array_equal(np.sort(found.ravel()), np.sort(frame["items"][frame["items"] <= 2500]))
    before = stamps(table)
    assert not set(stamps(table, version=first)) & set(before)
    if write is delta:
        deltalake.write_deltalake(table, frame[:1], mode="append")
    else:
        table.append(pa.table(frame[:1]))
    assert len(stamps(table).items() - before.items()) == len(stamps(table)) - len(before) == 1


def test_deletion_vector_changes_its_files_stamp(tmp_path):
    with_deletion_vector(tmp_path / "t", [3], tmp_path / "t" / "rows.bin")
    before, after = stamps(tmp_path / "t", version=0), stamps(tmp_path / "t")
    assert before.keys() == after.keys()
    assert before != after


def test_emptied_lake_has_no_parts(tmp_path, frame):
    delta(tmp_path, frame)[0].delete()
    assert (table_parts(tmp_path).parts, table_parts(tmp_path).lakes) == ((), (str(tmp_path),))


def test_rows_that_are_not_in_files_have_no_parts(lake, frame):
    os.mkfifo(lake / "pipe")
    for source in (frame, "-", b"a\n1\n", [lake, frame], iter([lake]), lake / "pipe", []):
        assert table_parts(source) is None
    assert table_parts("rows.db", ReadOptions(sql="select 1")) is None

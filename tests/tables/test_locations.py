import functools
import http.server
import os
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import zarr
from numpy.testing import assert_array_equal

import sketchcore as sc
from sketchcore import DataError
from sketchcore.tables import ColumnSelection, expand, open_table, store_at
from tests.tables.reading import read, read_in_partitions, read_labels
from tests.tables.test_workbooks import excel, rows_of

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


def test_notes_and_specs_in_a_folder_are_no_data(folder, numbers):
    (folder / "notes.txt").write_text("Exported in March.\nAsk Ann, or Ben.\n")
    (folder / "README").write_text("city,unit price,items,share\n")
    (folder / "plot.png").write_bytes(b"\x89PNG")
    sc.Spec.from_data(folder, size=8).save(folder / "spec.json")
    assert_array_equal(read(folder), numbers)


@pytest.mark.parametrize("name", ["z.xlsx", "z.txt", "z.json", "z", "z.csv.1"])
def test_folders_other_files_of_rows_are_read(folder, frame, numbers, name):
    more = frame[:7]
    content = more.to_csv(index=False, sep="\t").encode()
    content = more.to_json(orient="records").encode() if name == "z.json" else content
    (folder / name).write_bytes(excel(S=rows_of(more)) if name == "z.xlsx" else content)
    assert_array_equal(read(folder), [*numbers, *numbers[:7]])


@pytest.mark.parametrize("name", ["b.csv.gz", "b.csv.bak", "b.jsonl", "b.txt", "march.zip"])
def test_folder_with_a_possible_copy_or_an_archive_is_refused(folder, numbers, name):
    (folder / name).write_bytes((folder / "b.csv").read_bytes())
    with pytest.raises(DataError, match="Name the files to read, or give a glob") as caught:
        read(folder)
    assert_array_equal(read(str(caught.value).split("'")[-2]), numbers[:100])


@pytest.mark.parametrize("name", ["nothing.csv", "*.nothing", "later/_temporary/none"])
def test_absent_source_is_named(folder, name):
    with pytest.raises(DataError, match="Check the path"):
        open_table(folder / name)


def test_file_that_lacks_a_column_is_named(folder, frame):
    frame.drop(columns="items").to_parquet(folder / "odd.parquet")
    with pytest.raises(DataError, match=r'odd\.parquet has no column "items"'):
        read(folder)


def test_blank_column_that_later_files_lack_is_left_out(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,\n")
    (tmp_path / "2.csv").write_text("a\n2\n")
    assert open_table(tmp_path).numeric_columns() == ["a"]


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


@pytest.mark.parametrize("link", ["symbolic", "hard", "folder"])
def test_file_with_two_names_is_read_once(tmp_path, link):
    (tmp_path / "day").mkdir()
    (tmp_path / "day" / "t.csv").write_text("a\n1\n2\n")
    if link == "folder":
        (tmp_path / "current").symlink_to("day")
    else:
        make = os.symlink if link == "symbolic" else os.link
        make(tmp_path / "day" / "t.csv", tmp_path / "day" / "latest.csv")
    for source in (tmp_path, f"{tmp_path}/*/*.csv", sorted(tmp_path.glob("*/*.csv"))):
        assert read(source).tolist() == [[1], [2]]


def test_file_named_twice_or_with_its_folder_is_read_once(folder, numbers, frame):
    file = folder / "a.parquet"
    for source in ([file, folder], [folder, f"{folder}/later/../a.parquet"], iter([file, folder])):
        assert_array_equal(read(source), numbers)
    assert_array_equal(read([file, frame[100:], str(file)]), numbers)


def test_hard_links_in_two_partitions_are_two_files(tmp_path):
    for day in ("day=1", "day=2"):
        (tmp_path / day).mkdir()
    (tmp_path / "day=1" / "t.csv").write_text("a\n5\n")
    os.link(tmp_path / "day=1" / "t.csv", tmp_path / "day=2" / "t.csv")
    (tmp_path / "day=latest").symlink_to("day=2")
    assert read(tmp_path, ["a", "day"]).tolist() == [[5, 1], [5, 2]]


OLD, NEW = (b"a\n" + row * 5000 for row in (b"1.5\n", b"2.5\n"))


def second_part_after(overwrite, source):
    selection = ColumnSelection(("a",))
    first, second = open_table(source).partitions(len(OLD) // 2 + 1)
    assert {value for block in first.blocks(selection) for value in block.numbers.flat} == {1.5}
    overwrite()
    return sum(map(len, second.blocks(selection)))


def test_file_may_grow_during_a_pass_but_not_be_overwritten(tmp_path):
    def append():
        with path.open("ab") as file:
            file.write(b"9\n")

    def overwrite():
        path.write_bytes(NEW)
        os.utime(path, (1, 1))

    (path := tmp_path / "t.csv").write_bytes(OLD)
    assert second_part_after(append, path) == 2499
    with pytest.raises(DataError, match="changed while it was being read"):
        second_part_after(overwrite, path)


@pytest.mark.parametrize("name", ["t.csv", "", "*.csv"])
def test_object_overwritten_during_a_pass_is_an_error(s3_url, name):
    store_at(s3_url).put("t.csv", OLD)
    with pytest.raises(DataError, match="changed while it was being read"):
        second_part_after(lambda: store_at(s3_url).put("t.csv", NEW), f"{s3_url}/{name}")


@contextmanager
def serving(answer):
    """Serve on loopback. `answer` takes the request and gives a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            framing = {} if "Transfer-Encoding" in headers else {"Content-Length": len(body)}
            for name, value in (framing | headers | {"Connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ranged(request, content):
    first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
    headers = {
        "Content-Range": f"bytes {first}-{last}/{len(content)}",
        "ETag": f'"{hash(content)}"',
    }
    return 206, headers, content[first : last + 1]


def test_web_file_overwritten_during_a_pass_is_an_error():
    versions = [OLD]
    with serving(lambda request: ranged(request, versions[-1])) as base:
        assert second_part_after(lambda: None, f"{base}/t.csv") == 2499
        with pytest.raises(DataError, match="changed while it was being read"):
            second_part_after(lambda: versions.append(NEW), f"{base}/t.csv")


def test_web_file_of_no_stated_length_is_read_unless_it_is_cut_short():
    chunk, chunked = b"%x\r\n%s\r\n" % (len(OLD), OLD), {"Transfer-Encoding": "chunked"}
    answers = {
        "/whole": (200, chunked, chunk + b"0\r\n\r\n"),
        "/cut": (200, chunked, chunk),
        "/short": (200, {"Content-Length": 2 * len(OLD)}, OLD),
    }
    with serving(lambda request: answers[request.path]) as base:
        assert read(f"{base}/whole").sum() == 7500
        for name in ("cut", "short"):
            with pytest.raises(DataError, match="cut short"):
                read(f"{base}/{name}")


def test_prefix_is_read_where_only_what_is_under_it_is_allowed(s3_url, monkeypatch):
    def answer(request):
        if "list-type" in request.path:
            entry = f"<Key>in/t.csv</Key><Size>{len(OLD)}</Size><ETag>{hash(OLD)}</ETag>"
            entry += "<LastModified>2024-01-01T00:00:00Z</LastModified>"
            return (
                200,
                {},
                f"<ListBucketResult><Contents>{entry}</Contents></ListBucketResult>".encode(),
            )
        if request.path == "/bucket/in/t.csv":
            status, headers, body = ranged(request, OLD)
            return status, headers | {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}, body
        return 403, {}, b""

    with serving(answer) as base:
        monkeypatch.setenv("AWS_ENDPOINT_URL", base)
        assert read("s3://bucket/in").sum() == 7500

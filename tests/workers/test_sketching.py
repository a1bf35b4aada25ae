import json
import pickle
import threading
import time
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from dask import config

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore.sketching.periods import sketch_periods
from sketchcore.tables import open_table
from sketchcore_service.cli import invoke
from sketchcore_workers.passes import fold


def test_cluster_gives_one_pass_and_the_same_bits_as_threads(client, path, frame, spec):
    reports = []
    result = workers.sketch(path, spec, client=client, progress=lambda *at: reports.append(at))
    assert result.close_to(sc.sketch(frame, spec))
    assert result.to_bytes() == workers.sketch(path, spec).to_bytes()
    total = reports[0][1]
    assert total > 8
    assert reports == [(done, total) for done in range(total + 1)]


@pytest.mark.parametrize("kind", ["csv", "DataFrame", "iterator", "Dask DataFrame"])
def test_any_source_gives_the_same_sketch(client, tmp_path, frame, spec, kind):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    source = {
        "csv": tmp_path / "rows.csv",
        "DataFrame": frame,
        "iterator": (frame[at : at + 900] for at in range(0, len(frame), 900)),
        "Dask DataFrame": dd.from_pandas(frame, npartitions=5),
    }[kind]
    assert workers.sketch(source, spec, client=client).close_to(sc.sketch(frame, spec))


def save_as_tiny_files(frame, folder):
    for at in range(0, len(frame), 100):
        frame[at : at + 100].to_parquet(folder / f"{at}.parquet")


LAYOUTS = {
    "Hive": lambda frame, folder: frame.to_parquet(folder, partition_cols=["site"]),
    "one row group": lambda frame, folder: frame.to_parquet(folder / "all.parquet"),
    "tiny files": save_as_tiny_files,
    "JSON Lines": lambda frame, folder: frame.to_json(
        folder / "all.jsonl", orient="records", lines=True, double_precision=15
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_shared_among_workers(client, tmp_path, frame, spec, layout, monkeypatch):
    monkeypatch.setattr("sketchcore.tables.formats.parquet._SLICE_ROWS", 1000)
    monkeypatch.setattr("sketchcore_workers.passes._PARTITION_BYTES", (150_000, 150_000))
    LAYOUTS[layout](frame, tmp_path)
    totals = []
    result = workers.sketch(tmp_path, spec, client=client, progress=lambda _, n: totals.append(n))
    assert result.close_to(sc.sketch(frame, spec))
    assert 3 <= totals[-1] < 50


def test_zarr_chunks_are_read_by_the_workers(client, tmp_path):
    rows = np.random.default_rng(0).normal(size=(9000, 4))
    zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(1000, 3))
    spec = sc.Spec.from_data(rows, size=64)
    assert open_table(tmp_path).in_files
    assert workers.sketch(tmp_path, spec, client=client).close_to(sc.sketch(rows, spec))


def test_graph_of_a_dask_array_holds_the_spec_once(client):
    rows = da.ones((60, 2), chunks=(1, 2))
    spec = sc.Spec.from_ranges({"x0": (0, 1), "x1": (0, 1)})
    limit = {"distributed.admin.large-graph-warning-threshold": 20 * len(pickle.dumps(spec))}
    with config.set(limit), warnings.catch_warnings(action="error", category=UserWarning):
        assert workers.sketch(rows, spec, client=client).count == 60


def test_commands_use_the_scheduler_that_they_are_given(client, path, frame, tmp_path, capsys):
    def tasks_run():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    def on_cluster(*words):
        before = tasks_run()
        assert invoke([*map(str, words), "--json", "--scheduler", client.scheduler.address]) == 0
        assert tasks_run() > before
        return json.loads(capsys.readouterr().out)

    sketch, model = tmp_path / "a.sketch", tmp_path / "model.json"
    assert on_cluster("sketch", path, "--size", 64, "-o", sketch)["count"] == len(frame)
    sc.decode(sc.load(sketch), "pca", k=1).save(model)
    assert on_cluster("risk", path, model)["count"] == len(frame)
    assert on_cluster("predict", path, model, "-o", tmp_path / "out")["rows"] == len(frame)


def test_dask_array_may_be_chunked_along_both_axes(client):
    rows = da.random.default_rng(0).normal(size=(9000, 4), chunks=(2000, 3))
    spec = sc.Spec.from_data(rows, size=64)
    expected = sc.sketch(rows.compute(), spec)
    assert workers.sketch(rows, spec, client=client).close_to(expected)
    assert workers.sketch(rows, spec).close_to(expected)


def test_split_by_time_equals_the_single_process_split(client, frame, spec):
    frame = frame.assign(when=pd.date_range("2024-03-01", periods=len(frame), freq="min"))
    frame.loc[::100, "when"] = pd.NaT
    how = {"column": "when", "period": "day", "zone": "America/New_York"}
    read = sc.ReadOptions(malformed="missing")
    with pytest.warns(sc.SketchWarning, match="297 rows have no time"):
        found = workers.sketch_by_time(frame, spec, client=client, read=read, **how)
        expected = sketch_periods(open_table(frame, read), spec, **how)
    assert list(found) == list(expected)
    assert found.undated == 297
    assert all(found[span].close_to(expected[span]) for span in found)


def test_graph_stays_bounded_and_a_stream_is_not_read_far_ahead(client, frame, spec):
    made, sizes = [], []

    def stream():
        for at in range(60):
            made.append(at)
            yield frame[:2000]

    def watch(done, total):
        assert len(made) - done <= 10
        sizes.append(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))

    assert workers.sketch(stream(), spec, client=client, progress=watch).count == 120_000
    assert max(sizes) <= 16


def test_reduction_tree_is_balanced_and_keeps_the_order():
    class Tree(str):
        def __add__(self, other):
            return Tree(f"({self}{other})")

    assert fold(map(Tree, "abcdefg")) == "(((ab)(cd))((ef)g))"


def test_table_with_no_rows_is_refused(client, frame, spec):
    with pytest.raises(sc.DataError, match="no rows"):
        workers.sketch(frame[:0], spec, client=client)


def test_cancelling_stops_a_task_that_is_running(client):
    rows = da.zeros((1, 2)).map_blocks(
        lambda _: np.broadcast_to(1.0, (10**11, 2)), meta=np.empty((0, 0))
    )
    spec = sc.Spec.from_ranges({"x0": (0, 1), "x1": (0, 1)})
    cancel = threading.Event()

    def running():
        return sum(client.run(lambda dask_worker: len(dask_worker.state.executing)).values())

    threading.Timer(1.5, cancel.set).start()
    with pytest.raises(workers.CancelledError):
        workers.sketch(rows, spec, client=client, cancel=cancel)
    deadline = time.monotonic() + 60
    while running() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not running()

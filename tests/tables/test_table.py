import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sketchcore as sc
from sketchcore import DataError
from sketchcore.tables import ColumnSelection, open_table

ROWS = 100_000
REQUEST = ColumnSelection(("at",), ("tenth",))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sorted")
    frame = pd.DataFrame({"at": np.arange(ROWS), "tenth": np.arange(ROWS) * 10 // ROWS})
    frame.to_csv(root / "t.csv", index=False)
    frame.to_csv(root / "t.csv.gz", index=False)
    frame.to_parquet(root / "groups.parquet", row_group_size=1000)
    frame.to_parquet(root / "one.parquet")
    (root / "many").mkdir()
    for start in range(0, ROWS, 250):
        frame[start : start + 250].to_csv(root / "many" / f"{start:06}.csv", index=False)
    return {"frame": frame} | {path.name: path for path in root.iterdir()}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    "name", ["frame", "t.csv", "t.csv.gz", "groups.parquet", "one.parquet", "many"]
)
def test_sample_of_a_sorted_table_covers_all_of_it(sources, monkeypatch, name, large):
    if large:
        monkeypatch.setattr("sketchcore.tables.table._SCAN_BYTES", 1000)
        monkeypatch.setattr("sketchcore.tables.table._PIECE_BYTES", 1000)
    sample = open_table(sources[name]).sample(REQUEST, 2000, 1)
    assert len(np.unique(sample.numbers)) == 2000
    assert len(sample.labels["tenth"].names) == 10
    assert (
        np.abs(np.quantile(sample.numbers / ROWS, [0.1, 0.5, 0.9]) - [0.1, 0.5, 0.9]).max() < 0.06
    )


def test_sample_depends_on_the_rows_and_seed_but_not_the_format(sources):
    first, second, reseeded = (
        open_table(sources[name]).sample(REQUEST, 500, seed).numbers
        for name, seed in (("t.csv", 1), ("groups.parquet", 1), ("t.csv", 2))
    )
    assert_array_equal(first, second)
    assert (first != reseeded).any()


def test_stream_is_sampled_at_its_head_and_then_read_once_in_full(sources):
    table = open_table(sources["frame"][at : at + 700] for at in range(0, ROWS, 700))
    assert_array_equal(table.sample(REQUEST, 1000).numbers.ravel(), np.arange(1000))
    assert sum(block.numbers.sum() for block in table.blocks(REQUEST)) == ROWS * (ROWS - 1) / 2
    with pytest.raises(DataError, match="only once"):
        list(table.blocks(REQUEST))


def test_missing_value_that_is_an_error_is_found_on_its_line(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n3,4\n")
    (tmp_path / "2.csv").write_text("Title\n\na,b\n5,6\n7,\n,8\n")
    spec = sc.Spec.from_ranges({"a": (0, 9), "b": (0, 9)}, missing="error", size=8)
    with pytest.raises(DataError, match=r'2\.csv, line 5: column "b" has a missing'):
        sc.sketch(tmp_path, spec)


def test_spec_keeps_a_column_that_is_blank_at_first():
    late = pd.DataFrame({"a": np.sin(range(1000)), "b": [None] * 250 + [1.5, 2.5] * 375})
    content = late.to_csv(index=False).encode()
    assert sc.Spec.from_data(content, size=8).columns == sc.summarize(content).columns == ["a", "b"]


def test_levels_that_look_alike_get_a_warning():
    with pytest.warns(sc.SketchWarning, match='"Oslo" and "OSLO" are different labels'):
        sc.Spec.from_data(b"city,a\nOslo,1\nOSLO,2\n", categories="city", size=8)


def test_slow_source_does_not_hold_up_another_table():
    started, finished = threading.Event(), threading.Event()

    def slow():
        started.set()
        yield {"waited" if finished.wait(20) else "timed out": [1]}

    with ThreadPoolExecutor(1) as pool:
        columns = pool.submit(lambda: open_table(slow()).columns)
        started.wait()
        assert open_table({"a": [1]}).columns == {"a": "number"}
        finished.set()
    assert list(columns.result()) == ["waited"]

"""Columns of many values: their distinct count, and their commonest values."""

import numpy as np
import pandas as pd
import pytest
import zarr

import sketchcore as sc


def described(sketch, name):
    return next(column for column in sc.describe(sketch).columns if column.name == name)


def pages(rows, values, seed=0):
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(20, values + 20) ** 0.8
    drawn = rng.choice(values, rows, p=shares / shares.sum())
    return pd.DataFrame({"url": [f"/page/{n}" for n in drawn], "user_id": drawn * 7, "x": 1.5})


@pytest.mark.parametrize(("rows", "values"), [(20_000, 3000), (150_000, 60_000)])
def test_merged_counts_are_within_their_limits(rows, values):
    frame = pages(rows, values)
    frame.loc[::10, ["url", "user_id"]] = None
    spec = sc.Spec.from_data(frame, size=8)
    assert (spec.columns, spec.left_out) == (["x"], {})
    parts = [frame[: rows // 3], frame[rows // 3 :].to_csv(index=False).encode()]
    total = sc.merge(sc.Sketch.from_bytes(sc.sketch(part, spec).to_bytes()) for part in parts)
    for name in ("url", "user_id"):
        column, truth = described(total, name), frame[name].value_counts()
        assert (column.count, column.missing) == (truth.sum(), rows // 10)
        assert column.distinct == pytest.approx(len(truth), rel=0.02 * (values > 4096), abs=0)
        assert (len(column.top), column.top_error > 0) == (100, values > 4096)
        truth.index = truth.index if name == "url" else truth.index.astype(int).astype(str)
        for value, count in column.top.items():
            assert count <= truth[value] <= count + column.top_error
        assert truth.drop(list(column.top)).max() <= min(column.top.values()) + column.top_error


@pytest.mark.parametrize("rows", [50, 5000, 300_000])
def test_ids_are_counted_and_not_kept(rows, tmp_path):
    emails = [f"person{n}@example.org" for n in range(rows)] + ["nobody"] * 12
    frame = pd.DataFrame({"email": emails, "x": 1.5})
    sc.sketch(frame, sc.Spec.from_data(frame, size=8)).save(tmp_path / "a.sketch")
    column = described(sc.load(tmp_path / "a.sketch"), "email")
    assert column.distinct == pytest.approx(rows + 1, rel=0.02)
    assert list(column.top) == ["nobody"]
    group = zarr.open_group(zarr.storage.ZipStore(tmp_path / "a.sketch"), mode="r")
    assert not [name for name, array in group.arrays() if b"person" in array[...].tobytes()]


def test_no_rare_value_is_quoted_and_no_release_has_any():
    frame = pages(8000, 3000)
    spec = sc.Spec.from_data(frame, size=8)
    top = described(sc.sketch(frame[:3000], spec), "url").top
    assert top == frame.url[:3000].value_counts().loc[lambda counts: counts >= 10].to_dict()
    release = sc.release(frame.assign(x=np.arange(8000.0) % 3), spec, epsilon=8)
    for sketch in (release, release + sc.sketch(frame, spec)):
        assert sc.Sketch.from_bytes(sketch.to_bytes()).pooled.values is None
        assert [column.name for column in sc.describe(sketch).columns] == ["x"]


def test_a_category_with_more_values_than_levels_has_its_distinct_count():
    frame = pd.DataFrame({"city": [f"c{n}" for n in range(600)] + ["a", "b"] * 2000})
    column = described(sc.sketch(frame, sc.Spec.from_data(frame, size=8)), "city")
    assert (column.kind, column.distinct, column.other) == ("category", 602, 346)

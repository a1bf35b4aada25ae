"""Groups, gaps, shells and local moments together, against pandas and complex128."""

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.sketching import accumulator
from sketchcore.sketching.accumulator import Accumulator
from sketchcore.tables import open_table

COLUMNS = ["a", "b", "c"]
pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")


def untidy(groups):
    """Return a clean pilot, and a table with far rows, gaps, and a group with no whole row."""
    rng = np.random.default_rng(0)
    pilot = pd.DataFrame(rng.normal(size=(6000, 3)), columns=COLUMNS)
    pilot["g"] = rng.integers(groups, size=len(pilot)).astype(str)
    frame = pilot.copy()
    frame.loc[::23, COLUMNS] *= rng.lognormal(2, 1.5, (len(frame[::23]), 1))
    frame.loc[5::31, "a"], frame.loc[7::47, "c"] = np.nan, -np.inf
    frame.loc[5::62, "g"], frame.loc[3::59, "g"] = "void", None
    return pilot, frame


def assert_sums_of(sums, points, frequencies, radius=1.0):
    features = np.exp(-1j * points / radius @ frequencies.matrix.T).mean(axis=0)
    assert sums.count == len(points)
    np.testing.assert_allclose(sums.moments.mean, points.mean(axis=0), rtol=1e-9)
    np.testing.assert_allclose(sums.moments.covariance, np.cov(points.T, ddof=0), rtol=1e-9)
    # The phase of a far row is large, and so is its float32 rounding error.
    assert np.abs(sums.mean_features - features).max() < 1e-4


@pytest.mark.parametrize("groups", [1, 3, 256])
def test_each_group_and_shell_holds_exactly_its_rows(groups, monkeypatch):
    monkeypatch.setattr(accumulator, "PIECE_VALUES", 5000)
    pilot, frame = untidy(groups)
    spec = sc.Spec.from_data(pilot, COLUMNS, by="g", size=32)
    result = sc.sketch(frame, spec)
    gaps = frame.replace(-np.inf, np.nan)
    whole = gaps.dropna()
    assert result.groups == whole.g.value_counts().to_dict()
    assert result.skipped == len(frame) - len(whole)
    assert result.missing == gaps.drop(columns="b").isna().sum().to_dict()
    edges = [spec.shell_radius(level) for level in range(10)]
    for label, members in whole.groupby("g"):
        sums, rows = result.select([label]).pooled, members[COLUMNS].to_numpy()
        points = (rows - spec.centre) / spec.scale
        assert_sums_of(sums, points, spec.frequencies)
        np.testing.assert_array_equal(sums.extent, [rows.min(axis=0), rows.max(axis=0)])
        levels = np.searchsorted(edges, np.linalg.norm(points, axis=1)) - 1
        assert list(sums.shells) == sorted(set(levels) - {-1})
        for level, shell in sums.shells.items():
            assert_sums_of(shell, points[levels == level], spec.shell_frequencies, edges[level])


def test_local_features_cover_the_same_rows_as_the_rest():
    pilot, frame = untidy(3)
    spec = sc.Spec.from_data(pilot, COLUMNS, by="g", size=16, local_moments=[1.0, 1.0])
    rows = frame[frame.g == "1"][COLUMNS].replace(-np.inf, np.nan).dropna().to_numpy()
    points = (rows - spec.centre) / spec.scale
    weights = np.column_stack([np.ones(len(points)), points])
    expected = weights.T @ np.exp(-1j * points @ spec.local.frequencies.matrix.T)
    found = sc.sketch(iter([frame[:999], frame[999:]]), spec).select(["1"]).pooled.local
    assert np.abs(found - expected).max() / len(rows) < 1e-4


def test_a_finished_sketch_is_not_changed_by_later_rows():
    pilot, frame = untidy(3)
    for kernel in ("paired", "gaussian"):
        spec = sc.Spec.from_data(pilot, COLUMNS, by="g", size=16, kernel=kernel)
        (block,) = open_table(frame).blocks(spec.request)
        running = Accumulator(spec)
        running.add(block)
        first = running.finish()
        running.add(block)
        assert first.to_bytes() == sc.sketch(frame, spec).to_bytes()
        assert running.finish().close_to(first + first)


def test_a_huge_value_is_refused_unless_its_row_is_skipped_anyway():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [1.0, 2, 4], "g": ["x", "x", None]})
    spec = sc.Spec.from_data(frame, ["a", "b"], by="g", size=8)
    assert sc.sketch(frame.assign(b=[1, 2, 1e300]), spec).skipped == 1
    assert sc.sketch(frame.assign(a=[1, np.nan, 3], b=[1, 1e300, 4]), spec).skipped == 2
    with pytest.raises(sc.DataError, match='"b" holds a value too large'):
        sc.sketch(frame.assign(b=[1, -1.7e308, 4]), spec)

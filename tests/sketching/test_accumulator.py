"""Groups, gaps, shells and local moments together, against pandas and complex128."""

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.sketching import accumulator
from sketchcore.sketching.accumulator import Accumulator
from sketchcore.tables import open_table

COLUMNS = ["a", "b", "c"]
pytestmark = pytest.mark.filterwarnings("ignore:.*skipped .* rows:sketchcore.SketchWarning")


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
    # The phase of a far row is large, and so is its float32 rounding error. Only the shells,
    # which have a radius, are free of the error of whole waves.
    assert np.abs(sums.mean_features - features).max() < 1e-4 + 1e-3 / len(points) ** 0.5 * (
        radius == 1
    )


@pytest.mark.parametrize("groups", [1, 3, 256])
def test_each_group_and_shell_holds_exactly_its_rows(groups, monkeypatch):
    monkeypatch.setattr(accumulator, "PIECE_VALUES", 5000)
    pilot, frame = untidy(groups)
    spec = sc.Spec.from_data(pilot, COLUMNS, by="g", size=32, missing="skip")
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


def test_rows_with_gaps_are_summed_with_their_indicators_beside_the_complete_ones():
    frame = untidy(3)[1].replace(-np.inf, np.nan)
    spec = sc.Spec.from_data(frame, COLUMNS, by="g", size=32)
    result = sc.sketch(frame, spec)
    assert result.groups == frame.g.fillna("(missing)").value_counts().to_dict()
    values = (frame[COLUMNS] - spec.encoding.plain.centre) / spec.encoding.plain.scale
    points = np.stack([values.fillna(0), values.isna()], axis=2).reshape(len(frame), -1)
    for label, sums in result.parts.items():
        own = points[frame.g.fillna("(missing)") == label]
        np.testing.assert_allclose(sums.moments.mean, own.mean(axis=0), atol=1e-12)
        np.testing.assert_allclose(sums.moments.covariance, np.cov(own.T, ddof=0), atol=1e-9)
        features = np.exp(-1j * own @ spec.frequencies.matrix.T).mean(axis=0)
        assert np.abs(sums.mean_features - features).max() < 1e-3
        far = np.linalg.norm(own, axis=1) > spec.shell_radius(0)
        assert sum(shell.count for shell in sums.shells.values()) == far.sum()


def test_local_features_cover_the_same_rows_as_the_rest():
    pilot, frame = untidy(3)
    spec = sc.Spec.from_data(
        pilot, COLUMNS, by="g", size=16, local_moments=[1.0, 1.0], missing="skip"
    )
    rows = frame[frame.g == "1"][COLUMNS].replace(-np.inf, np.nan).dropna().to_numpy()
    points = (rows - spec.centre) / spec.scale
    weights = np.column_stack([np.ones(len(points)), points])
    expected = weights.T @ np.exp(-1j * points @ spec.local.frequencies.matrix.T)
    found = sc.sketch(iter([frame[:999], frame[999:]]), spec).select(["1"]).pooled.local
    assert np.abs(found - expected).max() / len(rows) < 1e-4


def test_a_finished_sketch_is_not_changed_by_later_rows():
    pilot, frame = untidy(3)
    for kernel in ("paired", "gaussian"):
        spec = sc.Spec.from_data(pilot, COLUMNS, by="g", size=16, kernel=kernel, missing="fill")
        (block,) = open_table(frame).blocks(spec.request)
        running = Accumulator(spec)
        running.add(block)
        first = running.finish()
        running.add(block)
        assert first.to_bytes() == sc.sketch(frame, spec).to_bytes()
        assert running.finish().close_to(first + first)


def test_a_huge_value_is_refused_unless_its_row_is_skipped_anyway():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [1.0, 2, 4], "g": ["x", "x", None]})
    spec = sc.Spec.from_data(frame, ["a", "b"], by="g", size=8, missing="skip")
    assert sc.sketch(frame.assign(b=[1, 2, 1e300]), spec).skipped == 1
    assert sc.sketch(frame.assign(a=[1, np.nan, 3], b=[1, 1e300, 4]), spec).skipped == 2
    with pytest.raises(sc.DataError, match='"b" holds a value too large'):
        sc.sketch(frame.assign(b=[1, -1.7e308, 4]), spec)
    keeping = sc.Spec.from_data(frame, ["a", "b"], by="g", size=8)
    with pytest.raises(sc.DataError, match='"b" holds a value too large'):
        sc.sketch(frame.assign(a=[1, np.nan, 3], b=[1, 1e300, 4]), keeping)


def hard_to_bin(rows):
    """Return spikes, values on and beside edges, signed zeros, gaps, and extreme scales."""
    rng = np.random.default_rng(rows)
    low = rng.normal(size=rows)
    frame = pd.DataFrame(
        {
            "low": low,
            "high": low + rng.exponential(0.3, rows),
            "stamp": 1.7e18 + 1024.0 * rng.integers(50, size=rows),
            "tiny": rng.lognormal(-200, 1, rows),
            "skewed": rng.lognormal(0, 6, rows) * rng.choice([1, 0, -0.0, -1], rows),
            "same": 0.1,
            "kind": rng.choice(["p", "q", "r", None], rows),
            "g": rng.choice(["a", "b"], rows, p=[0.9, 0.1]),
        }
    )
    frame.loc[:700, "low"] = np.nan
    frame.loc[rng.random(rows) < 0.1, "high"] = rng.choice([np.nan, np.inf, -np.inf])
    return frame


@pytest.mark.parametrize("target", ["high", "kind"])
def test_cells_and_profiles_are_those_that_numpy_counts(target):
    options = {"by": "g", "categories": ["kind"], "missing": "fill", "target": target, "size": 8}
    spec = sc.Spec.from_data(hard_to_bin(3000), **options)
    binning, frame = spec.binning, hard_to_bin(9001)
    frame.loc[8000:8003, "kind"], frame.loc[7000:7010, "low"] = "unseen", 99
    for at in binning.numbers:
        edges = np.array(binning.layout.bins[at].edges)
        near = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        frame.loc[1000 : 999 + len(near), binning.names[at]] = near
    result = sc.sketch(frame, spec)
    assert binning.layout.orders
    for label, rows in frame.replace([np.inf, -np.inf], np.nan).groupby("g"):
        sums, codes = result.parts[label], []
        for column, bins in zip(spec.inputs, binning.layout.bins, strict=True):
            values = rows[column.name]
            if column.levels:
                places = {level: at for at, level in enumerate(column.levels)}
                found = values.map(places).fillna(len(places)).to_numpy(int)
            else:
                found = bins.locate(values.to_numpy())
            codes.append(np.where(values.isna(), len(binning.coarse[len(codes)]) - 1, found))
        coarse = [of[each] for of, each in zip(binning.coarse, codes, strict=True)]
        places = [start + each for start, each in zip(binning.starts, codes, strict=False)]
        for start, (a, b) in zip(binning.pair_starts, binning.pairs, strict=False):
            places.append(start + coarse[a] * binning.sides[b] + coarse[b])
        layout = binning.layout
        fitted = sum(np.array(numbers)[codes[at]] for at, numbers in layout.baseline)
        weights = [np.ones(len(rows)), *np.array(layout.scores)[:, codes[layout.target]] - fitted]
        expected = [sum(np.bincount(p, each, binning.cells) for p in places) for each in weights]
        binning.exceptions(expected[0])[:] = [
            (rows[binning.names[a]] > rows[binning.names[b]]).sum()
            for a, b in binning.layout.orders
        ]
        np.testing.assert_array_equal([sums.crosstabs, *sums.target_sums], expected)

        numbers, profile = rows[[binning.names[at] for at in binning.numbers]], sums.profile
        np.testing.assert_array_equal(profile.counts, numbers.count())
        np.testing.assert_array_equal(profile.extent, [numbers.min(), numbers.max()])
        np.testing.assert_allclose(profile.mean, numbers.mean(), rtol=1e-10)
        # A mean is rounded to a float, which blurs a variance as small as that of "stamp".
        step, spread = np.spacing(abs(profile.mean)), numbers.std()
        blur = (step + spread) * (2 * step + 1e-12 * spread)
        assert (abs(profile.scatter / profile.counts - numbers.var(ddof=0)) <= blur).all()
        for at in binning.numbers:
            gaps = (rows[binning.names[at]] - binning.origins[places[at]]).fillna(0)
            offsets = np.bincount(codes[at], gaps, len(binning.coarse[at]))
            np.testing.assert_allclose(binning.histogram(profile.offsets, at), offsets, rtol=1e-12)

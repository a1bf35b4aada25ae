"""The kernel against NumPy in float64 and complex128. test_targets.py reruns this file."""

import numpy as np
import pytest

from sketchcore.sketching.frequencies import (
    TURN,
    WHOLE_AMPLITUDE,
    WHOLE_ERROR,
    Frequencies,
    features_of_products,
    main_frequencies,
    whole_waves,
)
from sketchcore.sketching.kernel.accumulators import KernelAccumulators
from sketchcore.sketching.kernel.loops import TILE, WHOLE_STRIP

# Bands and base frequencies: sides that fill vectors, fall short of one, and spill past one.
LAYOUTS = [(4, 128), (4, 8), (5, 70), (2, 68), (None, 1), (None, 64), (None, 75)]


def drawn(width, bands=4, count=128):
    base = np.random.default_rng(1).normal(size=(count, width))
    return Frequencies.of(base / np.sqrt(width), bands)


def mean_features(points, frequencies):
    return np.exp(-1j * points @ frequencies.matrix.T).mean(axis=0)


def accumulated(rows, frequencies, pieces=None, centre=0.0, scale=1.0, whole=False):
    accumulators, squared_norms = (
        KernelAccumulators(frequencies, centre, scale, whole=whole),
        np.full(len(rows), np.nan),
    )
    pieces = [np.arange(len(rows))] if pieces is None else pieces
    accumulators.add(rows, [("", piece) for piece in pieces], squared_norms)
    return accumulators.get(""), squared_norms


def assert_sums(sums, rows, frequencies, centre=0.0, scale=1.0):
    points = (rows.astype(np.float64) - centre) / scale
    centred = points - points.mean(axis=0)
    assert sums.count == len(rows)
    np.testing.assert_array_equal(sums.extent, [rows.min(axis=0), rows.max(axis=0)])
    np.testing.assert_allclose(sums.mean, points.mean(axis=0), rtol=0, atol=1e-13)
    np.testing.assert_allclose(sums.scatter, centred.T @ centred, rtol=1e-12, atol=1e-11)
    error = np.abs(sums.features / len(rows) - mean_features(points, frequencies)).max()
    assert error < (1e-6 if len(rows) > 100 else 4e-6)


@pytest.mark.parametrize(("bands", "count"), LAYOUTS)
@pytest.mark.parametrize("width", [1, 3, 8, 10, 16, 17, 33, 128])
def test_every_layout_of_frequencies_gives_the_reference_sums(width, bands, count):
    rows, frequencies = (
        np.random.default_rng(0).normal(size=(301, width)),
        drawn(width, bands, count),
    )
    assert_sums(accumulated(rows, frequencies)[0], rows, frequencies)


@pytest.mark.parametrize("bands", [4, None])
@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 15, 17, TILE - 1, TILE, TILE + 1, 3 * TILE + 2])
def test_any_number_of_rows_gives_the_reference_sums(length, bands):
    rows, frequencies = np.random.default_rng(length).normal(size=(length, 5)), drawn(5, bands)
    assert_sums(accumulated(rows, frequencies)[0], rows, frequencies)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "view",
    [
        np.ascontiguousarray,
        np.asfortranarray,
        lambda rows: rows[::-1, ::-1],
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: np.broadcast_to(rows[:, :1], rows.shape),
    ],
)
def test_rows_are_read_and_standardised_from_any_memory_layout(view, dtype):
    rows = view(np.random.default_rng(0).normal(50, 9, (400, 10)).astype(dtype))
    frequencies, centre, scale = drawn(10), np.linspace(45, 55, 10), np.linspace(7, 12, 10)
    sums, squared_norms = accumulated(rows, frequencies, None, centre, scale)
    assert_sums(sums, rows, frequencies, centre, scale)
    np.testing.assert_allclose(squared_norms, (((rows - centre) / scale) ** 2).sum(axis=1))


@pytest.mark.parametrize("bands", [4, None])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e200])
def test_unusable_rows_leave_no_trace(bad, bands):
    rng = np.random.default_rng(0)
    rows, frequencies = rng.normal(size=(5 * TILE, 19)), drawn(19, bands)
    spoiled = rng.random(len(rows)) < 0.3
    spoiled[[0, -1]] = spoiled[TILE : 2 * TILE] = True
    rows[spoiled, rng.integers(19, size=spoiled.sum())] = bad
    sums, squared_norms = accumulated(rows, frequencies)
    assert_sums(sums, rows[~spoiled], frequencies)
    np.testing.assert_array_equal(np.isnan(squared_norms), spoiled)
    assert accumulated(rows[spoiled], frequencies)[0] is None


@pytest.mark.parametrize(("bands", "whole"), [(4, False), (4, True), (None, False)])
def test_values_beyond_float32_keep_the_sums_finite(bands, whole):
    rows = np.array([[1e100, -1e100], [3e38, 1e-320], [1e9, 0.5]])
    sums = accumulated(rows, drawn(2, bands), whole=whole)[0]
    assert np.abs(sums.features).max() <= 3.00001 + 3 * WHOLE_ERROR * whole
    np.testing.assert_allclose(sums.scatter / sums.count, np.cov(rows.T, ddof=0))


@pytest.mark.parametrize(("bands", "count"), [(4, 128), (None, 2048)])
def test_order_and_chunking_do_not_matter_even_for_runs_of_equal_rows(bands, count):
    # Adding one float32 again and again rounds the same way each time: the worst case.
    rng = np.random.default_rng(0)
    rows, frequencies = (
        np.repeat(rng.normal(size=(2, 3)), [950, 50], axis=0),
        drawn(3, bands, count),
    )
    whole = accumulated(rows, frequencies)[0]
    for cuts in (1, 37, 1000):
        parts = accumulated(rows, frequencies, np.array_split(rng.permutation(1000), cuts))[0]
        assert np.abs(parts.features - whole.features).max() / 1000 < 1e-6
        np.testing.assert_allclose(parts.scatter, whole.scatter, rtol=1e-12)


@pytest.mark.parametrize("shuffled", [False, True])
def test_clusters_far_from_the_centre_keep_their_variance(shuffled):
    offsets = np.repeat([0.0, 1.0], [7000, 3001])
    if shuffled:
        np.random.default_rng(0).shuffle(offsets)
    rows = np.column_stack([1e9 + offsets, np.full(len(offsets), 0.1)])
    moments = accumulated(rows, drawn(2, 4, 8))[0]
    assert moments.scatter[0, 0] / moments.count == pytest.approx(offsets.var(), rel=1e-12)
    assert (moments.mean[1], moments.scatter[1, 1] / moments.count) == (0.1, 0)


def test_every_whole_wave_is_within_half_the_stated_error():
    angles = np.arange(TURN)
    cosines, sines = whole_waves(angles)
    for rounding in (-0.5, 0.5):
        exact = np.exp(2j * np.pi * (angles + rounding) / TURN)
        error = np.abs((cosines + 1j * sines) / WHOLE_AMPLITUDE - exact).max()
        assert (1 + error) ** 2 - 1 < WHOLE_ERROR
    assert WHOLE_STRIP * max(np.abs(cosines).max(), np.abs(sines).max()) ** 2 < 2**31


@pytest.mark.parametrize(("bands", "count"), [layout for layout in LAYOUTS if layout[0]])
@pytest.mark.parametrize("length", [1, 2, 3, 5, 127, 130, TILE + 1, 3000])
def test_whole_waves_sum_to_the_very_integers_of_their_definition(length, bands, count):
    # Whole rows and frequencies in 2⁻¹⁶ turns have phases that float32 holds exactly. The one far
    # row takes its tile down the slower path, and the equal rows make the largest products.
    rng = np.random.default_rng(length)
    turns = rng.integers(-(2**15), 2**15, (count, 3))
    rows = rng.integers(-9, 10, (length, 3))
    rows[length // 2], rows[1000:1500] = [150, -150, 150], 0
    frequencies = Frequencies.of(turns * (2 * np.pi / TURN), bands)
    waves = np.concatenate(whole_waves((turns @ rows.T).reshape(bands, 2, -1, length)), axis=2)
    expected = features_of_products(waves[:, 0] @ waves[:, 1].swapaxes(1, 2))
    sums = accumulated(rows.astype(float), frequencies, whole=True)[0]
    np.testing.assert_array_equal(sums.raw_features, expected)


@pytest.mark.parametrize("width", [1, 10, 40, 128])
def test_whole_waves_are_within_their_error_and_the_same_in_any_order(width):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, width)) * rng.choice([1, 30], (2000, 1), p=[0.995, 0.005])
    frequencies = main_frequencies(2048, width, np.cov(rows.T).reshape(width, -1) / 5, rng)
    for some, most in ((rows[:1], WHOLE_ERROR), (rows, 1e-4)):
        sums = accumulated(some, frequencies, whole=True)[0]
        assert np.abs(sums.features / len(some) - mean_features(some, frequencies)).max() < most
    parts = accumulated(rows, frequencies, np.array_split(rng.permutation(2000), 37), whole=True)[0]
    np.testing.assert_array_equal(parts.features, sums.features)

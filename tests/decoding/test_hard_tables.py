import numpy as np
import pytest
from sklearn.cluster import KMeans

import sketchcore as sc
from tests.samples import blobs


def sketch_of(rows, pilot=None, size=512, **options):
    return sc.sketch(
        rows, sc.Spec.from_data(rows if pilot is None else pilot, size=size, **options)
    )


def assert_as_good_as_lloyd(rows, sketch, k):
    model = sc.decode(sketch, "kmeans", k=k)
    scaled = (rows - rows.mean(axis=0)) / np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)
    best = KMeans(k, n_init=10, random_state=0).fit(scaled).inertia_ / len(rows)
    truth = sc.risk(rows, model).estimate
    assert truth <= 1.03 * best
    assert model.risk.estimate == pytest.approx(truth, rel=0.08)


@pytest.mark.parametrize(("low", "high"), [(1e9, 1e9 + 1), (-1e-9, 1e-9)])
@pytest.mark.parametrize("jitter", [0, 0.03])
def test_two_clusters_at_extreme_scales(low, high, jitter):
    noise = np.random.default_rng(0).normal(0, jitter * (high - low), (2000, 1))
    rows = np.column_stack([np.repeat([[low], [high]], 1000, axis=0) + noise, np.full(2000, 7.0)])
    centres = sc.decode(sketch_of(rows), "kmeans", k=2).centers
    np.testing.assert_allclose(
        np.sort(centres[:, 0]) - low, [0, high - low], atol=0.01 * (high - low)
    )
    assert list(centres[:, 1]) == [7, 7]


@pytest.mark.parametrize("task", ["kmeans", "kmedians", "gmm"])
@pytest.mark.parametrize("repeats", [[2, 2, 2], [5000, 300, 40]])
def test_three_distinct_points_are_reported_as_three(task, repeats):
    points = np.array([[0.5, 1.25], [4.0, -2.1], [9.3, 7.0]])
    with pytest.warns(sc.SketchWarning, match="only 3 distinct points"):
        model = sc.decode(sketch_of(points.repeat(repeats, axis=0)), task, k=5)
    np.testing.assert_allclose(model.centers[model.centers[:, 0].argsort()], points, atol=1e-3)


def test_one_row_is_its_own_centre():
    model = sc.decode(sketch_of(np.array([[3.0, 4.5]])), "kmeans", k=1)
    assert (model.centers.tolist(), model.risk.estimate) == ([[3, 4.5]], 0)


def test_rare_far_clumps_get_their_own_centres():
    rows, rng = blobs(20_000, 6, spread=1.5)[0].to_numpy().copy(), np.random.default_rng(0)
    for clump, distance in enumerate([30, 60, 120]):
        rows[13 * clump : 13 * clump + 13, clump] += distance * rows[:, clump].std()
    assert_as_good_as_lloyd(rng.permutation(rows), sketch_of(rows), 8)


def test_sentinels_that_the_pilot_missed_leave_the_bulk_resolved():
    pilot = blobs(20_000, spread=1.5)[0].to_numpy()
    rows = pilot.copy()
    rows[:100, 0] = 999_999
    sketch = sketch_of(rows, pilot)
    assert_as_good_as_lloyd(rows, sketch, 5)
    median = sc.decode(sketch, "quantiles", probabilities=[0.5]).quantiles["x0"][0]
    assert np.mean(rows[:, 0] <= median) == pytest.approx(0.5, abs=0.02)


def test_a_site_far_from_the_pilot_is_resolved():
    pilot = blobs(9000, spread=1.0)[0].to_numpy()
    far = blobs(6000, clusters=3, seed=1)[0].to_numpy() + np.array([200, 0, 0, 0])
    assert_as_good_as_lloyd(np.vstack([pilot, far]), sketch_of(np.vstack([pilot, far]), pilot), 7)


def test_a_wide_table_of_low_intrinsic_dimension():
    rng = np.random.default_rng(0)
    latent = blobs(8000, 6, clusters=8, spread=1.5)[0].to_numpy()
    latent = (latent - latent.mean(axis=0)) / latent.std(axis=0)
    rows = latent @ rng.normal(size=(6, 80)) + 0.5 * rng.normal(size=(8000, 80))
    assert_as_good_as_lloyd(rows, sketch_of(rows, size=2048), 8)


def test_the_same_sketch_and_seed_give_the_same_coreset():
    rows = blobs(2000)[0]
    first, second = (sc.coreset(sketch_of(rows, size=32)) for _ in range(2))
    np.testing.assert_array_equal(first.points, second.points)
    np.testing.assert_array_equal(first.weights, second.weights)
    assert first.weights.sum() == pytest.approx(2000)


@pytest.mark.parametrize(
    ("factor", "size", "advice"),
    [
        (1, 16, "too small"),
        (1e-3, 512, "spec expects"),
        (np.array([1, 1, 1, 1e-3]), 512, '"x3" varies'),
    ],
)
def test_a_sketch_that_cannot_know_says_so(factor, size, advice):
    pilot = blobs(4000, clusters=9)[0].to_numpy()
    with pytest.warns(sc.SketchWarning) as caught:
        model = sc.decode(sketch_of((pilot - 50) * factor + 50, pilot, size), "kmeans", k=9)
    assert advice in " ".join(model.warnings)
    assert [str(each.message) for each in caught] == model.warnings

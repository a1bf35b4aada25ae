import numpy as np
import pandas as pd
import pytest

import sketchcore as sc


def curve(seed, noise=0.2, rows=6000):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 60, rows)
    return pd.DataFrame({"x": x, "y": np.sin(x / 10) + noise * rng.normal(size=rows)})


@pytest.fixture(scope="module")
def sketch():
    return sc.sketch(curve(0), sc.Spec.from_data(curve(0), local_moments=[0.3, 0.4, 0.5]))


def test_local_moments_match_gaussian_weights_on_the_rows(sketch):
    rows, points, scale = curve(0).to_numpy(), np.array([[15, 1], [33, 0]]), sketch.spec.scale
    for point, found in zip(points, sc.local_moments(sketch, points), strict=True):
        squares = (((rows - point) / scale) ** 2).sum(axis=1)
        for_density, for_mean, for_variance = (
            np.exp(-squares / (2 * t**2)) for t in (0.3, 0.4, 0.5)
        )
        density = for_density.mean() / (2 * np.pi * 0.3**2)
        assert found.density == pytest.approx(density, abs=4 * found.density_error)
        errors = np.array([*found.mean.values()]) - np.average(rows, 0, for_mean)
        assert np.all(np.abs(errors) < 4 * np.array([*found.mean_error.values()]))
        assert np.all(np.abs(errors) < 0.1 * scale)
        variance = np.diag(np.cov(rows.T, aweights=for_variance, ddof=0))
        assert np.all(np.abs([*found.variance.values()] - variance) < 0.15 * scale**2)


def test_text_columns_and_rows_with_a_gap_leave_local_moments_as_they_were(sketch):
    rows = curve(0).assign(town=np.arange(6000) % 30).astype({"town": str})
    rows["town"] = "t" + rows.town
    spec = sc.Spec.from_data(rows, local_moments=[0.3, 0.4, 0.5])
    gaps = pd.concat([rows, rows.assign(y=np.nan)])
    point = {"x": 33, "y": 0}
    (plain,), (found,) = (sc.local_moments(each, point) for each in (sketch, sc.sketch(gaps, spec)))
    assert found.mean == pytest.approx(plain.mean, abs=3 * plain.mean_error["y"], rel=0.03)
    (whole,) = sc.local_moments(sc.sketch(rows, spec), point)
    assert found.variance == pytest.approx(whole.variance, rel=1e-3)
    assert found.density == pytest.approx(whole.density / 2, rel=1e-3)


def test_moments_are_unknown_where_there_are_no_rows(sketch):
    far = [{"x": x, "y": y} for x in (-100, 15, 1e6) for y in (-4, 7, 300)]
    assert {(near.mean, near.variance) for near in sc.local_moments(sketch, far)} == {(None, None)}


def test_the_difference_is_split_by_moment_and_survives_merging_and_saving(sketch):
    moved = curve(1).assign(y=lambda table: table.y + 3)
    halves = sc.sketch(moved[:1000], sketch.spec) + sc.sketch(moved[1000:], sketch.spec)
    other = sc.Sketch.from_bytes(halves.to_bytes())
    local = sc.compare(sketch, other, at=[{"x": 15, "y": 1}, {"x": 15, "y": 4}]).local
    assert (local.terms[0].order, local.terms[0].coordinate) == (2, "y")
    assert sum(term.squared_mmd for term in local.terms) == pytest.approx(local.block_mmd**2)
    assert local.points[0].witness > 0 > local.points[1].witness
    assert local.points[1].moments[0].mean is None
    assert sc.compare(sketch, sc.sketch(moved, sketch.spec)).local.pdo_mmd == pytest.approx(
        local.pdo_mmd, rel=1e-4
    )


def test_bad_points_and_bandwidths_are_named(sketch):
    with pytest.raises(sc.SketchError, match='"y"'):
        sc.local_moments(sketch, {"x": 1})
    with pytest.raises(sc.SketchError, match="lacks a usable value"):
        sc.local_moments(sketch, {"x": 1, "y": np.nan})
    with pytest.raises(sc.SketchError, match="line 4: a point lacks"):
        sc.local_moments(sketch, b"x,y\n1,2\n\n3,\n")
    with pytest.raises(sc.SpecError, match="in standard deviations"):
        sc.Spec.from_data(curve(0), local_moments=[1e-9])
    with pytest.raises(sc.SpecError, match="at most 16 coordinates"):
        sc.Spec.from_data(np.eye(17), local_moments=[1])


def blur(x):
    return 0.3 + 0.2 * np.abs(x)


def widening(omega, x):
    return np.exp(-(blur(x[..., 0]) ** 2) * omega[..., 0] ** 2 / 2)


def test_a_truncated_symbol_stays_within_its_bound_of_the_closed_form():
    nodes, rng = np.linspace(-3, 3, 121), np.random.default_rng(0)
    first, second = rng.uniform(-3, 0, 50), rng.uniform(-1, 3, 70)
    x, signs = np.append(first, second), np.repeat([1 / 50, -1 / 70], [50, 70])
    variances = np.add.outer(blur(x) ** 2, blur(x) ** 2)
    kernel = np.exp(-(np.subtract.outer(x, x) ** 2) / (2 * variances))
    exact = np.sqrt(signs @ (kernel / np.sqrt(2 * np.pi * variances)) @ signs)
    found = []
    for tolerance in (0.75, 0.06, 0.005, 1e-9):
        cut = sc.truncate_symbol(widening, nodes, bandwidth=0.3, tolerance=tolerance, size=8192)
        mmd, error = cut.mmd(cut.sketch(first[:9]) + cut.sketch(first[9:]), cut.sketch(second))
        assert error <= cut.error_bound <= tolerance
        found.append((cut.effective_moments, mmd, error))
    assert [moments for moments, _, _ in found[:3]] == [1, 3, 5]
    assert all(abs(mmd - found[-1][1]) <= error + 1e-9 for _, mmd, error in found)
    assert found[-1][1] == pytest.approx(exact, rel=0.03)


def test_a_translation_invariant_kernel_compares_one_constant_moment():
    def gaussian(omega, x):
        return np.exp(-(omega**2).sum(axis=-1) / 2) + 0 * x[..., 0]

    nodes = np.random.default_rng(0).normal(size=(50, 2))
    cut = sc.truncate_symbol(gaussian, nodes, bandwidth=1, tolerance=1e-9, size=64)
    assert np.abs(cut.moments(nodes + 5)) == pytest.approx(np.ones((50, 1)))
    with pytest.raises(sc.TaskError, match=r"shape \(m, n\)"):
        sc.truncate_symbol(lambda omega, x: omega * x, nodes, bandwidth=1, tolerance=1)
    for wrong in ({"symbol": 3}, {"bandwidth": "1"}, {"size": 64.0}, {"seed": None}):
        arguments = {"symbol": gaussian, "nodes": nodes, "bandwidth": 1, "tolerance": 1, **wrong}
        with pytest.raises(sc.TaskError, match="must be"):
            sc.truncate_symbol(**arguments)
    with pytest.raises(sc.TaskError, match="one Truncation"):
        cut.mmd(nodes, nodes)
    assert sum(cut.sketch(part) for part in np.split(nodes, 5)).count == 50

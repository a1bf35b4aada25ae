"""Values that can be worked out by hand."""

import math

import numpy as np
import pytest
from scipy.special import ndtri

import sketchcore as sc
from sketchcore.comparison import bounds, discrepancy
from sketchcore.sketching.encoding import Column
from sketchcore.sketching.frequencies import Frequencies, Kernel, LocalFeatures
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.statistics.sums import Sums

# Evenly spaced quantiles in place of random frequencies make a sketch's averages exact integrals.
NORMAL = ndtri((np.arange(2**16)[:, None] + 0.5) / 2**17 + 0.5)


def near(expected):
    return pytest.approx(expected, abs=1e-6)


def on_a_line(omega, **fields):
    return sc.Spec(inputs=(Column(name="x0"),), frequencies=Frequencies.of(omega), **fields)


def sketch_of(values, spec):
    return sc.sketch(np.array(values, float)[:, None], spec)


def normal(mean, variance):
    return Moments(1, np.array([mean], float), np.array([[variance]], float))


def test_two_frequencies_on_two_pairs_of_points():
    omega = np.array([[math.pi / 2], [math.pi]])
    first, second = (sketch_of(values, on_a_line(omega)) for values in ([0, 1], [1, 2]))
    assert first.features == near([(1 - 1j) / 2, 0])
    with pytest.warns(sc.SketchWarning, match="fewer than 20 rows"):
        result = sc.compare(first, second)
    assert (result.mmd, result.mmd_squared_unbiased) == near((0.707107, -1))
    gaps = np.abs(first.features - second.features)
    assert bounds.all_frequencies(gaps, omega) == near(0.284705)
    assert bounds.one_frequency(gaps, omega) == near(0.636620)
    assert (result.wasserstein.w1.lower, result.wasserstein.w1.lower_by) == (near(1), "means")


def test_gaussian_mmd_between_points_and_between_normals():
    spec = on_a_line(NORMAL)
    first, second = (sketch_of([value], spec).pooled for value in (0, 1))
    assert math.sqrt(discrepancy.squared_mmd(first, second)) == near(0.887096)
    first, second = (
        Sums(normal(mean, 1), np.exp(-1j * mean * NORMAL - NORMAL**2 / 2)[:, 0]) for mean in (0, 1)
    )
    assert math.sqrt(discrepancy.squared_mmd(first, second)) == near(0.421032)


@pytest.mark.parametrize(
    ("name", "nu", "expected"),
    [
        ("gaussian", None, 0.606531),
        ("laplace", None, 0.367879),
        ("matern", 1.5, 0.483358),
        ("matern", 2.5, 0.523994),
        ("sliced", None, 0.632121),
    ],
)
def test_each_kernels_frequencies_average_to_its_value_at_one_bandwidth(name, nu, expected):
    omega = Kernel(name=name, nu=nu, bandwidth=3).draw(10**6, 3, np.random.default_rng(0))
    assert np.cos(omega @ [1, 2, 2]).mean() == pytest.approx(expected, abs=2.5e-3)


def test_bounds_from_the_moments_of_two_normals():
    first, second = normal(0, 1), normal(3, 4)
    assert bounds.mean_gap(first, second) == near(3)
    assert bounds.gelbrich(first, second) == near(3.162278)
    assert bounds.independent_coupling(first, second) == near(3.741657)


def test_laplace_and_cramer_bounds_between_two_points():
    factor = bounds.laplace_factor(1, 1)
    assert (factor, factor * math.sqrt(2 - 2 / math.e)) == near((0.889757, 1.000429))
    # The sum over a regular grid is exact, since the points are less than its period apart.
    omega = np.arange(2 * 10**6)[:, None] + 0.5
    density = 2 / (math.pi * (1 + omega[:, 0] ** 2))
    terms = bounds.cramer_terms(2 - 2 * np.cos(omega[:, 0]), omega, 1)
    assert math.sqrt(terms @ density) == near(1)


@pytest.mark.parametrize(
    ("width", "power", "blur", "tighter", "theorem"),
    [(1, 2, 0.797885, 5.400662, 7.774391), (2, 4, 1.253314, 8.867015, 12.720595)],
)
def test_smoothing_bound_between_two_points(width, power, blur, tighter, theorem):
    noise, mmd = 0.5, math.sqrt(2 - 2 / math.e)

    def bound(mmd, radius):
        return bounds.smoothing(mmd, noise * math.sqrt(2), width, 1, power, [radius] * 2)

    assert (bound(0, 0.5), bound(mmd, 0.5)) == near((blur, tighter))
    # The theorem differs only in its looser limit on the smoothed moments.
    smoothing = noise * bounds.gaussian_radius(width, power)
    looser = 2 * (0.5**power + smoothing**power) ** (1 / power)
    assert bound(mmd, looser - smoothing) == near(theorem)


def test_sample_term_and_limit_on_the_mmd():
    assert discrepancy.sample_term(10**4, 0.05) == near(0.034477)
    assert discrepancy.root_mean_limit(0.1**2, 1000, 0.05) == near(0.203862)


def test_local_moments_of_a_normal():
    local = LocalFeatures(bandwidths=(1, 1, 1), frequencies=Frequencies.of(NORMAL))
    omega = local.frequencies.matrix[:, 0]
    features = np.array([omega**0, -1j * omega, 1 - omega**2]) * np.exp(-(omega**2) / 2)
    sums = Sums(normal(0, 1), features[0], local=features)
    (found,) = sc.local_moments(sc.Sketch(on_a_line(NORMAL, local=local), {"": sums}), {"x0": 1})
    second_moment = found.variance["x0"] + found.mean["x0"] ** 2
    assert (found.density, found.mean["x0"], second_moment) == near((0.219696, 0.5, 0.75))


def test_pdo_mmd_between_two_points():
    omega = Frequencies.of(
        (NORMAL[:, 0].reshape(-1, 2).mean(axis=1, keepdims=True) / [1, 2]).reshape(-1, 1)
    )
    spec = on_a_line(NORMAL[::512], local=LocalFeatures(bandwidths=(1, 2), frequencies=omega))
    local = sc.compare(*(sketch_of([value] * 20, spec) for value in (0, 1))).local
    assert local.pdo_mmd == near(0.547542)
    blocks = (1 - math.exp(-1 / 4)) / math.sqrt(math.pi), 1 / math.sqrt(16 * math.pi)
    assert {term.order: term.squared_mmd for term in local.terms} == near(dict(enumerate(blocks)))

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import sketchcore as sc
from sketchcore.decoding.lbfgs import minimise
from sketchcore.decoding.mixture import Mixture, SketchLoss
from sketchcore.decoding.target import FourierOperator, core_target, with_main_features


def test_the_optimiser_finds_the_foot_of_a_curved_valley():
    lowest = minimise(lambda x: (rosen(x), rosen_der(x)), np.zeros(4), 300)
    np.testing.assert_allclose(lowest, 1, atol=1e-5)


@pytest.mark.parametrize("kernel", ["paired", "gaussian"])
def test_the_operator_applies_the_feature_matrix_and_its_transpose(kernel):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(700, 3))
    spec = sc.Spec.from_data(points, size=128, kernel=kernel, missing="skip")
    frequencies = spec.frequencies
    matrix = np.exp(-1j * points @ frequencies.matrix.T)
    weights, coefficients = rng.random(700) / 700, rng.normal(size=256).view(complex)
    operator = FourierOperator(frequencies, points)
    np.testing.assert_allclose(operator.mean(weights), weights @ matrix, atol=1e-6)
    np.testing.assert_allclose(
        operator.combine(coefficients), (matrix @ coefficients.conj()).real, atol=1e-4
    )


@pytest.mark.parametrize("kernel", ["paired", "gaussian"])
def test_the_loss_is_its_formula_and_its_gradient_matches_finite_differences(kernel):
    rng = np.random.default_rng(0)
    rows = rng.exponential(size=(500, 3)).clip(0, 3)
    spec = sc.Spec.from_data(rows, size=128, kernel=kernel)
    sums = sc.sketch(rows, spec).pooled
    target = with_main_features(core_target(spec, sums), spec, sums.features, 0)
    loss = SketchLoss(target)
    at = [np.array([0.3, 0.7]), rng.normal(size=(2, 3)), 0.3 * rng.normal(size=(2, 3, 3))]
    variances = ((target.omega @ at[2]) ** 2).sum(axis=2)
    gaps = at[0] @ np.exp(-1j * at[1] @ target.omega.T - variances / 2) - target.features
    in_features = SketchLoss(target, moment_weight=0)(Mixture(*at))
    assert in_features == pytest.approx(loss.feature_weights @ np.abs(gaps) ** 2, rel=1e-4)
    _, by_weight, by_shape = loss.with_gradients(*Mixture(*at).across())
    by_shape = (by_shape[..., :2] * at[0]).transpose(2, 0, 1)
    for which, gradient in enumerate([by_weight[:2], by_shape[..., 0], by_shape[..., 1:]]):
        step = 1e-3 * rng.normal(size=gradient.shape)
        ahead, behind = (
            loss(
                Mixture(*(part + sign * step if j == which else part for j, part in enumerate(at)))
            )
            for sign in (1, -1)
        )
        assert (ahead - behind) / 2 == pytest.approx((gradient * step).sum(), rel=5e-3)

"""Stored releases of every format open, with the noise and the bounds that they were made with."""

from pathlib import Path

import numpy as np
import pytest

import sketchcore as sc
from sketchcore.privacy import Plan

FOLDER = Path(__file__).parent


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_stored_release_keeps_its_noise_and_still_fits_its_guarantee(version):
    stored = sc.load(FOLDER / version / "private.sketch")
    again = sc.Sketch.from_bytes(stored.to_bytes())
    assert (again.privacy, again.pooled.noise) == (stored.privacy, stored.pooled.noise)
    np.testing.assert_allclose(again.covariance, stored.covariance)
    for part in stored.parts.values():
        assert Plan(stored.spec).rho_for(part.noise) == pytest.approx(stored.privacy.rho, rel=1e-3)


def test_a_release_of_format_3_keeps_the_bounds_that_it_widened():
    """Its y is normal about 50 with deviation 10, under a spec that expected a tenth of that."""
    stored = sc.load(FOLDER / "v3" / "private.sketch")
    noise = stored.pooled.noise
    assert noise.clipping.gain.tolist() == [1, 32**2]
    assert noise.bounds("x") == stored.spec.inputs[0].usual_range
    assert noise.bounds("y")[1] > 100
    assert stored.mean[:2] == pytest.approx([0, 50], abs=1)

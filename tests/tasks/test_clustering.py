from itertools import product

import numpy as np
import pytest
from sklearn.cluster import KMeans

from sketchcore.tasks.centres.clustering import nearest
from sketchcore.tasks.centres.lloyd import lloyd
from sketchcore.tasks.centres.swaps import swap_centres


def least_loss(cells, masses, k):
    """Try every way to put the cells in k clusters."""
    members = np.eye(k)[np.array(list(product(range(k), repeat=len(cells))))] * masses[:, None]
    sums, totals = np.einsum("pck,cd->pkd", members, cells), members.sum(axis=1)
    explained = ((sums**2).sum(axis=2) / np.maximum(totals, 1e-300)).sum(axis=1)
    return masses @ (cells**2).sum(axis=1) - explained.max()


def test_swaps_find_the_best_grouping_of_clumps_where_lloyds_steps_stick():
    stuck = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        cells, masses = rng.normal(size=(9, 4)) * rng.uniform(1, 9, (9, 1)), rng.lognormal(size=9)
        start, best = lloyd(cells, masses, cells[:3]), least_loss(cells, masses, 3)
        stuck += start.loss > 1.02 * best
        centres = swap_centres(cells, masses, start.centres, rng)
        assert masses @ nearest(cells, centres)[1] == pytest.approx(best)
    assert stuck >= 3


def test_lloyds_steps_end_where_scikit_learns_do_and_refill_an_empty_cluster():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(700, 3)), rng.lognormal(size=700)
    peer = KMeans(6, init=points[:6], n_init=1, tol=0).fit(points, sample_weight=weights)
    ours = lloyd(points, weights, points[:6], 0)
    np.testing.assert_allclose(ours.centres, peer.cluster_centers_, atol=1e-10)
    assert ours.loss == pytest.approx(peer.inertia_)
    assert len(set(lloyd(points, weights, np.vstack([points[:5], [99, 99, 99]])).labels)) == 6

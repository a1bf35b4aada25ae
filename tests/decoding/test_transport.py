import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

from sketchcore.decoding import transport_distance

pytestmark = pytest.mark.filterwarnings("error")
FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 200, 3))
SAMPLES = {
    "alike": (FIRST, SECOND),
    "apart": (FIRST, 2 * SECOND + 30),
    "on a line": (FIRST[:, :1], SECOND[:, :1] + 1),
    "with ties": (np.sign(FIRST), np.sign(SECOND + 1)),
    "one far row": (FIRST, np.vstack([SECOND[1:], [1e6, 0, 0]])),
    "clusters of other weights": (FIRST + 1e3 * (FIRST > 0), SECOND + 1e3 * (SECOND > 2)),
    "one repeated point": (np.zeros((200, 3)), np.ones((200, 3))),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", SAMPLES)
def test_the_distance_is_that_of_pot_in_any_unit(name, order):
    first, second = SAMPLES[name]
    exact = ot.emd2([], [], cdist(first, second) ** order) ** (1 / order)
    for unit in (1, 1e-40, 1e40):
        distance = transport_distance(first * unit, second * unit, order)
        assert distance / unit == pytest.approx(exact, rel=1e-9)


def test_a_shuffled_sample_is_no_distance_from_itself():
    assert transport_distance(FIRST, FIRST[::-1], 2) == 0

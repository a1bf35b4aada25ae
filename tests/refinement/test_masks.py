"""Masked vectors open to their exact sum, and to nothing less."""

import math

import numpy as np
import pytest
import scipy

from sketchcore.refinement import Masker, is_public_key, opened


def answers(vectors):
    maskers = [Masker() for _ in vectors]
    keys = [masker.key for masker in maskers]
    return [(m.masked(v, keys), m.seed) for m, v in zip(maskers, vectors, strict=True)]


@pytest.mark.parametrize("sites", [1, 2, 7])
def test_the_sum_keeps_double_precision_at_every_scale(sites):
    rng = np.random.default_rng(sites)
    vectors = rng.normal(size=(sites, 500)) * 10.0 ** rng.integers(-20, 35, 500)
    vectors[:, :3] = [0, -1, 2**50]
    total = opened(answers(vectors), 500)
    assert total == pytest.approx([math.fsum(each) for each in vectors.T], rel=1e-15, abs=1e-37)
    assert total[:3].tolist() == [0, -sites, sites * 2**50]


def test_nothing_short_of_every_vector_and_seed_shows_anything():
    first, second, third = answers(np.zeros((3, 2000)))
    for known in ([first], [first, second], [first, second, (third[0], bytes(32))]):
        guess = opened(known, 2000) / 2.0**127
        assert scipy.stats.kstest(guess, "uniform", (-1, 2)).pvalue > 1e-9
    assert not opened([first, second, third], 2000).any()


def test_a_key_that_would_give_a_known_mask_is_refused():
    assert [is_public_key(key) for key in (Masker().key, bytes(32), b"short")] == [
        True,
        False,
        False,
    ]

"""Specs and sketches of format version 2, which every later release must read, whole."""

from pathlib import Path

import numpy as np
import pytest

import sketchcore as sc
from tests.golden.test_format_1 import table as short_table

FOLDER = Path(__file__).with_name("v2")
# Their specs skip the row that has a gap.
pytestmark = pytest.mark.filterwarnings("ignore:.*skipped 1 rows:sketchcore.SketchWarning")

SPECS = ["skipping", "keeping", "crowded"]


def table():
    rows = short_table()
    return rows.assign(z=rows.y + rows.index % 3, lot=rows.index % 17)


def assert_same_profile(old, new):
    for name, field in vars(old).items():
        twin = getattr(new, name)
        assert field is twin is None or np.allclose(field, twin, rtol=1e-9, atol=1e-9), name


@pytest.mark.parametrize("name", SPECS)
def test_an_old_sketch_equals_a_new_one_made_with_the_old_spec(name):
    old = sc.load(FOLDER / f"{name}.sketch")
    new = sc.sketch(table(), sc.Spec.load(FOLDER / f"{name}.json"))
    assert old.spec.version == 2
    assert old.close_to(new)
    assert old.missing == new.missing
    for label, ours in old.parts.items():
        theirs = new.parts[label]
        for field in ("extent", "crosstabs", "target_sums"):
            np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))
        assert_same_profile(ours.profile, theirs.profile)
        assert ours.shells.keys() == theirs.shells.keys()
        for shell, twin in zip(ours.shells.values(), theirs.shells.values(), strict=True):
            np.testing.assert_allclose(shell.features, twin.features, atol=1e-4)
            np.testing.assert_allclose(shell.moments.mean, twin.moments.mean)
    assert list(old.skipped_profiles) == (["b"] if name == "skipping" else [])
    for label, profile in old.skipped_profiles.items():
        assert_same_profile(profile, new.skipped_profiles[label])


def test_an_old_release_keeps_its_guarantee_and_its_noisy_counts():
    old = sc.load(FOLDER / "private.sketch")
    exact = sc.sketch(table(), old.spec)
    assert (old.privacy.epsilon, old.spec.version) == (20, 2)
    assert 0 < np.abs(old.pooled.crosstabs - exact.pooled.crosstabs).max() < 10
    assert 0 < np.abs(old.features - exact.features).max() < 0.05

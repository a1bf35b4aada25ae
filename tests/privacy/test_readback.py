"""A small run of benchmarks/readback.py, on a service of the test's own."""

import pytest

from benchmarks.patients import patients
from benchmarks.readback import Trial, attack, chance


# Sketches of one row, and releases that are all noise, are what the attack asks for.
@pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")
@pytest.mark.parametrize("exact", [False, True])
def test_a_site_s_rows_come_back_only_if_it_sends_exact_sums(exact):
    table = patients(3000, 0).drop(columns=["site", "died", "lambda"])
    for name, counts in attack(Trial.of(table, "diagnosis", late=8), exact=exact, size=256).items():
        assert (chance(*counts) < 0.002) == exact, (name, counts)

"""Questions on releases. The noise cannot be seeded, so each limit leaves wide room."""

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from benchmarks.patients import SITES, patients
from benchmarks.private_sites import held_by_site, releases

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(mostly privacy noise|keep them at this site|decoded points):sketchcore.SketchWarning"
)


def test_means_by_site_at_epsilon_1_hold_and_no_site_is_invented():
    rows = patients(6311, 0)[["age", "kappa", "days", "sex", "died", "site"]]
    held, invented = [], 0
    for _ in range(8):
        pool = sc.merge(releases(rows, 1, size=64))
        held += [
            each for name in ("age", "kappa", "days") for each in held_by_site(rows, pool, name)
        ]
        listed = sc.query(pool, "SELECT site, count(*) FROM t GROUP BY site").to_pandas().site
        invented += listed.tolist() != SITES or sc.describe(pool).columns[-1].other > 0
    assert np.mean(held) > 0.75
    assert invented <= 1


def test_bins_that_are_each_within_the_noise_still_give_their_quartiles():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.where(rng.random(3000) < 0.4, 0, rng.uniform(1, 100, 3000))})
    spec = sc.Spec.from_summaries([sc.summarize(frame)], size=8)
    found = [sc.describe(sc.release(frame, spec, epsilon=2)).to_pandas() for _ in range(9)]
    assert np.median([each["75%"].x for each in found]) == pytest.approx(
        frame.x.quantile(0.75), abs=6
    )
    assert sum(each.missing.x > 0 for each in found) <= 1


def test_clipping_to_a_declared_range_is_named_beside_the_figures_that_it_moves():
    frame = pd.DataFrame({"x": np.random.default_rng(0).exponential(size=5000)})
    private = sc.release(frame, sc.Spec.from_ranges({"x": (0, 2)}, size=8), epsilon=8)
    with pytest.warns(sc.SketchWarning, match='values of "x" or more were clipped'):
        sc.describe(private)
    with pytest.warns(sc.SketchWarning, match='values of "x" or more were clipped'):
        sc.query(private, "SELECT avg(x) FROM t")


def test_noise_invents_no_skipped_rows_under_a_spec_that_skips_none(monkeypatch):
    monkeypatch.setattr("sketchcore.privacy.mechanism.CREDIBLE", 0)
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=500)})
    spec = sc.Spec.from_summaries([sc.summarize(frame)], size=8)
    assert not any(sc.release(frame, spec, epsilon=1).skipped for _ in range(20))

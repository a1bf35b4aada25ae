"""Releases under specs that nobody declared. The noise cannot be seeded, so limits leave room."""

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc


def visits(rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "cost": rng.gamma(2, 50, rows).round(2),
            "ward": rng.choice(["north", "south"], rows),
        }
    )


@pytest.fixture(scope="module", params=["pilot", "summaries"])
def spec(request):
    if request.param == "pilot":
        return sc.Spec.from_data(visits(500, seed=1), size=32)
    return sc.Spec.from_summaries([sc.summarize(visits(300, seed)) for seed in (1, 2)], size=32)


def assert_means_within_noise(private, frame, spec):
    width = len(spec.encoding.names)
    noise = np.sqrt(private.pooled.noise.on_first(width)) * spec.encoding.scale / len(frame)
    for name, mean, at in zip(["age", "cost"], private.mean, spec.encoding.measured, strict=False):
        assert abs(mean - frame[name].mean()) < 6 * noise[at] + 0.01 * frame[name].mean()


def test_a_default_spec_is_released_with_no_word_and_no_invented_gap_or_level(spec):
    frame, invented = visits(20_000), 0
    for _ in range(5):
        private = sc.Sketch.from_bytes(sc.release(frame, spec, epsilon=8).to_bytes())
        assert_means_within_noise(private, frame, spec)
        spare = [at for at, name in enumerate(spec.encoding.names) if name.endswith(")")]
        invented += np.count_nonzero(np.diag(private.encoded.covariance)[spare])
    assert len(spare) == 4
    assert invented <= 1


def test_gaps_and_levels_that_the_spec_did_not_expect_are_kept(spec):
    frame = visits(20_000)
    frame.loc[:399, "cost"], frame.loc[400:599, "ward"] = np.nan, "west"
    private = sc.release(frame, spec, epsilon=8)
    assert private.missing["cost"] == pytest.approx(400, abs=40)
    shares = dict(zip(spec.encoding.names, private.encoded.mean, strict=True))
    assert shares["cost=(missing)"] == pytest.approx(0.02, abs=0.01)
    assert shares["ward=(other)"] > 0


@pytest.mark.parametrize("factor", [3, 100, -10])
def test_a_site_beyond_the_usual_range_widens_its_own_bounds_for_that_column_alone(spec, factor):
    frame = visits(20_000)
    frame["cost"] *= factor
    private = sc.Sketch.from_bytes(sc.release(frame, spec, epsilon=8).to_bytes())
    assert private.mean[1] == pytest.approx(frame.cost.mean(), rel=0.1)
    assert_means_within_noise(private, frame, spec)
    assert private.pooled.noise.clipping.gain[0] == 1 < private.pooled.noise.clipping.gain[1]
    usual = visits(20_000, seed=5)
    both = private + sc.release(usual, spec, epsilon=8)
    assert_means_within_noise(both, pd.concat([frame, usual]), spec)
    assert both.pooled.noise.bounds("cost") == private.pooled.noise.bounds("cost")


def test_far_values_too_few_to_widen_the_bounds_are_named_to_the_site_and_then_to_the_pool(spec):
    frame = visits(2000)
    frame.loc[:9, "cost"] = 40_000
    spec = spec.copy_with(crosstabs=None, cubes=())
    spec = sc.Spec.model_validate(spec.model_dump(exclude={"fingerprint"}))
    with pytest.warns(sc.SketchWarning, match='a few values of "cost" lie so far'):
        each = [sc.release(frame, spec, epsilon=8) for _ in range(80)]
    clipped = [one for one in each if one.pooled.noise.clipping.gain[1] == 1]
    assert len(clipped) > 65
    (message,) = sum(clipped).pooled.noise.clipping_warnings()
    assert 'values of "cost" or more were clipped' in message


def test_a_value_of_by_that_the_pilot_lacks_loses_no_row():
    spec, frame = sc.Spec.from_data(visits(500, seed=1), by="ward", size=8), visits(3000)
    with pytest.warns(sc.SketchWarning, match='3,000 values of "ward" are not in the spec'):
        private = sc.release(frame.assign(ward="west"), spec, epsilon=8)
    assert private.groups["(other)"] == pytest.approx(3000, abs=50)
    private = sc.release(frame.assign(ward=frame.ward[:1000]), spec, epsilon=8)
    assert private.groups["(missing)"] == private.missing["ward"] == pytest.approx(2000, abs=50)
    assert sum(len(sc.release(frame, spec, epsilon=8).groups) - 2 for _ in range(3)) <= 1


@pytest.mark.parametrize("columns", [["ward"], ["cost"]])
def test_a_spec_of_one_column_of_either_kind_is_released(columns):
    spec, frame = sc.Spec.from_data(visits(500, seed=1), columns, size=8), visits(3000)
    private = sc.Sketch.from_bytes(sc.release(frame, spec, epsilon=8).to_bytes())
    assert private.mean == pytest.approx(sc.sketch(frame, spec).mean, rel=0.1, abs=0.05)
    assert sc.describe(private + private).count == pytest.approx(6000, abs=200)


def test_the_rows_that_a_spec_was_made_from_are_not_released_with_it():
    frame = visits(500)
    with pytest.raises(sc.PrivacyError, match="spec was made from"):
        sc.release(frame.sample(frac=1, random_state=0), sc.Spec.from_data(frame), epsilon=8)
    assert sc.release(frame, sc.Spec.from_data(frame, public=True, size=8), epsilon=8).privacy

import numpy as np
import pytest

import sketchcore as sc
from tests.storage.batches import batch, day, rows, spec


def test_the_matrix_and_the_rests_agree_with_single_comparisons():
    sites = {f"site {seed}": batch(seed, 200) for seed in range(4)}
    sites["odd"] = sc.sketch(rows(9, 300) + 2, spec())
    matrix = sc.compare_many(sites)
    pair = sc.compare(sites["site 1"], sites["odd"])
    assert matrix.effect_sizes[4][1] == matrix.effect_sizes[1][4] == pytest.approx(pair.effect_size)
    assert matrix.mmd[1][4] == pytest.approx(pair.mmd)
    for member in matrix.against_rest:
        rest = sum(sketch for name, sketch in sites.items() if name not in (member.name, "odd"))
        assert member.effect_size == pytest.approx(sc.compare(sites[member.name], rest).effect_size)
    assert max(matrix.against_rest, key=lambda member: member.effect_size).name == "odd"
    assert [member.drift for member in matrix.against_rest] == [False] * 4 + [True]
    del sites["odd"]
    assert not any(member.drift for member in sc.compare_many(sites).against_rest)


def test_a_sketchs_groups_are_compared_and_one_of_a_single_row_is_left_out():
    table = rows(0, 301).assign(site=["a", "b", "c"] * 100 + ["lone"])
    grouped = sc.sketch(table, spec(by="site"))
    with pytest.warns(sc.SketchWarning, match='"lone" has under two rows'):
        assert sc.compare_many(grouped).names == ["a", "b", "c"]
    with pytest.raises(sc.TaskError, match="fewer than two"):
        sc.compare_many(grouped.select(["a", "lone"]))
    with pytest.raises(sc.TaskError, match="no groups"):
        sc.compare_many(batch(0))


def wandering(rng, days):
    mean, windows = rng.normal(size=2), {}
    for at in range(days):
        mean = 0.6 * mean + 0.8 * rng.normal(size=2)
        windows[day(at), day(at + 1)] = sc.sketch(rng.normal(0.2 * mean, 1, (500, 2)), spec())
    return windows


def test_the_alarm_ignores_usual_wandering_that_a_p_value_flags_and_finds_a_real_change():
    rng, later = np.random.default_rng(0), []
    for _ in range(5):
        windows = wandering(rng, 60)
        reference = dict(list(windows.items())[:30])
        windows[day(60), day(61)] = sc.sketch(rows(0, 500) + 1, spec())
        history = sc.drift_over_time(windows, reference)
        assert [window.in_reference for window in history.windows] == [True] * 30 + [False] * 31
        assert history.windows[-1].alarm
        later += history.windows[30:-1]
    assert np.mean([window.p_value < 0.01 for window in later]) > 0.5
    assert np.mean([window.alarm for window in later]) < 0.05


def test_a_short_reference_gives_effect_sizes_and_no_alarm():
    windows = wandering(np.random.default_rng(0), 3) | {(day(3), day(4)): batch(0, 1)}
    with pytest.warns(sc.SketchWarning, match="only 1 window"):
        history = sc.drift_over_time(windows, dict([next(iter(windows.items()))]))
    with pytest.raises(sc.TaskError, match="time zone"):
        sc.drift_over_time({"Monday": batch(0)}, windows)
    assert history.threshold is None
    assert [window.effect_size is None for window in history.windows] == [True, False, False, True]

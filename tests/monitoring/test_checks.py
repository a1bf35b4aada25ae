"""Faults in one day of a generated stream of flights, and streams with none."""

import pickle
import warnings
from contextlib import nullcontext
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

import sketchcore as sc
import sketchcore_workers
from sketchcore.monitoring import Reason
from sketchcore.privacy import Release
from sketchcore.tables import open_table
from tests.storage.batches import day

DAYS = 28


def span(at):
    return day(at), day(at + 1)


def flights(at, count=600):
    rng = np.random.default_rng(at)
    distance = rng.choice([200, 500, 850, 1100, 2500], count) + rng.integers(50, size=count)
    delay = np.rint(rng.exponential(np.exp(rng.normal(2.5, 0.2)), count)) - 5
    # The fourth day has a storm, and most of its flights are cancelled.
    delay[rng.random(count) < (0.55 if at == 3 else 0.02)] = np.nan
    return pd.DataFrame(
        {
            "distance": distance,
            "air_time": distance / 8 + rng.normal(20, 10, count),
            "dep_delay": delay,
            "fee": 0.001,
            "carrier": rng.choice(["AA", "DL", "UA"], count, p=[0.5, 0.3, 0.2]),
            "origin": np.where(rng.random(count) < 0.05, "EWR", "JFK"),
        }
    )


@cache
def usual(**options):
    pilot = pd.concat(map(flights, range(5)))
    spec = sc.Spec.from_data(pilot, by="origin", size=64, **options)
    if not spec.crosstabs:
        spec = sc.Spec.model_validate(spec.model_dump(exclude={"fingerprint"}) | {"version": 1})
    return spec, {span(at): sc.sketch(flights(at), spec) for at in range(DAYS)}


def first_rows(table, share):
    return table.index < share * len(table)


# Each fault; its check and column; and how its message starts.
FAULTS = {
    "km": (
        lambda t: t.assign(distance=t.distance * 1.609),
        "distribution distance",
        "mean 1,725, usually 1,013 to 1,114",
    ),
    "stuck": (lambda t: t.assign(dep_delay=0), "stuck dep_delay", "every value is 0"),
    "relabelled": (
        lambda t: t.replace("UA", "United"),
        "new_level carrier",
        "20% of values are new",
    ),
    "lost level": (lambda t: t.replace("UA", "AA"), "lost_level carrier", 'no row has "UA"'),
    "60% null": (
        lambda t: t.assign(dep_delay=t.dep_delay.fillna(0).mask(first_rows(t, 0.6))),
        "missing dep_delay",
        "60% missing, usually",
    ),
    "all null": (lambda t: t.assign(dep_delay=np.nan), "missing dep_delay", "100% missing"),
    "volume": (lambda t: t[:120], "volume None", "120 rows, usually 600"),
    "group": (
        lambda t: t.assign(origin=np.where(first_rows(t, 0.6), "EWR", "JFK")),
        "group_share origin",
        '60% of rows are "EWR", usually',
    ),
    "fee": (lambda t: t.assign(fee=0.002), "stuck fee", "every value is 0.002, where the median"),
    "x1000": (lambda t: t.assign(air_time=t.air_time * 1000), "range air_time", "mean 15"),
    "sentinel": (
        lambda t: t.assign(air_time=t.air_time.mask(t.index == 0, 1e6)),
        "maximum air_time",
        "maximum 1,000,000, usually",
    ),
    "shuffled": (
        lambda t: t.assign(air_time=t.air_time.to_numpy()[::-1]),
        "correlation distance",
        "and `air_time`: rank correlation",
    ),
}
# What the sums of format 1 call those that they cannot tell apart.
WITHOUT_CROSS_TABS = {"km": "mean", "fee": "mean", "x1000": "maximum", "shuffled": "dependence"}


@cache
def faulty(**options):
    spec, reference = usual(**options)
    tables = [change(flights(99)) for change, _, _ in FAULTS.values()]
    with pytest.warns(sc.SketchWarning, match='"carrier" are not levels'):
        windows = {span(DAYS + at): sc.sketch(table, spec) for at, table in enumerate(tables)}
    return sc.drift_over_time(windows, reference)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_alarms_with_the_right_reason_first(fault):
    window = faulty().windows[list(FAULTS).index(fault)]
    _, expected, message = FAULTS[fault]
    reason = window.reasons[0]
    assert (window.alarm, f"{reason.check} {reason.column}") == (True, expected)
    assert reason.message.removeprefix(f"`{reason.column}`").lstrip(": ").startswith(message)


@pytest.mark.parametrize("fault", FAULTS)
def test_format_1_gets_the_checks_that_its_sums_allow(fault):
    options = {"crosstabs": False, "missing": "fill"}
    assert usual(**options)[0].version == 1
    reason = faulty(**options).windows[list(FAULTS).index(fault)].reasons[0]
    check, column = FAULTS[fault][1].split()
    assert reason.check == WITHOUT_CROSS_TABS.get(fault, check)
    assert str(reason.column) in ({"distance", "air_time"} if fault == "shuffled" else {column})


def test_each_reason_is_a_value_beyond_its_limit_in_a_series():
    history = faulty()
    for at, window in enumerate(history.windows):
        for reason in window.reasons:
            names = {reason.column, reason.other}
            (series,) = (
                s for s in history.series if (s.check, {s.column, s.other}) == (reason.check, names)
            )
            limits = series.high if reason.value > reason.limit else series.low
            assert (series.values[at], limits[at]) == (reason.value, reason.limit)
    assert sc.DriftHistory.model_validate_json(history.model_dump_json()) == history
    assert pickle.loads(pickle.dumps(history)) == history


def test_an_outlier_in_the_reference_alarms_and_columns_narrow_the_checks():
    spec, reference = usual()
    windows = reference | {span(DAYS): sc.sketch(flights(99).assign(dep_delay=0), spec)}
    alarms = sc.drift_over_time(windows, reference).to_pandas().query("alarm")
    assert list(alarms.start) == [day(3), day(DAYS)]
    assert not sc.drift_over_time(windows, reference, columns="distance").to_pandas().alarm.any()


def test_days_with_no_usable_rows_do_not_vanish():
    with pytest.warns(sc.SketchWarning, match="skipped"):
        spec, reference = usual(missing="skip")
    table = pd.concat(flights(at).assign(at=day(at)) for at in (30, 32, 33))
    table.loc[table["at"] == day(32), "dep_delay"] = np.nan
    with pytest.warns(sc.SketchWarning, match="skipped"):
        days = sketchcore_workers.sketch_by_time(table, spec, column="at", period="day")
    history = sc.drift_over_time(days, reference)
    assert [[reason.check for reason in window.reasons] for window in history.windows] == [
        [],
        ["empty"],
        ["missing"],
        [],
    ]
    assert history.windows[1].reasons[0].message == "No rows, usually 600"


def test_an_empty_weekend_is_usual_and_an_empty_monday_is_not():
    reference = usual()[1]
    working = {
        span(at): reference[span(5 + at % 20)] for at in range(40) if at % 7 < 5 and at != 35
    }
    before = {each: sketch for each, sketch in working.items() if each[0] < day(DAYS)}
    for history in (sc.drift_over_time(working, before), sc.drift_over_time(working, last=20)):
        assert [window.start for window in history.windows[DAYS:] if window.alarm] == [day(35)]


def weather(month, scale=1):
    rng, season = np.random.default_rng(month), np.cos(month * np.pi / 6)
    heat = rng.normal(12 - 15 * season, 2, 700)
    return pd.DataFrame({"heat": heat, "pressure": rng.normal(1010 - heat, 1)}) * scale


def test_a_seasonal_reference_sees_a_change_of_units_and_says_what_it_cannot_see():
    months = list(pairwise(pd.date_range("2020-01-01", periods=40, freq="MS", tz="UTC")))
    spec = sc.Spec.from_data(pd.concat(map(weather, range(12))), size=64)
    windows = {
        months[at]: sc.sketch(weather(at, 1000 if at == 37 else 1), spec) for at in range(39)
    }
    del windows[months[34]], windows[months[35]]
    with pytest.warns(sc.SketchWarning, match="cannot fire: distribution of `heat`"):
        history = sc.drift_over_time(windows, {each: windows[each] for each in months[:12]})
    assert history.threshold > 1
    assert [(window.start, window.end) for window in history.windows] == months
    for result in (history, sc.drift_over_time(windows, same="month")):
        alarms = {at: w.reasons[0].check for at, w in enumerate(result.windows) if w.alarm}
        assert alarms == {34: "empty", 35: "empty", 37: "range"}


def test_one_row_of_a_rare_flag_is_no_alarm_and_many_are():
    def table(seed, flagged):
        x = np.random.default_rng(seed).normal(size=60)
        return pd.DataFrame({"x": x, "flag": 1 * (np.arange(60) < flagged)})

    spec = sc.Spec.from_data(pd.concat(table(at, at % 2) for at in range(9)), size=32)
    days = {span(at): sc.sketch(table(at, n), spec) for at, n in enumerate([0] * 14 + [1, 20])}
    history = sc.drift_over_time(days, dict(list(days.items())[:14]))
    assert [window.alarm for window in history.windows[14:]] == [False, True]


def test_the_same_weekday_or_hour_sees_what_the_last_windows_cannot():
    spec = usual()[0]
    busy, quiet = ([sc.sketch(flights(at + 5, n), spec) for at in range(9)] for n in (600, 150))
    for same, unit, cycle in (("weekday", "D", 7), ("hour", "h", 24)):
        spans = list(pairwise(pd.date_range(day(0), periods=6 * cycle + 2, freq=unit)))
        windows = {s: (quiet if at % cycle > 3 else busy)[at % 9] for at, s in enumerate(spans)}
        windows[spans[-1]] = quiet[0]
        options = {"columns": "fee"}
        history = sc.drift_over_time(windows, same=same, **options)
        assert [w.reasons[0].message for w in history.windows if w.alarm] == [
            "150 rows, usually 600"
        ]
        assert [w.can_alarm for w in history.windows] == [False] * 5 * cycle + [True] * (cycle + 1)
    recent = dict(list(windows.items())[-25:])
    assert not sc.drift_over_time(recent, last=24, **options).windows[-1].alarm


def test_sites_and_groups_are_checked_apart_or_against_their_peers():
    spec, reference = usual()
    sites = {f"site {at}": {span(0): reference[span(at + 5)]} for at in range(6)}
    sites["site 2"] = {span(0): sc.sketch(flights(99).assign(dep_delay=0), spec)}
    assert [w.member for w in sc.drift_over_time(sites, peers=True).windows if w.alarm] == [
        "site 2"
    ]
    del sites["site 0"]
    with pytest.warns(sc.SketchWarning, match="This monitor cannot fire"):
        assert not any(w.can_alarm for w in sc.drift_over_time(sites, peers=True).windows)
    table = flights(99)
    table.loc[table.origin == "EWR", "distance"] *= 1000
    history = sc.drift_over_time({span(DAYS): sc.sketch(table, spec)}, reference, by="group")
    assert [(w.member, w.alarm) for w in history.windows] == [("EWR", True), ("JFK", False)]


@pytest.mark.parametrize("epsilon", [0.2, 3])
@pytest.mark.parametrize("crosstabs", [True, False])
def test_privacy_noise_raises_no_alarm_and_hides_no_large_fault(epsilon, crosstabs):
    ranges = {"distance": (0, 3000), "air_time": (0, 400), "dep_delay": (-10, 500)}
    options = {"levels": {"carrier": ["AA", "DL", "UA"]}, "missing": "fill", "crosstabs": crosstabs}
    spec = sc.Spec.from_ranges(ranges, size=16, **options)
    tables = [flights(at + 5, 20_000) for at in range(14)]
    tables += [tables[0].assign(distance=100), tables[0].assign(air_time=np.nan)]
    windows = {
        span(at): sc.release(table, spec, epsilon=epsilon) for at, table in enumerate(tables)
    }
    # The noise is not seeded, so the level leaves it next to no chance.
    history = sc.drift_over_time(windows, dict(list(windows.items())[:10]), level=1e-4)
    assert (history.kind, any(window.alarm for window in history.windows[:14])) == ("noisy", False)
    if epsilon > 1:
        assert [w.reasons[0].column for w in history.windows[14:]] == ["distance", "air_time"]


def test_default_releases_show_gross_faults():
    spec = sc.Spec.from_data(pd.concat(map(flights, range(90, 95))), size=32)
    today = flights(50, 1500)
    faults = {
        "stuck dep_delay": today.assign(dep_delay=4),
        "range air_time": today.assign(air_time=today.air_time * 1000),
        "missing distance": today.assign(distance=np.nan),
        "new_level carrier": today.replace("UA", "United"),
        "volume None": today[:300],
        "empty None": today[:0],
    }
    tables = [*(flights(at + 5, 1500) for at in range(14)), *faults.values()]
    job = Release.of(spec, 8, 1e-6)
    with warnings.catch_warnings(action="ignore", category=sc.SketchWarning):  # Of each fault.
        sums = [job.tally(open_table(t).blocks(job.request) if len(t) else ()) for t in tables]
        windows = {span(at): job.finish(each, "day") for at, each in enumerate(sums)}
    # The noise is not seeded, so the level leaves it next to no chance.
    history = sc.drift_over_time(windows, dict(list(windows.items())[:12]), level=1e-3)
    assert not any(window.alarm for window in history.windows[12:14])
    worst = [window.reasons[0] for window in history.windows[14:]]
    assert [f"{reason.check} {reason.column}" for reason in worst] == list(faults)


def test_a_fault_has_one_reason_and_blames_no_other_column():
    for options in ({}, {"crosstabs": False, "missing": "fill"}):
        assert [len(window.reasons) for window in faulty(**options).windows] == [1] * len(FAULTS)


def test_a_stored_alarm_may_name_a_check_that_is_no_longer_made():
    stored = '{"check": "combinations", "column": "a", "message": "m", "value": 1, "limit": 0}'
    assert Reason.model_validate_json(stored).check == "combinations"


def scored(at, count=2000):
    rng = np.random.default_rng(at)
    chance, x = rng.beta(2, 3, count), rng.normal(size=count)
    truth = np.where(rng.random(count) < chance, "yes", "no")
    guess = np.where(chance > 0.5, "yes", "no")
    table = pd.DataFrame({"chance": chance, "truth": truth, "guess": guess, "fitted": 2 * x})
    return table.assign(flag=(truth == "yes") * 1, y=2 * x + rng.normal(size=count))


@cache
def scored_days(**options):
    spec = sc.Spec.from_data(scored(99), size=32, **options)
    tables = [scored(at) for at in range(9)]
    tables[-1][["truth", "flag", "y"]] = tables[-1][["truth", "flag", "y"]].to_numpy()[::-1]
    tables[-1] = tables[-1].astype(tables[0].dtypes)
    return tables, {span(at): sc.sketch(table, spec) for at, table in enumerate(tables)}


@pytest.mark.parametrize(("label", "by"), [("truth", None), ("flag", None), ("truth", "truth")])
def test_accuracy_and_auc_are_scikit_learns_within_their_limits(label, by):
    tables, windows = scored_days(by=by)
    history = sc.drift_over_time(
        windows, last=8, prediction="chance", label=label, columns="chance"
    )
    for table, window in zip(tables, history.windows, strict=True):
        auc, accuracy = (
            roc_auc_score(table.flag, table.chance),
            accuracy_score(table.truth, table.guess),
        )
        for figure, exact in ((window.quality["auc"], auc), (window.quality["accuracy"], accuracy)):
            assert figure.value == pytest.approx(exact, abs=0.01)
            assert figure.low - 1e-12 <= exact <= figure.high + 1e-12
    assert {reason.check for reason in history.windows[-1].reasons} == {"auc", "accuracy"}
    assert not any(window.alarm for window in history.windows[:-1])


def test_with_no_labels_the_probabilities_imply_the_figures():
    table = scored(0, 50_000)
    windows = {span(0): sc.sketch(table, sc.Spec.from_data(table, ["chance", "y"], size=32))}
    windows = {span(at): windows[span(0)] for at in range(6)}
    quality = sc.drift_over_time(windows, last=5, prediction="chance").windows[0].quality
    assert {figure.kind for figure in quality.values()} == {"assumes_calibration"}
    exact = accuracy_score(table.truth, table.guess), roc_auc_score(table.flag, table.chance)
    assert [figure.value for figure in quality.values()] == pytest.approx(exact, abs=0.006)
    with pytest.warns(sc.SketchWarning, match="must hold probabilities"):
        assert not sc.drift_over_time(windows, last=5, prediction="y").windows[0].quality


def test_the_error_the_accuracy_of_classes_and_a_models_risk_are_exact():
    tables, windows = scored_days(missing="skip")
    errors = np.array([np.sqrt(np.mean((t.y - t.fitted) ** 2)) for t in tables])
    line = {"task": "linear", "columns": ["fitted"], "target": "y", "coef": [1], "intercept": 0}
    for check, options, exact in (
        ("error", {"prediction": "fitted", "label": "y"}, errors),
        (
            "accuracy",
            {"prediction": "guess", "label": "truth"},
            [(t.guess == t.truth).mean() for t in tables],
        ),
        ("risk", {"model": line}, errors**2),
    ):
        history = sc.drift_over_time(windows, last=8, columns="chance", **options)
        assert list(history.to_pandas()[check]) == pytest.approx(exact)
        assert history.windows[0].quality[check].kind == "exact"
        assert [reason.check for reason in history.windows[-1].reasons] == [check]


@pytest.mark.parametrize("missing", ["keep", "skip"])
def test_the_error_is_over_the_rows_that_have_both_values(missing):
    spec, table = sc.Spec.from_data(scored(99), size=32, missing=missing), scored(0)
    tables = [table.copy() for _ in range(3)]
    tables[0].loc[:499, ["fitted", "y"]] = np.nan
    tables[1].loc[table.y > 1, "y"] = tables[1].loc[:99, "fitted"] = np.nan
    tables[2].loc[:99, "chance"] = np.nan
    with pytest.warns(sc.SketchWarning, match="skipped") if missing == "skip" else nullcontext():
        windows = {span(at): sc.sketch(each, spec) for at, each in enumerate(tables)}
    with pytest.warns(sc.SketchWarning, match="cannot fire"):
        history = sc.drift_over_time(windows, last=5, prediction="fitted", label="y")
    kinds = {history.kind, *(window.quality["error"].kind for window in history.windows)}
    assert kinds == {"exact" if missing == "keep" else "estimate"}
    tables = tables if missing == "keep" else [each.dropna() for each in tables]
    errors = [((each.y - each.fitted) ** 2).mean() ** 0.5 for each in tables]
    assert list(history.to_pandas().error) == pytest.approx(errors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give one reference"),
        ({"last": 7, "peers": True}, "leave out last"),
        ({"last": 7, "level": 2}, "between 0 and 1"),
        ({"last": 7, "columns": ["cost"]}, 'no column "cost"'),
        ({"last": 7, "label": "carrier"}, "need prediction"),
        ({"last": 7, "prediction": "carrier"}, "needs label="),
        ({"last": 7, "prediction": "fee", "label": "carrier"}, 'positive="UA"'),
        ({"last": 7, "model": len}, "must be a Model"),
        ({"same": "hour"}, "too long"),
        ({"peers": True}, 'by="group"'),
        ({"reference": {}}, "Widen the reference"),
    ],
)
def test_what_cannot_be_checked_is_named(options, message):
    with pytest.raises(sc.TaskError, match=message):
        sc.drift_over_time(usual()[1], **options)

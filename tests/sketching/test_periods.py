from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.sketching.periods import sketch_periods
from sketchcore.tables import ReadOptions, open_table

ZONE = "America/New_York"


@pytest.fixture(scope="module")
def spec():
    return sc.Spec.from_ranges({"a": (-3, 3)}, size=64)


def rows_at(times):
    return pd.DataFrame({"when": times, "a": np.random.default_rng(0).normal(size=len(times))})


def split(source, spec, period="day", zone=ZONE, **options):
    table = open_table(source, ReadOptions(**options))
    return sketch_periods(table, spec, column="when", period=period, zone=zone)


@pytest.mark.parametrize("zone", [ZONE, "Asia/Kathmandu", "America/Sao_Paulo"])
@pytest.mark.parametrize(("period", "pattern"), [("day", "%F"), ("month", "%Y-%m")])
def test_each_period_is_the_sketch_of_its_rows(spec, zone, period, pattern):
    frame = rows_at(pd.date_range("2013-09-20", "2013-11-10", freq="37min", tz="UTC"))
    found = split(frame.sample(frac=1, random_state=0), spec, period, zone)
    groups = frame.groupby(frame.when.dt.tz_convert(zone).dt.strftime(pattern))
    for ((start, end), part), (_, rows) in zip(found.items(), groups, strict=True):
        assert start <= rows.when.min() <= rows.when.max() < end
        assert part.close_to(sc.sketch(rows, spec))


def test_days_when_the_clocks_change_have_23_and_25_hours(spec):
    frame = rows_at(pd.to_datetime(["2013-03-10 12:00", "2013-11-03 12:00"]))
    assert [end - start for start, end in split(frame, spec)] == [
        timedelta(hours=h) for h in (23, 25)
    ]


def test_the_hour_that_occurs_twice_is_two_periods(spec):
    frame = rows_at(["2013-11-03T01:30-04:00", "2013-11-03T01:30-05:00", "2013-11-03 01:45"])
    found = split(frame, spec, "hour")
    assert {start.hour: part.count for (start, _), part in found.items()} == {5: 2, 6: 1}


LOCAL = pd.date_range("2013-03-01 00:30", periods=90, freq="7h", tz=ZONE)
WALL = LOCAL.tz_localize(None)
SPELLED = {
    "aware": LOCAL,
    "naive": WALL,
    "dates": WALL.date,
    "offsets": LOCAL.astype(str),
    "Zulu": LOCAL.tz_convert("UTC").strftime("%FT%T.000Z"),
    "UTC": LOCAL.tz_convert("UTC").strftime("%F %T UTC"),
    "seconds": LOCAL.as_unit("s").asi8,
    "milliseconds": LOCAL.as_unit("ms").asi8,
    "digits": WALL.strftime("%Y%m%d").astype(int),
} | {
    pattern: WALL.strftime(pattern)
    for pattern in (
        "%F",
        "%Y/%m/%d %R",
        "%d/%m/%Y %R",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%B %d, %Y",
    )
}


@pytest.mark.parametrize("way", SPELLED)
def test_times_mean_the_same_however_they_are_written(spec, way):
    frame = rows_at(SPELLED[way])
    expected = pd.Series(LOCAL.normalize()).value_counts().to_dict()
    for source in (frame, frame.to_csv(index=False).encode()):
        assert {start: part.count for (start, _), part in split(source, spec).items()} == expected


@pytest.mark.parametrize(
    ("written", "style"),
    [
        ("01/02/2024", "day-first"),
        ("02/01/2024", "month-first"),
        (45323, "excel"),
        ("24|032", "%y|%j"),
    ],
)
def test_doubtful_times_need_their_format(spec, written, style):
    with pytest.raises(sc.DataError, match="time_format="):
        split(rows_at([written]), spec)
    ((start, _),) = split(rows_at([written]), spec, zone="UTC", time_format=style)
    assert start == datetime(2024, 2, 1, tzinfo=UTC)


def test_rows_with_no_time_are_left_out_only_on_request(spec):
    frame = rows_at(["2024-01-01", None, "", "2024-01-02", "2024-01-03", "soon"])
    with pytest.raises(sc.DataError, match='holds "soon"'):
        split(frame, spec)
    with pytest.raises(sc.DataError, match=r"row 2: .* has no time"):
        split(frame, spec, na="soon")
    with pytest.warns(sc.SketchWarning, match="3 rows have no time"):
        found = split(frame, spec, malformed="missing")
    assert (found.undated, len(found)) == (3, 3)


@pytest.mark.parametrize(
    "wrong", [{"zone": "Mars"}, {"zone": "../x"}, {"period": "fortnight"}, {"time_format": "%Q"}]
)
def test_unknown_choice_is_refused(spec, wrong):
    with pytest.raises(sc.DataError, match=next(iter(wrong.values()))):
        split(rows_at(["2024-01-01"]), spec, **wrong)


@pytest.mark.parametrize("kind", ["csv", "typed"])
def test_a_date_and_a_time_in_two_columns_are_one_time(spec, kind):
    frame = rows_at(pd.date_range("2010-07-15 07:49", periods=90, freq="37min"))
    when = frame.pop("when")
    if kind == "csv":
        apart = frame.assign(Date=when.dt.strftime("%d/%m/%Y"), Time=when.dt.strftime("%H.%M.%S"))
        apart = apart.to_csv(index=False).encode()
    else:
        apart = frame.assign(Date=when.dt.normalize(), Time=when.dt.time)
    by_hour = {"period": "hour", "zone": ZONE}
    found = sketch_periods(open_table(apart), spec, column="Date,Time", **by_hour)
    expected = split(frame.assign(when=when), spec, "hour")
    assert list(found) == list(expected)
    assert all(found[span].close_to(expected[span]) for span in found)
    with pytest.warns(sc.SketchWarning, match="only dates"):
        sketch_periods(open_table(apart), spec, column="Date", **by_hour)

"""Dates and timestamps are columns, and come back as times."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sketchcore as sc

ZONE = "America/New_York"


def visits(rows=3000, seed=0):
    """Return a year's working hours in New York, with a gap."""
    rng = np.random.default_rng(seed)
    days = pd.bdate_range("2024-01-01", "2024-12-31")[rng.integers(262, size=rows)]
    wall = pd.Series(days + pd.to_timedelta(rng.integers(9, 17, rows), "h")).mask(
        np.arange(rows) == 7
    )
    return pd.DataFrame(
        {"at": wall.dt.tz_localize(ZONE), "x": rng.normal(size=rows) + (wall.dt.hour > 12)}
    )


ROWS = visits()


def exact(sketch, sql):
    answer = sc.query(sketch, sql)
    assert answer.kind == "exact"
    return answer.to_pandas()


@pytest.mark.parametrize(
    "written",
    [
        ROWS,
        ROWS.assign(at=ROWS["at"].dt.tz_convert("UTC")),
        ROWS.assign(at=ROWS["at"].dt.tz_localize(None)),
        ROWS.to_csv(index=False).encode(),
        ROWS.to_csv(index=False, date_format="%d/%m/%Y %H:%M").encode(),
        ROWS.to_json(orient="records", lines=True, date_format="iso").encode(),
    ],
    ids=["zoned", "utc", "naive", "iso", "day-first", "json"],
)
def test_a_time_has_its_hour_weekday_and_month_in_the_specs_zone(written):
    shared = sc.Spec.from_data(ROWS, size=8)
    for spec in (shared, sc.Spec.from_data(written, size=8, zone=ZONE)):
        sketch, at = sc.sketch(written, spec), ROWS["at"].dt
        for part, truth in (
            ("hour", at.hour),
            ("weekday", (at.weekday + 1) % 7),
            ("month", at.month),
        ):
            counts = exact(sketch, f'SELECT "at".{part} AS p, count(*) AS n GROUP BY p').dropna()
            assert dict(zip(counts.p, counts.n, strict=True)) == truth.value_counts().to_dict()
        june = exact(
            sketch, "SELECT count(*) n WHERE \"at\" >= '2024-06-01' AND \"at\" < '2024-07-01'"
        )
        assert june.n[0] == (at.month == 6).sum()
        assert sketch.missing == {"at": 1}


def test_describe_and_queries_give_times():
    sketch = sc.sketch(ROWS, sc.Spec.from_data(ROWS, size=8))
    table = sc.describe(sketch).to_pandas()
    assert list(table.index) == ["x", "at"]
    assert (table["min"]["at"], table["max"]["at"]) == (ROWS["at"].min(), ROWS["at"].max())
    assert abs(table["mean"]["at"] - ROWS["at"].mean()) < pd.Timedelta("1ms")
    assert table["50%_low"]["at"] <= ROWS["at"].median() <= table["50%_high"]["at"]
    assert table["mean"]["x"] == pytest.approx(ROWS.x.mean())
    assert exact(sketch, 'SELECT max("at") AS last').iloc[0].tolist() == [ROWS["at"].max()] * 3
    for sql in (
        'SELECT sum("at")',
        'SELECT count(*) WHERE "at" > 5',
        'SELECT count(*) WHERE "at" > x',
    ):
        with pytest.raises(sc.TaskError, match=r"(?i)time"):
            sc.query(sketch, sql)


def test_synthetic_rows_have_times_on_the_tables_hours_and_weekdays():
    rows = ROWS.assign(day=ROWS["at"].dt.date)
    table = sc.coreset(sc.sketch(rows, sc.Spec.from_data(rows, size=32))).to_arrow(rows=2000)
    assert table.column_names == ["x", "at", "day"]
    assert table.schema.types[1:] == [pa.timestamp("us", ZONE), pa.date32()]
    drawn = table.to_pandas().dropna()
    at = drawn["at"].dt
    assert (
        at.hour.between(9, 16) & (at.weekday < 5) & (at.minute == 0) & (at.year == 2024)
    ).mean() > 0.97
    assert drawn.x[at.hour > 12].mean() - drawn.x[at.hour <= 12].mean() == pytest.approx(1, abs=0.2)


def test_the_other_columns_are_sketched_as_if_the_times_were_not_there():
    rows = ROWS.assign(y=ROWS.x**2, g=["a", "b", None] * 1000)
    with_times, without = (
        sc.sketch(each, sc.Spec.from_data(each, size=16, target="y"))
        for each in (rows, rows.drop(columns="at"))
    )
    assert with_times.spec.coordinates == without.spec.coordinates
    assert with_times.timeless.close_to(without)
    np.testing.assert_array_equal(
        with_times.timeless.pooled.target_sums, without.pooled.target_sums
    )


@pytest.mark.filterwarnings("ignore:The sketch leaves this model")
def test_a_time_is_no_default_input_and_raises_no_alarm_by_moving_on():
    rows = ROWS.dropna().assign(y=lambda rows: 2 * rows.x)
    spec = sc.Spec.from_data(rows, size=32)
    halves = [sc.sketch(half, spec) for _, half in rows.groupby(rows["at"].dt.month > 6)]
    assert not sc.compare(*halves).drift
    total = sc.merge(halves)
    assert sc.decode(total, "linear", target="y").columns == ["x"]
    assert sc.decode(total, "kmeans", k=2).centers.shape == (2, 2)
    by_hour = sc.decode(total, "linear", target="x", columns=["at.hour"])
    slope = np.polyfit(rows["at"].dt.hour, rows.x, 1)
    np.testing.assert_allclose(
        np.ravel(by_hour.predict(rows)), np.polyval(slope, rows["at"].dt.hour)
    )


def test_dates_that_could_be_read_in_two_ways_are_left_out_and_a_bad_one_is_refused():
    text = b"day,x\n01/02/2024,1\n03/02/2024,2\n"
    assert "two ways" in sc.Spec.from_data(text, size=8).left_out["day"]
    spec = sc.Spec.from_data(text + b"13/02/2024,3\n", size=8)
    assert exact(sc.sketch(text, spec), "SELECT min(day) AS d").d[0].date() == dt.date(2024, 2, 1)
    with pytest.raises(sc.DataError, match='line 4: column "day" holds "soon"'):
        sc.sketch(text + b"soon,3\n", spec)


def test_a_spec_from_summaries_has_the_times_too():
    spec = sc.Spec.from_summaries([sc.summarize(ROWS)], size=8)
    hours = exact(sc.sketch(ROWS, spec), 'SELECT count(*) AS n WHERE "at".hour = 9')
    assert hours.n[0] == (ROWS["at"].dt.hour == 9).sum()

import gzip
import subprocess
import sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sketchcore.sketching import span_of
from sketchcore.tables import ColumnSelection, open_table
from tests.tables.reading import read_times


def test_importing_the_time_parser_leaves_pandas_unloaded():
    program = "import sys, sketchcore.tables.times; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_int96_times_are_instants_of_any_year(tmp_path):
    moments = [datetime(2024, 3, 2, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)]
    path = tmp_path / "spark.parquet"
    table = pa.table({"at": moments})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    for source in (path, gzip.compress(path.read_bytes())):
        kept = open_table(source).first_block(ColumnSelection(raw=("at",))).raw["at"]
        assert kept.to_pylist() == moments
        times = read_times(source, "at", "America/New_York", malformed="missing")
        assert times == ["2024-03-01 21:00:00", None]


@pytest.mark.parametrize(
    ("content", "column", "expected"),
    [
        ("t\n2024-02-29 23:00\n2024-02-29 24:00\n", "t", "2024-03-01 00:00:00"),
        ("t\n2024-02-29T24:00:00+01:00\n", "t", "2024-02-29 23:00:00"),
        ("t\n2024-02-24 00:24:00\n", "t", "2024-02-24 00:24:00"),
        ("d,t\n31/12/2023,24:00\n", "d,t", "2024-01-01 00:00:00"),
        ("d,h\n2023-12-31,7\n", "d,h", "2023-12-31 07:00:00"),
        (
            "year,month,day,hour\n2013,3,1,0\n2013,3,1,5\n",
            "year,month,day,hour",
            "2013-03-01 05:00:00",
        ),
        ("year,month,day,hour\n2013,3,1,24\n", "year,month,day,hour", "2013-03-02 00:00:00"),
        ("Day,Month,Year\n2,1,2013\n", "Day,Month,Year", "2013-01-02 00:00:00"),
        ("year,month\n2013,11\n", "year,month", "2013-11-01 00:00:00"),
        ("y,m,d,h,i,s\n2013,03,01,05,07,09\n", "y,m,d,h,i,s", "2013-03-01 05:07:09"),
        ("year,month,day\n2013,3,1\n2013,,2\n", "year,month,day", None),
    ],
)
def test_times_as_instruments_and_agencies_write_them(content, column, expected):
    assert (
        read_times(content.encode(), column, malformed="error" if expected else "missing")[-1]
        == expected
    )


@pytest.mark.parametrize(
    ("day", "monday", "hours"),
    [("2024-03-10", 4, 167), ("2024-03-11", 11, 168), ("2025-01-01", 30, 168)],
)
def test_week_runs_from_monday_to_monday_in_its_zone(day, monday, hours):
    zone = ZoneInfo("America/New_York")
    start, end = span_of(datetime.fromisoformat(f"{day}T23:30").replace(tzinfo=zone), "week", zone)
    local = start.astimezone(zone)
    assert (local.day, local.weekday(), local.hour) == (monday, 0, 0)
    assert (end - start).total_seconds() == hours * 3600

"""Stores that hold streams and tables, which every later release must go on with.

`python -m tests.service.test_golden_sources FILE.zip` writes one through the command line. Version
1 knew rows only by their sums; version 2 keeps their sources. Never replace an old file.
"""

import json
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service import Selection
from sketchcore_service.cli import invoke
from tests.service.servers import served

pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")

BY_DAY = {"time_column": "at"}


def table(start, stop):
    """Return rows, 25 a day, that are exactly the same on every machine."""
    steps = np.arange(start, stop)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(steps // 25, "D")
    kinds = np.where(steps % 3, "p", "q")
    return pd.DataFrame({"x": steps**2 % 1009 / 1009, "y": steps % 7, "kind": kinds, "at": times})


def day_two(late):
    return pd.concat([table(25, 50), table(500, 500 + late).assign(at=table(0, 1)["at"][0])])


def write(folder):
    spec = sc.Spec.from_ranges({"x": (0, 1), "y": (0, 7)}, by="kind", size=8)
    with served(folder) as service, tempfile.TemporaryDirectory() as files:
        pool = service.client.create("pool", spec)

        def push(frame, site, flags=""):
            frame.to_csv(file := f"{files}/{site}-{len(frame)}.csv", index=False)
            url = f"{service.url}/v1/collections/pool"
            assert invoke(["push", file, url, "--site", site, *flags.split()]) == 0

        push(table(0, 100), "stream", "--flush-rows 40")
        pool.retract("stream", pool.contributions()[0].batch)
        push(table(200, 260), "stream", "--flush-rows 40")
        push(table(0, 70), "dated", "--flush-rows 30 --id pump --time-column at")
        push(table(0, 30), "whole")
        push(table(0, 25), "days", "--time-column at")
        push(day_two(1), "days", "--time-column at")


@pytest.fixture(params=[1, 2])
def pool(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"sources-v{request.param}.zip"), tmp_path)
    assert json.loads((tmp_path / "format.json").read_text())["version"] == request.param
    with served(tmp_path) as service:
        yield service.client.collection("pool")
    assert Store(tmp_path).verify() == []


def holds(pool, site, *frames):
    selected = pool.sketch(Selection(sites=[site]))
    return selected.close_to(sc.sketch(pd.concat(frames), pool.spec))


def test_its_streams_go_on_from_where_they_were(pool):
    stop = threading.Event()

    def interrupted():
        yield table(0, 20)
        time.sleep(0.2)
        stop.set()

    assert pool.follow(interrupted(), site="stream", flush_seconds=0.1, stop=stop) == 0
    runs = [(0, 100, 0), (0, 60, 0), (80, 100, 0), (0, 110, 10), (0, 115, 5), (200, 270, 10)]
    for start, stop_at, added in runs:
        assert pool.follow(table(start, stop_at), site="stream", flush_rows=7) == added
    assert holds(pool, "stream", table(40, 115), table(200, 270))
    for added in (30, 0):
        assert pool.follow(table(0, 100), site="dated", flush_rows=7, id="pump", **BY_DAY) == added
    assert holds(pool, "dated", table(0, 100))


def test_its_tables_count_once_as_they_are_sent_again_and_grow(pool):
    assert pool.push(table(0, 40), site="whole").new == 10
    assert pool.push(table(0, 25), site="days", **BY_DAY).outcome == "replayed"
    assert pool.push(day_two(2), site="days", replace=True, **BY_DAY).new == 1
    assert holds(pool, "whole", table(0, 40))
    assert holds(pool, "days", table(0, 25), day_two(2))


def test_a_version_1_store_is_marked_only_when_it_first_takes_a_source(tmp_path):
    def is_marked():
        return any(b'"version":2' in path.read_bytes() for path in tmp_path.glob("catalogue/log/*"))

    shutil.unpack_archive(Path(__file__).with_name("sources-v1.zip"), tmp_path)
    with served(tmp_path) as service:
        pool = service.client.collection("pool")
        assert (pool.summary().count, is_marked()) == (271, False)
        pool.push(table(0, 10), site="new")
    assert is_marked()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(scratch)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)

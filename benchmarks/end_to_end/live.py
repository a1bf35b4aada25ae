"""A live collection: its pushes, queries, monitors and bytes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import pandas as pd

import sketchcore as sc
from benchmarks.end_to_end.bench import Bench, Side
from benchmarks.report import print_table, seconds, verdict
from sketchcore.storage import Store

Figures = dict[str, float]

WRITERS, SITES, ROWS, FILES = 4, 10, 500, 61
FIRST_DAY = datetime(2015, 1, 1, tzinfo=UTC)
BY_DAY = "--time-column", "time_hour", "--period", "day", "--zone", "America/New_York"


def both(bench: Bench, title: str, measure: Callable[[Side], Figures]) -> tuple[Figures, Figures]:
    ours, released = map(measure, bench.sides)
    print_table(
        [title, "sketchcore", "released", "ratio"],
        [[name, ours[name], released[name], ours[name] / released[name]] for name in ours],
    )
    return ours, released


def flights_spec(path: str) -> None:
    """Keep the table, and a spec of its 17 columns that are neither a time nor a tail number."""
    table, texts = pd.read_parquet(path), ["carrier", "origin", "dest"]
    columns = [*table.select_dtypes("number"), *texts]
    spec = sc.Spec.from_data(table, columns, categories=texts, missing="keep")
    spec.save("flights.json")
    globals()["kept"]["flights"] = table, spec


def cluster_files(count: int, rows: int) -> None:
    """Write default sketches of ten heavy-tailed numbers, and their spec."""
    rng = np.random.default_rng(0)
    centres = rng.normal(scale=3, size=(12, 10))
    tables = centres[rng.integers(12, size=(count, rows))] + rng.standard_t(4, (count, rows, 10))
    (spec := sc.Spec.from_data(tables.reshape(-1, 10))).save("clusters.json")
    for number, table in enumerate(tables):
        sc.sketch(table, spec).save(f"{number}.sketch")


def created(url: str, name: str, spec: Path) -> str:
    address = f"{url}/v1/collections/{name}"
    httpx.put(address, content=spec.read_bytes(), trust_env=False).raise_for_status()
    return address


def counting(address: str, expected: int, **select: object) -> float:
    """Return the seconds that a query of the count takes, which must be right."""
    with httpx.Client(trust_env=False, timeout=600) as http:
        began = time.perf_counter()
        question = {"sql": "SELECT count(*) FROM t", "select": select}
        answer = http.post(f"{address}/query", json=question).raise_for_status().json()
        taken = time.perf_counter() - began
    if answer["rows"][0][0] != expected:
        raise SystemExit(f"{expected} rows were sent, and the service answers {answer}")
    return taken


def year(bench: Bench) -> list[bool]:
    """The flights of 2013 by day, as a whole command, after one of a few days."""
    path, table = bench.files.data / "flights.parquet", bench.table("flights")
    few = bench.saved("days", table[:3000])

    def measure(side: Side) -> Figures:
        with side.process() as call:
            call(flights_spec, path)
        with side.service() as url:
            for name, file, rows in (("warming", few, 3000), ("year", path, len(table))):
                address = created(url, name, side.folder / "flights.json")
                pushed = side.command("push", file, address, "--site", "all", *BY_DAY).seconds
                asked = counting(address, rows)
        return {"push": pushed, "first query": asked}

    ours, released = both(bench, "a year by day, seconds", measure)
    return [verdict("a year's push, time over released", ours["push"] / released["push"], high=0.5)]


def push_each(address: str, files: list[bytes], days: int) -> None:
    """Send a file for each site and day. The writers are light, since they share the cores."""

    def write(writer: int) -> None:
        connection = HTTPConnection(urlsplit(address).netloc)
        for number in range(writer, days * SITES, WRITERS):
            day, site = divmod(number, SITES)
            path = f"{urlsplit(address).path}/sites/{site}/contributions/{day}"
            start = f"{FIRST_DAY + timedelta(day):%Y-%m-%dT%H:%M:%SZ}"
            connection.request("PUT", f"{path}?start={start}", files[number % len(files)])
            response = connection.getresponse()
            if (body := response.read()) and response.status != 201:
                raise SystemExit(body)
        connection.close()

    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(write, range(WRITERS)))


def pushes(bench: Bench) -> list[bool]:
    """Sketches of ten numbers one at a time, then queries at once and after a kill."""
    days = max(20, bench.files.rows(2000) // SITES)
    first = days // 13
    some = {"sites": ["0", "1", "2"], "start": (FIRST_DAY + timedelta(first)).isoformat()}

    def measure(side: Side) -> Figures:
        with side.process() as call:
            call(cluster_files, FILES, ROWS)
        files = [(side.folder / f"{number}.sketch").read_bytes() for number in range(FILES)]
        serving = partial(side.service, "--store", side.folder / "pushed")
        with serving() as url:
            for name, count in (("warming", 2), ("days", days)):
                address = created(url, name, side.folder / "clusters.json")
                rate = count * SITES / seconds(partial(push_each, address, files, count))
                asked = counting(address, count * SITES * ROWS)
        with serving() as url:
            counting(f"{url}/v1/collections/warming", 2 * SITES * ROWS)
            again = counting(f"{url}/v1/collections/days", 3 * (days - first) * ROWS, **some)
        return {"pushes a second": rate, "first query, s": asked, "a part after a kill, s": again}

    ours, released = both(bench, f"{days * SITES:,} pushes", measure)
    gain = ours["pushes a second"] / released["pushes a second"]
    return [verdict("pushes a second, over released", gain, low=150 / 43)]


def push_hours(url: str, name: str, sites: int, hours: int, files: int) -> float:
    from datetime import UTC, datetime, timedelta

    from sketchcore_service import Client

    sketches, hour = [sc.load(f"{at}.sketch") for at in range(files)], timedelta(hours=1)
    starts = [datetime(2015, 1, 1, tzinfo=UTC) + at * hour for at in range(hours)]
    with Client(url) as client:
        collection, began = client.create(name, sketches[0].spec), time.perf_counter()
        for site in range(sites):
            periods = {(s, s + hour): sketches[(site + at) % files] for at, s in enumerate(starts)}
            collection.push_periods(periods, site=str(site))
        return time.perf_counter() - began


def first_query(bench: Bench) -> list[bool]:
    """Each site's 500 hours in one commit, and a query as soon as the last is acknowledged."""
    hours = max(20, bench.files.rows(500))

    def measure(side: Side) -> Figures:
        figures = {}
        with side.process() as call:
            call(cluster_files, FILES, ROWS)
            for sites in (1, SITES):
                with side.service() as url:
                    for name, shape in (("warming", (1, 20)), ("hours", (sites, hours))):
                        pushed = call(push_hours, url, name, *shape, FILES)
                        rows = math.prod(shape) * ROWS
                        asked = counting(f"{url}/v1/collections/{name}", rows)
                figures[f"pushes of {sites * hours:,}"] = pushed
                figures[f"query of {sites * hours:,}"] = asked
        return figures

    ours, released = both(bench, "contributions in bulk, seconds", measure)
    many, few = (f"query of {sites * hours:,}" for sites in (SITES, 1))
    return [
        verdict("first query, time over released", ours[many] / released[many], high=0.5 / 9.3),
        verdict("the same, over that of a tenth as many", ours[many] / ours[few], high=SITES),
    ]


def release_seconds(path: str, columns: list[str] | None) -> float:
    table = pd.read_parquet(path)
    other, day = table[table.month > 1], table[(table.month == 1) & (table.day == 2)]
    texts = [] if columns else ["carrier", "origin", "dest"]
    columns = columns or [*table.select_dtypes("number"), *texts]
    spec = sc.Spec.from_data(other, columns, categories=texts, public=True, extremes=False)
    times = []
    for _ in range(4):
        began = time.perf_counter()
        sc.release(day, spec, epsilon=8)
        times.append(time.perf_counter() - began)
    return min(times)


def release(bench: Bench) -> list[bool]:
    """A private release of the 943 flights of one day."""
    few = ["dep_delay", "arr_delay", "air_time", "distance", "hour"]

    def measure(side: Side) -> Figures:
        with side.process() as call:
            timed = partial(call, release_seconds, bench.files.data / "flights.parquet")
            return {"5 columns": timed(few), "17 columns": timed(None)}

    ours, released = both(bench, "a day's release, seconds", measure)
    return [
        verdict(f"release of {name}, time over released", ours[name] / released[name], high=1 / 3)
        for name in ours
    ]


def monitor_seconds(days: int) -> float:
    from sketchcore_workers import sketch_by_time

    table, spec = globals()["kept"]["flights"]
    table = table[table.time_hour < table.time_hour.min() + pd.Timedelta(days=days)]
    windows = sketch_by_time(table, spec, column="time_hour", period="day", zone="America/New_York")
    began = time.perf_counter()
    sc.drift_over_time(windows, last=28)
    return time.perf_counter() - began


def monitor(bench: Bench) -> list[bool]:
    """Each day of flights against the 28 before it."""

    def measure(side: Side) -> Figures:
        with side.process() as call:
            call(flights_spec, bench.files.data / "flights.parquet")
            call(monitor_seconds, 8)
            return {"year": call(monitor_seconds, 366)}

    ours, released = both(bench, "a monitor, seconds", measure)
    ratio = ours["year"] / released["year"]
    return [verdict("a year's monitor, time over released", ratio, high=1 / 3)]


def store(bench: Bench) -> list[bool]:
    """Every column of the Beijing table, as a contribution for each station and month."""
    rows = pd.read_parquet(source := bench.files.data / "beijing_air.parquet")
    spec = sc.Spec.from_data(rows, all_columns=True)
    (opened := Store(folder := bench.ours.folder / "beijing")).create("air", spec)
    collection, months = opened.collection("air"), rows.groupby(["station", "year", "month"])
    for (station, year, month), part in months:
        start = pd.Timestamp(year, month, 1, tz="UTC").to_pydatetime()
        collection.add(station, sc.sketch(part, spec), start=start)
    collection.compact(thorough=True)

    def kilobytes(pattern: str) -> float:
        files = [path for path in folder.glob(pattern) if path.is_file()]
        return sum(path.stat().st_size for path in files) / 1000 / len(months)

    print_table(
        [
            f"KB for each of {len(months)} station-months",
            "its file",
            "roll-ups",
            "whole store",
            "Parquet",
        ],
        [
            [
                "",
                kilobytes("**/blobs/*"),
                kilobytes("**/rollups/*"),
                kilobytes("**/*"),
                source.stat().st_size / 1000 / len(months),
            ]
        ],
    )
    return [
        verdict("KB of a station-month's file", kilobytes("**/blobs/*"), high=40),
        verdict("the same, with its share of roll-ups and the ledger", kilobytes("**/*"), high=40),
    ]


PARTS = (year, pushes, first_query, release, monitor, store)

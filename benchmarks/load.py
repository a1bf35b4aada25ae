"""A real service under load, on local disk: pushes, start-up, selections and health checks.

    python -m benchmarks.load [--sizes 2000 20000] [--sites 10] [--folder DIR]

Each site sends one default-sized sketch of 10 columns a day. Pushes are shown beside bare durable
writes of the same files, and selections beside adding up their files one by one. The exit status
is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path

import httpx
import numpy as np

import sketchcore as sc
from benchmarks.report import print_table, seconds, verdict
from sketchcore_service import Client, Selection
from tests.service.servers import ServiceProcess

WRITERS = 4
ROWS = 500
FIRST_DAY = datetime(2015, 1, 1, tzinfo=UTC)


def sample_sketches() -> list[sc.Sketch]:
    rng = np.random.default_rng(0)
    centres = rng.normal(scale=3, size=(12, 10))
    tables = centres[rng.integers(12, size=(61, ROWS))] + rng.standard_t(4, size=(61, ROWS, 10))
    spec = sc.Spec.from_data(tables.reshape(-1, 10))
    return [sc.sketch(table, spec) for table in tables]


def push_all(url: str, files: list[bytes], numbers: range, sites: int) -> None:
    def write(writer: int) -> None:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            for number in numbers[writer::WRITERS]:
                day, site = divmod(number, sites)
                http.put(
                    f"/v1/collections/load/sites/{site}/contributions/{day}",
                    params={
                        "start": (FIRST_DAY + timedelta(day)).isoformat(),
                        "append": sites > len(files),  # Then two sites send one file.
                    },
                    content=files[number % len(files)],
                ).raise_for_status()

    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(write, range(WRITERS)))


def bare_write_rate(folder: Path, files: list[bytes]) -> float:
    def write() -> None:
        for number, content in enumerate(files):
            with (folder / f"bare-{number}").open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

    return len(files) / seconds(write)


def selections(size: int, sites: int) -> dict[str, tuple[list[int], int, int]]:
    days = size // sites
    ragged = (days // 13, days - days // 17)
    return {
        "everything": (list(range(sites)), 0, days),
        "a ragged time range": (list(range(sites)), *ragged),
        "one site, that range": ([0], *ragged),
        "all sites but one, that range": (list(range(1, sites)), *ragged),
    }


def time_selection(client: Client, sites: list[int], first: int, last: int) -> float:
    select = Selection(
        sites=[str(site) for site in sites],
        start=FIRST_DAY + timedelta(first),
        end=FIRST_DAY + timedelta(last),
    )
    began = time.perf_counter()
    total = client.collection("load").sketch(select)
    taken = time.perf_counter() - began
    if total.count != len(sites) * (last - first) * ROWS:
        raise SystemExit(f"A selection has the wrong count: {total.count}")
    return taken


def health_during_decodes(url: str, decodes: int) -> np.ndarray:
    """Return the latencies of /healthz while two decodes at a time run, none of them cached."""

    def decode(day: int) -> None:
        with Client(url) as client:
            select = Selection(start=FIRST_DAY + timedelta(day))
            client.collection("load").decode("kmeans", k=10, select=select)

    latencies = []
    with ThreadPoolExecutor(2) as threads, httpx.Client(trust_env=False) as http:
        running = [threads.submit(decode, day) for day in range(decodes)]
        while not all(future.done() for future in running):
            latencies.append(seconds(lambda: http.get(f"{url}/healthz").raise_for_status()))
            time.sleep(0.01)
        for future in running:
            future.result()
    return np.array(latencies)


def restart(service: ServiceProcess) -> float:
    """Kill the service, and return the seconds from its start to its first summary."""
    service.kill()
    began = time.perf_counter()
    with Client(service.start().url) as client:
        client.collection("load").summary()
    return time.perf_counter() - began


def cpu_seconds(url: str) -> float:
    metrics = httpx.get(f"{url}/metrics", trust_env=False).text
    found = re.search(r"^process_cpu_seconds_total (.*)", metrics, re.M)
    return float(found[1]) if found else float("nan")


def grow(service: ServiceProcess, sketches: list[sc.Sketch], numbers: range, sites: int) -> bool:
    """Push more contributions, then measure start-up and selections at that size."""
    files, spec, size = [sketch.to_bytes() for sketch in sketches], sketches[0].spec, numbers.stop
    each = seconds(lambda: sum(sc.Sketch.from_bytes(file, spec) for file in files)) / len(files)
    before = cpu_seconds(service.url)
    rate = len(numbers) / seconds(partial(push_all, service.url, files, numbers, sites))
    cost = 1000 * (cpu_seconds(service.url) - before) / len(numbers)
    print(f"\nAt {size:,} contributions; a push took {cost:.1f} ms of the service's CPU time")
    lines = []
    for name, (chosen, first, last) in selections(size, sites).items():
        # Restarting empties the service's memory; the system's file cache stays warm.
        start_up, before = restart(service), cpu_seconds(service.url)
        with Client(service.url) as client:
            taken = time_selection(client, chosen, first, last)
        cost, naive = cpu_seconds(service.url) - before, each * len(chosen) * (last - first)
        lines.append((name, start_up, before, taken, cost, naive))
    header = ["selection", "start-up, s", "its CPU", "merge, s", "its CPU", "file by file, about"]
    print_table(header, lines)
    met = [
        verdict("pushes a second", rate, low=100),
        verdict("slowest start-up, s", max(line[1] for line in lines), high=5),
        verdict("slowest selection, s", max(line[3] for line in lines), high=1),
    ]
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20_000])
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--decodes", type=int, default=4)
    parser.add_argument("--folder", help="On the disk to measure; 20,000 sketches take 1.3 GB.")
    options = parser.parse_args()
    sketches = sample_sketches()
    files = [sketch.to_bytes() for sketch in sketches]
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        ServiceProcess(Path(folder, "store")) as service,
    ):
        with Client(service.url) as client:
            client.create("load", sketches[0].spec)
        print(f"{os.cpu_count()} cores, {options.sites} sites, {len(files[0]):,} bytes a sketch")
        print(f"Bare durable writes: {bare_write_rate(Path(folder), files):.0f} a second")
        met = [
            grow(service, sketches, range(*ends), options.sites)
            for ends in pairwise([0, *options.sizes])
        ]
        if options.decodes:
            latencies = 1000 * health_during_decodes(service.url, options.decodes)
            median, p99, worst = np.percentile(latencies, [50, 99, 100])
            print(f"\n{len(latencies):,} checks: median {median:.0f} ms, worst {worst:.0f} ms")
            met.append(verdict("p99 of /healthz during decodes, ms", p99, high=100))
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()

"""What a real service spends on bodies that unpack to far more than their size.

    python -m benchmarks.oversize

Each body goes to a new service process, after an ordinary upload has loaded its code. The figures
cover the service and the processes that it starts; the memory is the sum of their peaks. The run
needs Linux. The exit status is 1 if an answer takes over 5 CPU-seconds or 1 GB.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.report import print_table, verdict
from tests.service import oversize
from tests.service.servers import ServiceProcess

SPEC = oversize.grouped_spec()
BODIES: dict[str, tuple[str, Callable[[], bytes]]] = {
    "A year of hourly rows in 12 groups": ("rows?time_column=t&period=hour", oversize.hourly_year),
    "A gzip JSON array, 1 MB unused in each row": (
        "rows",
        lambda: oversize.padded_json(2000, as_array=True),
    ),
    "The same as JSON Lines": ("rows", lambda: oversize.padded_json(2000, as_array=False)),
    "One zstd Arrow batch of 3.2 GB": ("rows", lambda: oversize.zstd_arrow(10**7, 37)),
    "One of 10 million rows, which fits in memory": ("rows", lambda: oversize.zstd_arrow(10**7, 0)),
    "Parquet with a 1 MB dictionary string, unused": (
        "rows",
        lambda: oversize.dictionary_parquet("unused"),
    ),
    "The same as the group's label": ("rows", lambda: oversize.dictionary_parquet("g")),
    "8,000 JSON rows, each with its own key": ("rows", oversize.own_keys),
    "The same, as JSON Lines": ("rows", lambda: oversize.own_keys(as_array=False)),
    "A batch of sketches that compress well": (
        "batches",
        lambda: oversize.batch_of(oversize.constant_sketch(SPEC, 256), 400),
    ),
    "A sketch file whose spec inflates to 200 MB": (
        "contributions",
        lambda: oversize.sketch_with_a_huge_spec(SPEC, 200),
    ),
}


def cpu_seconds(service: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in (service, *service.children()))


def note_peaks(service: psutil.Process, peaks: dict[int, int]) -> None:
    for process in (service, *service.children()):
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            if peak := re.search(r"VmHWM:\s+(\d+)", status):
                peaks[process.pid] = 1024 * int(peak[1])


def measure(route: str, body: bytes) -> tuple[int, float, float]:
    """Return the answer's status, its CPU-seconds and the peak memory in GB."""
    with (
        tempfile.TemporaryDirectory() as store,
        ServiceProcess(store) as running,
        httpx.Client(base_url=f"{running.url}/v1/collections", trust_env=False, timeout=30) as http,
        ThreadPoolExecutor(1) as thread,
    ):
        http.put("/pool", content=SPEC.to_json()).raise_for_status()
        http.post("/pool/sites/a/rows", content="x,y,g\n1,2,a\n").raise_for_status()
        service = psutil.Process(running.process.pid)
        before = cpu_seconds(service)
        peaks: dict[int, int] = {}
        answer = thread.submit(http.post, f"/pool/sites/b/{route}", content=body)
        while wait([answer], 0.01).not_done:
            note_peaks(service, peaks)
        note_peaks(service, peaks)
        return answer.result().status_code, cpu_seconds(service) - before, sum(peaks.values()) / 1e9


def main() -> int:
    rows = []
    for name, (route, make) in BODIES.items():
        body = make()
        rows.append((name, round(len(body) / 1000), *measure(route, body)))
    print_table(["Body", "KB", "Status", "CPU-seconds", "Peak GB"], rows)
    quick = verdict("the most CPU-seconds", max(row[3] for row in rows), high=5)
    small = verdict("the most memory, GB", max(row[4] for row in rows), high=1)
    return 0 if quick and small else 1


if __name__ == "__main__":
    raise SystemExit(main())

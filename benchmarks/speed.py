"""`sc.sketch` on one core, beside the machine's sgemm rate, NumPy and pycle in the same run.

    python -m benchmarks.speed [--rounds N]

The rows are generated. pycle is shown if it is installed: pip install pycle matplotlib.
"""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numba
import numpy as np
import pyarrow as pa
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info, threadpool_limits

import sketchcore as sc
from benchmarks.report import print_table, verdict

WIDTHS = (2, 10, 32, 128)
LAYOUTS = {
    "float64": np.asarray,
    "float32": np.float32,
    "float32, by column": partial(np.asfortranarray, dtype=np.float32),
}
PEER_TARGETS = {"blocked float32 NumPy": 28, "pycle": 300}
# Each peer is given the best of these.
BLOCK_ROWS = (16, 32, 64, 256, 1024)
SQUARE_SIDES = (384, 768, 1152)
# Short trials are likelier to run undisturbed, so sgemm's lasts about as long as a sketch.
SGEMM_OPERATIONS = 3e9
FIRST_CALL = """
import time, numpy as np, sketchcore as sc
rows = np.random.default_rng(0).normal(size=(1000, 10))
sc.sketch(rows, sc.Spec.from_data(rows))
print(time.process_time())
"""


@dataclass
class Trial:
    """An action that handles `units` rows, or operations, and its best CPU time for one."""

    action: Callable[[], object]
    units: int
    operations: int = 0
    nanoseconds: float = math.inf

    def run(self) -> None:
        began = time.process_time()
        self.action()
        self.nanoseconds = min(self.nanoseconds, (time.process_time() - began) * 1e9 / self.units)


def operations(size: int, width: int, base: int) -> int:
    """Return the float32 operations a row that define the limit."""
    return 4 * size + 2 * width * base + 2 * width**2


def sketching(data: np.ndarray | pa.Table, **options: object) -> Trial:
    spec = sc.Spec.from_data(data[:20_000], **options)
    work = operations(spec.size, len(spec.coordinates), len(spec.frequencies.base))
    return Trial(partial(sc.sketch, data, spec), len(data), work)


def sgemm(side: int, rng: np.random.Generator) -> Trial:
    left, right, out = rng.random((3, side, side), np.float32)
    times = round(SGEMM_OPERATIONS / (2 * side**3))
    return Trial(lambda: [np.matmul(left, right, out) for _ in range(times)], 2 * side**3 * times)


def numpy_features(points: np.ndarray, frequencies: np.ndarray, block: int) -> np.ndarray:
    points, frequencies = points.astype(np.float32), frequencies.T.astype(np.float32, order="C")
    sums = np.zeros((2, frequencies.shape[1]))
    for start in range(0, len(points), block):
        phases = points[start : start + block] @ frequencies
        sums += np.cos(phases).sum(axis=0), np.sin(phases).sum(axis=0)
    return (sums[0] - 1j * sums[1]) / len(points)


def pycle_features(points: np.ndarray, frequencies: np.ndarray, block: int) -> np.ndarray:
    from pycle.sketching import SimpleFeatureMap, computeSketch

    feature_map = SimpleFeatureMap("complexExponential", -frequencies.T)
    return computeSketch(points, feature_map, batch_size=block)


def peer_trials(rng: np.random.Generator) -> Iterator[tuple[Hashable, Trial]]:
    """Yield the peers at d = 10, once they are seen to give the sketch's own features."""
    peers = {"blocked float32 NumPy": (numpy_features, 8192), "pycle": (pycle_features, 1024)}
    if not find_spec("pycle"):
        print("pycle is not installed, so its target is not checked")
        del peers["pycle"]
    for name, (features, count) in peers.items():
        rows = rng.normal(size=(count, 10))
        spec = sc.Spec.from_data(rows)
        action = partial(features, (rows - spec.centre) / spec.scale, spec.frequencies.matrix)
        np.testing.assert_allclose(action(256), sc.sketch(rows, spec).features, atol=1e-4)
        for block in BLOCK_ROWS:
            yield (name, block), Trial(partial(action, block), count)


def array_trials(rng: np.random.Generator) -> Iterator[tuple[Hashable, Trial]]:
    for width in WIDTHS:
        rows = rng.normal(size=(5 * 10**6 // (width + 20), width))
        for name, layout in LAYOUTS.items():
            yield (name, width), sketching(layout(rows), crosstabs=False)
        yield ("with cross-tabs", width), sketching(rows)
        yield (
            ("independent frequencies", width),
            sketching(rows[::6].copy(), kernel="gaussian", crosstabs=False),
        )


def messy_trials(rng: np.random.Generator) -> Iterator[tuple[str, Trial]]:
    def table(rows: np.ndarray) -> pa.Table:
        return pa.table({f"c{j}": column for j, column in enumerate(rows.T)})

    rows = rng.normal(size=(2**19, 10))
    gaps = table(np.where(rng.random(rows.shape) < 0.01, np.nan, rows))
    yield "clean", sketching(table(rows))
    yield "with a target", sketching(table(rows), target="c0")
    yield "1% of values missing, skipped", sketching(gaps)
    yield "1% of values missing, filled (20 coordinates)", sketching(gaps, missing="fill")
    far = np.where(rng.random((len(rows), 1)) < 0.05, rng.lognormal(4, 1, (len(rows), 1)), 1)
    far[:20_000] = 1
    yield "5% of rows in tail shells", sketching(table(rows * far))
    for groups in (4, 32, 256):
        labels = pa.array(rng.integers(groups, size=len(rows)))
        grouped = table(rows).append_column("group", labels)
        yield f"{groups} groups, shuffled", sketching(grouped, by="group")


def first_calls() -> list[float]:
    """Return the CPU seconds that a new process takes for a small sketch: cold, then cached."""
    with TemporaryDirectory() as cache:
        command, settings = [sys.executable, "-c", FIRST_CALL], {"NUMBA_CACHE_DIR": cache}
        return [float(subprocess.check_output(command, env=os.environ | settings)) for _ in (0, 1)]


def feature_errors() -> Iterator[tuple[str, str, str]]:
    """Yield the largest error of a mean feature against complex128, and between row orders."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 10))
    spec = sc.Spec.from_data(rows)
    tables = {"normal rows": rows, "two rows, repeated": rows[:2].repeat([3800, 200], axis=0)}
    for name, table in tables.items():
        phases = (table - spec.centre) / spec.scale @ spec.frequencies.matrix.T
        pieces = np.array_split(rng.permutation(table), 500)
        others = np.exp(-1j * phases).mean(axis=0), sc.sketch(iter(pieces), spec).features
        found = sc.sketch(table, spec).features
        yield name, *(f"{np.abs(found - other).max():.1e}" for other in others)


def report(trials: dict[Hashable, Trial], messy: dict[str, Trial]) -> bool:
    """Print the figures, and say whether every target is met."""

    def best(name: str, choices: tuple[int, ...]) -> float:
        return min(trials[name, choice].nanoseconds for choice in choices)

    rate = 1 / best("sgemm", SQUARE_SIDES)

    def share(name: str, width: int) -> float:
        return trials[name, width].operations / rate / trials[name, width].nanoseconds

    def cell(name: str, width: int) -> str:
        return f"{trials[name, width].nanoseconds:,.0f} ns, {share(name, width):.0%}"

    blas = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    processor = numba.config.CPU_NAME or get_host_cpu_name()
    print(f"sgemm: {rate:.0f} GFLOP/s on {blas}; the kernel is compiled for {processor}")
    names = [*LAYOUTS, "with cross-tabs", "independent frequencies"]
    print_table(["d", *names], [[d, *(cell(name, d) for name in names)] for d in WIDTHS])
    print_table(
        ["Arrow table, 10 columns", "ns a row"],
        [[name, round(trial.nanoseconds)] for name, trial in messy.items()],
    )
    met = [
        verdict(f"share of the limit, d = {width}, {name}", share(name, width), low=0.55)
        for width in WIDTHS[1:]
        for name in LAYOUTS
    ]
    ours = max(trials[name, 10].nanoseconds for name in LAYOUTS)
    peers = [peer for peer in PEER_TARGETS if (peer, BLOCK_ROWS[0]) in trials]
    met += [
        verdict(f"times {peer} at its best", best(peer, BLOCK_ROWS) / ours, low=PEER_TARGETS[peer])
        for peer in peers
    ]
    print_table(
        ["times as fast, at d = 10, as", *(f"blocks of {block}" for block in BLOCK_ROWS)],
        [[peer, *(best(peer, (block,)) / ours for block in BLOCK_ROWS)] for peer in peers],
    )
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="each figure is the best of these")
    rounds = parser.parse_args().rounds
    warnings.simplefilter("ignore", sc.SketchWarning)
    rng = np.random.default_rng(0)
    trials, messy = dict([*array_trials(rng), *peer_trials(rng)]), dict(messy_trials(rng))
    trials |= {("sgemm", side): sgemm(side, rng) for side in SQUARE_SIDES}
    # Taking turns exposes every trial to the same changes in load and clock speed.
    with threadpool_limits(1):
        for _ in range(rounds):
            for trial in [*trials.values(), *messy.values()]:
                trial.run()
    met = report(trials, messy)
    print_table(["feature error", "against complex128", "shuffled and split"], feature_errors())
    print("A new process, a small sketch: {:.1f} s cold, {:.1f} s cached".format(*first_calls()))
    sys.exit(not met)


if __name__ == "__main__":
    main()

"""What the rule for a site's view costs in accuracy.

    python -m benchmarks.site_view DATA_FOLDER [--rows 1000 10000]

So many rows of a table are the other sites', and the site has none, which is the worst case. Models
from its view and from the exact sums are scored on those rows. Each comparison is between two
random halves of twice as many rows, so any drift that it finds is a false alarm.
"""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import pandas as pd

import sketchcore as sc
from benchmarks.datasets import load
from benchmarks.report import print_table
from sketchcore.sketching import FEW_ROWS
from sketchcore_service.server.redaction import redacted

TABLES = ("flights", "diamonds", "california_housing")
COMPARISONS = 40


def measure(table: pd.DataFrame, count: int) -> tuple[object, ...]:
    spec, rows = sc.Spec.from_data(table), table.sample(count, random_state=0)
    exact = sc.sketch(rows, spec)
    view = redacted(exact, FEW_ROWS, "benchmark")
    seen, best = (sc.decode(each, "kmeans", k=10) for each in (view, exact))
    # Far rows that are left out also change the scale, so both are scored in one.
    error = sc.risk(rows, seen.copy_with(scale=best.scale)).estimate / sc.risk(rows, best).estimate
    alarms = 0
    for seed in range(COMPARISONS):
        both = table.sample(2 * count, random_state=seed)
        own, others = sc.sketch(both[:count], spec), sc.sketch(both[count:], spec)
        alarms += sc.compare(own, redacted(others, FEW_ROWS, str(seed))).drift
    return exact.count - view.count, error, f"{alarms} of {COMPARISONS}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    print_table(
        ["Table", "Rows", "Left out", "k-means error ÷ the exact pool's", "False alarms at 5%"],
        (
            (name, count, *measure(load(arguments.folder, name), count))
            for name in TABLES
            for count in arguments.rows
        ),
    )


if __name__ == "__main__":
    main()

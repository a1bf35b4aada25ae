"""One side of `benchmarks.end_to_end`, which this version and the released one both run.

It reads a call on each line, as a JSON list, and answers with a line. It imports nothing from
`benchmarks`, and uses only what both versions have.
"""

import json
import sys
import time
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

import sketchcore as sc

LEVELS = (2, 3, 5, 8, 12, 20)


@cache
def generated(numbers: int, categories: int, options: str) -> tuple[pa.Table, sc.Spec]:
    """Return ten clusters, as an Arrow table of about a tenth of a second's work, and its spec."""
    rng, count = np.random.default_rng(0), 8 * 10**6 // (numbers + 4 * categories + 15)
    cluster = rng.integers(10, size=count)
    values = 3 * rng.normal(size=(numbers, 10))[:, cluster] + rng.normal(size=(numbers, count))
    columns = {f"x{at}": column for at, column in enumerate(values)}
    for at, levels in enumerate(LEVELS[:categories]):
        codes = (cluster + rng.poisson(levels / 3, count)) % levels
        columns[f"c{at}"] = pa.array([f"level {code}" for code in range(levels)]).take(codes)
    table, chosen = pa.table(columns), json.loads(options)
    if categories:
        chosen["categories"] = table.column_names[numbers:]
    return table, sc.Spec.from_data(table[:20_000], **chosen)


def pass_nanoseconds(numbers: int, categories: int, options: str) -> float:
    table, spec = generated(numbers, categories, options)
    began = time.process_time()
    sc.sketch(table, spec)
    return (time.process_time() - began) * 1e9 / len(table)


def decode_seconds(path: str, task: str | None) -> float:
    """Time a first model with its risk or, with no task, the full coreset."""
    table = pd.read_parquet(path)
    texts = list(table.select_dtypes(exclude="number"))
    sketch = sc.sketch(table, sc.Spec.from_data(table, categories=texts))
    began = time.perf_counter()
    if task:
        assert sc.decode(sketch, task, k=10).risk.estimate > 0
    else:
        sc.coreset(sketch)
    return time.perf_counter() - began


if __name__ == "__main__":
    warnings.simplefilter("ignore", sc.SketchWarning)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(globals()[name](*arguments)), flush=True)

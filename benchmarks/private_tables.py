"""Synthetic rows from a private release of adult, beside MST and AIM.

    python -m benchmarks.private_tables DATA_FOLDER [--peer PYTHON] [--runs 3]

Ten columns are declared as categories, with age in fives and hours in tens. ε is 1 and δ is 1e-6.
PYTHON has dpmm, and runs each of its methods once. The noise cannot be seeded.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import sketchcore as sc
from benchmarks.crosstabs import boosted_score, read, split
from benchmarks.report import print_table, verdict

COLUMNS = [
    *("age", "workclass", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "hours_per_week", "income"),
]


def coded(folder):
    """Return the table with each column as the numbers of its levels."""
    rows = read(folder, "adult")[COLUMNS]
    rows = rows.assign(age=rows.age // 5, hours_per_week=rows.hours_per_week // 10)
    return rows.apply(lambda column: column.factorize(sort=True, use_na_sentinel=False)[0])


def scores(made, weights, train, test):
    """Return the mean total variation of the pairs and of the triples, and boosted trees' AUC."""
    both = pd.concat([made, train])
    signed = np.append(weights / weights.sum(), np.full(len(train), -1 / len(train)))
    variations = [
        np.mean(
            [
                np.abs(
                    np.bincount(np.ravel_multi_index(both[[*some]].T.values, [32] * n), signed)
                ).sum()
                / 2
                for some in combinations(COLUMNS, n)
            ]
        )
        for n in (2, 3)
    ]
    typed = (rows.astype({"income": "category"}) for rows in (made, test))
    return [*variations, boosted_score(next(typed), weights, next(typed), "income")]


def released(train, spec, sites):
    sketch = sum(sc.release(train[at::sites], spec, epsilon=1) for at in range(sites))
    points = sc.coreset(sketch).to_pandas()
    made = points[COLUMNS].apply(pd.to_numeric, errors="coerce").dropna()
    return made.astype(int), points.weight[made.index].to_numpy()


def from_peer(python, method, train):
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(given := Path(folder, "rows.csv"), index=False)
        script, made = Path(__file__).with_name("private_tables_peer.py"), Path(folder, "made.csv")
        subprocess.run([python, script, method, given, made], check=True)
        return pd.read_csv(made)[COLUMNS], np.ones(len(train))


def cpu_seconds():
    return time.process_time() + sum(os.times()[2:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    table = coded(given.folder)
    train, test = split(table)
    spec = sc.Spec.from_ranges({}, levels={name: range(table[name].max() + 1) for name in table})

    def measured(runs, make, *arguments):
        results = []
        for _ in range(runs):
            began = cpu_seconds()
            made, seconds = make(*arguments), cpu_seconds() - began
            results.append([*scores(*made, train, test), seconds])
        return np.median(results, axis=0).tolist()

    lines = {"real rows": measured(1, lambda: (train, np.ones(len(train))))}
    for sites in (1, 10) if given.runs else ():
        lines[f"{sites} site(s)"] = measured(given.runs, released, train, spec, sites)
    for method in ("MST", "AIM") if given.peer else ():
        lines[method] = measured(1, from_peer, given.peer, method, train)
    print_table(["", "pairs", "triples", "AUC", "CPU s"], ([k, *v] for k, v in lines.items()))
    if given.runs:
        pairs, triples, auc, _ = lines["1 site(s)"]
        met = [verdict("pairs", pairs, high=0.018), verdict("triples", triples, high=0.05)]
        sys.exit(not all([*met, verdict("AUC", auc, low=0.885)]))


if __name__ == "__main__":
    main()

"""Models from a sketch, beside scikit-learn on all rows and on a sample of its file's bytes.

    python -m benchmarks.accuracy DATA_FOLDER [--only SECTION ...] [--seeds 5] [--jobs 2]

DATA_FOLDER holds the tables named in datasets.py. Times mean something only with one job.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import sketchcore as sc
from benchmarks import datasets
from benchmarks.hard_tables import GENERATORS
from benchmarks.report import print_table, verdict
from benchmarks.trials import Task, Trial, peer_loss, run_trial

SIZES = [128, 256, 512, 1024, 2048, 4096, 8192, 16_384]
TARGETS = {"diamonds": "price", "california_housing": "median_house_value", "magic_gamma": "fSize"}
CLASSES = {"magic_gamma": 2, "pendigits": 10, "skin": 2}


def kmeans(*counts: int) -> list[Task]:
    return [("kmeans", {"k": k}) for k in counts]


def trials() -> Iterator[Trial]:
    for table in datasets.COLUMNS:
        yield Trial("kmeans", table, kmeans(10, 25))
    yield Trial("kmeans", "s1", kmeans(15))
    yield Trial("kmeans", "birch1", kmeans(100))
    for table in GENERATORS:
        yield Trial("hard", table, kmeans(10))
    for table, label in datasets.LABELS.items():
        logistic, hinge, squared = (
            ("classifier", {"loss": loss, "target": label})
            for loss in ("logistic", "hinge", "squared_hinge")
        )
        yield Trial("classifiers", table, [logistic, hinge], by=label)
        trees = ("tree classifier", {"target": label})
        yield Trial("tasks", table, [squared, trees], 2048 // CLASSES[table], label)
    for table, target in TARGETS.items():
        on = {"target": target}
        line = ("linear", {"loss": "absolute", **on})
        yield Trial("tasks", table, [line, ("mlp", on), ("tree regressor", on)])
    for table in ("diamonds", "california_housing", "magic_gamma"):
        mixtures = [("gmm", {"k": 8, "covariance": shape}) for shape in ("full", "diagonal")]
        quantiles = ("quantiles", {"probabilities": [0.05, 0.25, 0.5, 0.75, 0.95]})
        others = [("kmedians", {"k": 10}), ("dictionary", {"k": 12}), quantiles]
        yield Trial("tasks", table, [*mixtures, *others])
    for table in ("diamonds", "pendigits", "skin"):
        yield Trial("tasks", table, [("nmf", {"k": 2 if table == "skin" else 3, "standardize": 1})])
    for table in ("flights", "magic_gamma", "skin"):
        for size in (8, 32):
            yield Trial("failures", table, kmeans(10, 25), size)
        for pilot in ((30, 0), (300, 0), (0.02, 0), (1, 100)):
            yield Trial("failures", table, kmeans(10, 25), pilot=pilot)
    for table in ("diamonds", "pendigits"):
        for size in SIZES:
            yield Trial("sizes", table, kmeans(10, 25, 100), size)


def _run(folder: Path, trial: Trial, seed: int, cache: str) -> list[dict[str, Any]]:
    with threadpool_limits(1):
        return list(run_trial(folder, trial, seed, Memory(cache, verbose=0).cache(peer_loss)))


def with_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """Add the derived columns. Errors in a log-likelihood are in nats, and others relative."""
    unit = runs.truth.where(~runs.task.str.startswith("gmm"), 1)
    return runs.assign(
        ratio=runs.sketch / runs.full,
        sample_ratio=runs["sample"] / runs.full,
        lost=runs.sketch - runs.full,
        sample_lost=runs["sample"] - runs.full,
        risk_error=(runs.estimate - runs.truth).abs() / unit,
        half_width=(runs.high - runs.low) / 2 / unit,
        covered=runs.truth.between(runs.low, runs.high),
    )


def medians(runs: pd.DataFrame, keys: list[str], *columns: str) -> pd.DataFrame:
    table = runs.groupby(keys, sort=False)[list(columns)].median()
    print_table([*keys, *columns], table.reset_index().itertuples(index=False))
    return table


def check_kmeans(runs: pd.DataFrame) -> Iterator[bool]:
    shown = ("ratio", "sample_ratio", "risk_error", "seconds", "found")
    table = medians(runs, ["table", "task"], *shown)
    ten, many = (table.xs(f"kmeans k={k}", level="task") for k in (10, 25))
    yield verdict("k = 10, worst table", ten.ratio.max(), high=1.005)
    yield verdict("k = 25, worst table", many.ratio.max(), high=1.02)
    yield verdict("k = 10, worst risk error", ten.risk_error.max(), high=0.05)
    yield verdict("first decode, slowest table", ten.seconds.max(), high=5)
    yield verdict("s1, centres found", table.found["s1"].item(), low=15)
    yield verdict("birch1", table.ratio["birch1"].item(), high=1.02)


def check_hard(runs: pd.DataFrame) -> Iterator[bool]:
    table = medians(runs, ["table"], "ratio", "sample_ratio", "risk_error", "seconds")
    yield verdict("far clumps", table.ratio["far clumps"], high=1.02)
    yield verdict("128 columns", table.ratio["128 columns"], high=1.03)
    yield verdict("128 columns, seconds", table.seconds["128 columns"], high=20)


def check_classifiers(runs: pd.DataFrame) -> Iterator[bool]:
    table = medians(runs, ["task", "table"], "full", "sketch", "sample", "lost", "risk_error")
    yield verdict("most points of accuracy lost", 100 * table.lost.max(), high=0.5)


def check_tasks(runs: pd.DataFrame) -> Iterator[bool]:
    shown = ("full", "lost", "sample_lost", "risk_error", "seconds")
    named = runs.assign(task=runs.task.str.replace(r" k=\d+", "", regex=True))
    table = medians(named.sort_values("task", kind="stable"), ["task", "table"], *shown)
    # Where the sample loses nothing, losing anything counts as a miss.
    shares = table.lost / table.sample_lost.clip(lower=1e-12)
    for task, share in shares.groupby("task").median().items():
        yield verdict(f"{task}, share of the sample's loss", share, high=0.5)


def check_sizes(runs: pd.DataFrame) -> Iterator[bool]:
    table = runs.pivot_table("ratio", "size", ["table", "task"], "median")
    table.columns = [" ".join(names) for names in table.columns]
    table["seconds"] = runs[runs.task == "kmeans k=10"].groupby("size").seconds.median()
    print_table(["size", *table.columns], table.itertuples())
    yield from ()


def check_risks(runs: pd.DataFrame) -> Iterator[bool]:
    normal = runs[~runs.section.isin(["failures", "sizes"])]
    by_task = normal.groupby(normal.task.str.replace(r" k=\d+", "", regex=True)).agg(
        {"seed": "size", "risk_error": "median", "half_width": "median", "covered": "mean"}
    )
    print_table(["task", "runs", *by_task.columns[1:]], by_task.itertuples())
    nats = normal.task.str.startswith("gmm")
    yield verdict("median risk error", normal.risk_error[~nats].median(), high=0.02)
    yield verdict("median risk error, nats", normal.risk_error[nats].median(), high=0.05)
    yield verdict(f"coverage in {len(normal)} runs", normal.covered.mean(), low=0.85)
    yield verdict("median half-width", normal.half_width[~nats].median(), high=0.05)
    clustered = runs[runs.task.str.startswith("kmeans") & (runs.section != "sizes")]
    off = np.maximum(clustered.ratio - 1, clustered.risk_error)
    bad, good = clustered.warned[off > 0.2], clustered.warned[off <= 0.05]
    yield verdict(f"warned, of {len(bad)} runs more than 20% off", bad.mean(), low=1)
    yield verdict(f"warned, of {len(good)} runs within 5%", good.mean(), high=0.1)


def check_exact(folder: Path) -> Iterator[bool]:
    gaps = []
    for name in datasets.COLUMNS:
        rows = datasets.load(folder, name)
        sketch, target = sc.sketch(rows, sc.Spec.from_data(rows)), rows.columns[-1]
        axes = PCA(svd_solver="full").fit(scale(rows)).components_
        inputs = scale(rows.drop(columns=target))
        line = LinearRegression().fit(inputs, rows[target]).predict(inputs)
        errors = (sc.decode(sketch, "linear", target=target).predict(rows) - line) / line.std()
        gaps += [np.abs(sc.decode(sketch, "pca").components - axes).max(), np.abs(errors).max()]
    yield verdict("PCA and least squares against scikit-learn", max(gaps), high=1e-8)


CHECKS = {
    "kmeans": check_kmeans,
    "hard": check_hard,
    "classifiers": check_classifiers,
    "tasks": check_tasks,
    "failures": lambda runs: (),
    "sizes": check_sizes,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cache", help="A folder that keeps the peers' losses between runs.")
    parser.add_argument("--save", type=Path, help="Write every run to this CSV file.")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        results = Parallel(given.jobs, batch_size=1)(
            delayed(_run)(given.data, trial, seed, given.cache or scratch)
            for seed in range(given.seeds)
            for trial in trials()
            if trial.section in given.only
        )
    runs = with_scores(pd.DataFrame([run for result in results for run in result]))
    if given.save:
        runs.to_csv(given.save, index=False)
    met = [each for name in given.only for each in CHECKS[name](runs[runs.section == name])]
    if set(CHECKS) - set(given.only) <= {"sizes"}:
        met += [*check_risks(runs), *check_exact(given.data)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""Coresets of real tables with categories, beside all rows and a sample of the sketch file's bytes.

    python -m benchmarks.crosstabs DATA_FOLDER [--only NAME ...] [--seeds 3] [--cache FOLDER]

A NAME is a table, "shares" or "kmeans". The tables and the shares are medians over the seeds, and
k-means is the worst of --kmeans-seeds. Times are CPU seconds, so other work does not sway them.
"""

from __future__ import annotations

import argparse
import operator
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.metrics import r2_score, roc_auc_score
from threadpoolctl import threadpool_limits

import sketchcore as sc
from benchmarks import datasets
from benchmarks.hard_tables import CLUMPS, GENERATORS
from benchmarks.report import print_table, verdict
from benchmarks.trials import peer_loss

TARGETS = {
    "adult": "income",
    "diamonds": "price",
    "flights": "arr_delay",
    "beijing_air": "PM2.5",
    "california_housing": "median_house_value",
    "magic_gamma": "class",
}
HARD_TABLES = ["far clumps", *(f"{count} clumps" for count in CLUMPS), "mostly zero"]
HELD_OUT = 0.2
CONJUNCTIONS = 150

# Each condition is a column, a comparison and a value.
Conjunction = list[tuple[str, Callable, object]]


def read(folder: Path, name: str) -> pd.DataFrame:
    """Return a table without its timestamps, which the peers' trees do not take."""
    return pd.read_parquet(folder / f"{name}.parquet").select_dtypes(exclude="datetimetz")


def split(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    held_out = np.random.default_rng(0).random(len(rows)) < HELD_OUT
    return rows[~held_out], rows[held_out]


def typed(folder: Path, name: str, columns: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows to fit on and to score on, with each text column as a pandas category."""
    rows = read(folder, name)[columns]
    texts = rows.select_dtypes(exclude="number")
    return split(rows.astype(dict.fromkeys(texts, "category")))


def decoded(sketch: sc.Sketch, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    points = sc.coreset(sketch, seed=seed).to_pandas()
    return points.iloc[:, :-1], points.iloc[:, -1].to_numpy()


def boosted_score(
    rows: pd.DataFrame, weights: np.ndarray, test: pd.DataFrame, target: str
) -> float:
    """Fit LightGBM, and return its AUC or R² on the held-out rows."""
    known, test = rows[target].notna().to_numpy(), test[test[target].notna()]
    rows, weights = rows[known], weights[known] / weights[known].mean()
    inputs, test_inputs = rows.drop(columns=target), test.drop(columns=target)
    settings = {"n_estimators": 200, "verbose": -1, "n_jobs": 1}
    if not isinstance(test[target].dtype, pd.CategoricalDtype):
        trees = lightgbm.LGBMRegressor(**settings).fit(inputs, rows[target], weights)
        return r2_score(test[target], trees.predict(test_inputs))
    first = test[target].cat.categories[0]
    trees = lightgbm.LGBMClassifier(**settings).fit(inputs, rows[target] == first, weights)
    return roc_auc_score(test[target] == first, trees.predict_proba(test_inputs)[:, 1])


def peer_score(
    folder: Path, name: str, columns: list[str], sample: tuple[int, int] | None
) -> float:
    """Return the score of trees on all rows, or on a sample given by its size and seed."""
    train, test = typed(folder, name, columns)
    rows = datasets.uniform_sample(train, *sample) if sample else train
    return boosted_score(rows, np.ones(len(rows)), test, TARGETS[name])


def holds(rows: pd.DataFrame, conjunction: Conjunction) -> np.ndarray:
    return np.all([compare(rows[name], value) for name, compare, value in conjunction], axis=0)


def conjunctions(
    folder: Path, name: str, columns: list[str], conditions: int
) -> list[tuple[Conjunction, int]]:
    """Return random conjunctions that hold for 0.2% to 50% of the rows, each with its count."""
    rows, rng, counted = typed(folder, name, columns)[0], np.random.default_rng(conditions), []
    present = {column: rows[column].dropna() for column in columns}
    while len(counted) < CONJUNCTIONS:
        conjunction = []
        for column in rng.choice(columns, conditions, replace=False).tolist():
            is_category = isinstance(rows[column].dtype, pd.CategoricalDtype)
            compare = operator.eq if is_category else rng.choice([operator.le, operator.gt])
            value = present[column].iloc[rng.integers(len(present[column]))]
            conjunction.append((column, compare, value))
        if 0.002 < (matching := holds(rows, conjunction)).mean() < 0.5:
            counted.append((conjunction, int(matching.sum())))
    return counted


def count_error(rows: pd.DataFrame, weights: np.ndarray, counted: list) -> float:
    """Return the median error of the counts, in percent."""
    errors = [weights[holds(rows, conjunction)].sum() / count - 1 for conjunction, count in counted]
    return 100 * float(np.median(np.abs(errors)))


def run_table(folder: Path, name: str, seed: int, memory: Memory) -> dict[str, object]:
    rows, target = split(read(folder, name))[0], TARGETS[name]
    spec = sc.Spec.from_data(rows, all_columns=True, target=target, seed=seed)
    content = sc.sketch(rows, spec).to_bytes()
    sketch, began = sc.Sketch.from_bytes(content), time.process_time()
    points, weights = decoded(sketch, seed)
    seconds = time.process_time() - began

    case = folder, name, spec.columns
    train, test = typed(*case)
    for column in train.select_dtypes("category"):  # The trees see "(other)" as missing.
        levels = train[column].cat.categories
        points[column] = pd.Categorical(points[column].where(points[column].isin(levels)), levels)
    size = datasets.same_bytes_rows(train, len(content))
    sample = datasets.uniform_sample(train, size, seed)
    run = {
        "table": name,
        "columns": len(spec.columns),
        "KB": len(content) / 1000,
        "seconds": seconds,
        "sample rows": size,
        "all rows": memory.cache(peer_score)(*case, None),
        "coreset": boosted_score(points, weights, test, target),
        "sample": memory.cache(peer_score)(*case, (size, seed)),
    }
    for conditions in (2, 3):
        counted = memory.cache(conjunctions)(*case, conditions)
        run[f"coreset {conditions}"] = count_error(points, weights, counted)
        run[f"sample {conditions}"] = count_error(sample, np.full(size, len(train) / size), counted)
    return run


def check_tables(folder: Path, names: list[str], seeds: int, memory: Memory) -> Iterator[bool]:
    runs = [run_table(folder, name, seed, memory) for name in names for seed in range(seeds)]
    table = pd.DataFrame(runs).groupby("table", sort=False).median()
    gain = table["coreset"] - table["sample"]
    table.insert(7, "gap closed", gain / (table["all rows"] - table["sample"]))
    print(
        'Boosted trees\' AUC or R², then "2" and "3": count errors in % under so many conditions.'
    )
    print_table(["table", *table.columns], table.itertuples())
    yield verdict("boosted trees, least gain on the sample", gain.min(), low=0)
    yield verdict("boosted trees, median gap closed", table["gap closed"].median(), low=0.5)
    for conditions, most in ((2, 1 / 5), (3, 1 / 3)):
        ratios = table[f"coreset {conditions}"] / table[f"sample {conditions}"]
        claim = f"count error under {conditions} conditions over the sample's"
        yield verdict(f"{claim}, median table", ratios.median(), high=most)
        yield verdict(f"{claim}, worst table", ratios.max(), high=1)
    if (narrow := table.KB[table["columns"] <= 16]).size:
        yield verdict("largest file of at most 16 columns, KB", narrow.max(), high=160)
    yield verdict("slowest first decode, seconds", table.seconds.max(), high=15)


def shares(folder: Path, seed: int) -> Iterator[tuple[str, pd.DataFrame, str | None, str]]:
    """Yield tables with a spike or a rule: a name, the rows, a target and a pandas condition."""
    air, adult, rng = (
        read(folder, "beijing_air"),
        read(folder, "adult"),
        np.random.default_rng(seed),
    )
    yield "rain at Dongsi", air[air.station == "Dongsi"], "PM2.5", "RAIN > 0"
    yield "dew point above temperature", air, "PM2.5", "DEWP > TEMP"
    commonest = adult.education_num.mode().item()
    yield "commonest education_num", adult, "income", f"education_num == {commonest}"
    other, amount, start = rng.normal(size=20_000), rng.lognormal(size=20_000), rng.random(20_000)
    zeros = pd.DataFrame({"amount": amount * (rng.random(20_000) > 0.7), "other": other})
    yield "zeros", zeros, None, "amount == 0"
    trips = pd.DataFrame({"start": 1000 * start, "end": 1000 * start + rng.exponential(5, 20_000)})
    yield "ends before it starts", trips.assign(other=other), None, "end < start"


def check_shares(folder: Path, seeds: int) -> Iterator[bool]:
    runs = []
    for seed in range(seeds):
        for name, rows, target, condition in shares(folder, seed):
            spec = sc.Spec.from_data(rows, all_columns=True, target=target, seed=seed)
            points, weights = decoded(sc.sketch(rows, spec), seed)
            truth = 100 * rows.eval(condition).mean()
            share = 100 * np.average(points.eval(condition), weights=weights)
            runs.append({"rows": name, "truth": truth, "coreset": share, "gap": abs(share - truth)})
    table = pd.DataFrame(runs).groupby("rows", sort=False).median()
    print_table(["% of rows", *table.columns], table.itertuples())
    yield verdict("largest gap in a share, points", table.gap.max(), high=0.5)


def check_kmeans(folder: Path, seeds: int, memory: Memory) -> Iterator[bool]:
    ratios: dict[str, list[float]] = {name: [] for name in HARD_TABLES}
    for name in HARD_TABLES:
        for seed in range(seeds):
            rows = pd.DataFrame(GENERATORS[name](np.random.default_rng(seed))[1]).add_prefix("x")
            sketch = sc.sketch(rows, sc.Spec.from_data(rows, seed=seed))
            loss = sc.risk(rows, sc.decode(sketch, "kmeans", k=10, seed=seed)).estimate
            peer = memory.cache(peer_loss)(folder, name, None, seed, ("kmeans", {"k": 10}), None)
            ratios[name].append(loss / peer)
    summary = [(name, float(np.median(each)), max(each)) for name, each in ratios.items()]
    print_table(["k = 10, loss over scikit-learn's", "median", f"worst of {seeds}"], summary)
    for name, _, worst in summary:
        yield verdict(f"{name}, worst seed", worst, high=1.02)


def main() -> None:
    sections = [*TARGETS, "shares", "kmeans"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kmeans-seeds", type=int, default=10)
    parser.add_argument("--cache", help="A folder that keeps the peers' results between runs.")
    arguments = parser.parse_args()
    folder, memory, met = arguments.data, Memory(arguments.cache, verbose=0), []
    warnings.simplefilter("ignore", sc.SketchWarning)
    with threadpool_limits(1):
        if names := [name for name in TARGETS if name in arguments.only]:
            met += check_tables(folder, names, arguments.seeds, memory)
        if "shares" in arguments.only:
            met += check_shares(folder, arguments.seeds)
        if "kmeans" in arguments.only:
            met += check_kmeans(folder, arguments.kmeans_seeds, memory)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""Fits the constants of `decoding.error_model` on some tables, and scores them on others.

    python -m benchmarks.intervals DATA_FOLDER [--kinds queries risks coefficients] [--seeds 2]

Each table is sketched exactly, and released by five sites at ε = 8, and at ε = 1 with only 6,000
rows. The fit minimises the interval score (Gneiting & Raftery, 2007) of 90% intervals. It
prints the constants that it finds beside those in use, and how often the intervals of each hold.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import scipy

import sketchcore as sc
from benchmarks.questions import MAIN, cases
from benchmarks.report import print_table
from sketchcore.decoding import Z_90, error_model
from sketchcore.decoding.error_model import ErrorModel

FITTED_ON = {"adult": "income", "diamonds": "price", "beijing_air": "PM2.5"}
HELD_OUT = {
    "flights": "arr_delay",
    "california_housing": "median_house_value",
    "magic_gamma": "class",
}
MODELS = [each for each in vars(error_model).values() if isinstance(each, ErrorModel)]
SITES = 5
MOST_ROWS = 100_000
# The epsilon, the most rows, and whether there are cross-tabs.
SETTINGS = [
    (None, None, True),
    (None, None, False),
    (8, None, True),
    (1, 6000, True),
]
# A figure's error, and the terms that its variance was made of.
Figure = dict[str, Any]


@contextmanager
def recorded_terms() -> Iterator[list[Figure]]:
    """Collect the terms of each variance that is computed."""
    calls, variance = [], ErrorModel.variance

    def recording(model: ErrorModel, **terms: Any) -> Any:
        calls.append({"model": model.name, **terms})
        return variance(model, **terms)

    with patch.object(ErrorModel, "variance", recording):
        yield calls


def query_figures(
    rows: pd.DataFrame, sketch: sc.Sketch, seed: int, count: int = 20
) -> Iterator[Figure]:
    """Yield counts, sums and averages under two and three conditions, and by group."""
    rng = np.random.default_rng(seed)
    for shape in ("two", "three", "level", "cell"):
        for case in islice(cases(rows, shape, rng), count):
            truths = case.figures(rows[case.chosen])
            for name in MAIN[:3]:
                argument = "*" if name == "count" else f'"{case.x}"'
                with recorded_terms() as calls:
                    answer = sc.query(
                        sketch, f"SELECT {name}({argument}) FROM t WHERE {case.where}"
                    )
                value, low, high = answer.to_pandas().iloc[0]
                if calls and np.isfinite(value - truths[name]):
                    held = low <= truths[name] <= high
                    yield calls[-1] | {"error": value - truths[name], "held": held, "shape": shape}


def risk_figures(rows: pd.DataFrame, sketch: sc.Sketch, seed: int, target: str) -> Iterator[Figure]:
    numbers = [name for name in rows.select_dtypes("number") if rows[name].nunique() > 20]
    tasks = [("kmeans", {"k": k}) for k in (3, 10, 30)] + [
        ("kmedians", {"k": 5}),
        ("quantiles", {}),
    ]
    tasks += [("gmm", {"k": 3}), ("boosted", {"target": target, "trees": 30})]
    tasks += [("linear", {"target": name, "loss": "absolute"}) for name in numbers[:2]]
    for task, options in tasks:
        with recorded_terms() as calls:
            model = sc.decode(sketch, task, seed=seed, **options)
        if calls:
            risk, truth = model.risk, sc.risk(rows, model).estimate
            yield calls[-1] | {
                "error": risk.estimate - truth,
                "held": risk.low <= truth <= risk.high,
            }


def coefficient_figures(
    rows: pd.DataFrame, sketch: sc.Sketch, seed: int, target: str
) -> Iterator[Figure]:
    """Yield logistic coefficients. A term is what it alone adds to their squared errors."""
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(seed)
    numbers = [name for name in rows.select_dtypes("number") if rows[name].nunique() > 20]
    numbers = [name for name in numbers if rows[name].notna().all()]
    for _ in range(3):
        outcome, *inputs = rng.choice(numbers, min(4, len(numbers)), replace=False).tolist()
        if not 0.1 < (is_high := rows[outcome] > (middle := rows[outcome].median())).mean() < 0.9:
            continue

        def fit(constants: dict[str, float]) -> pd.DataFrame:
            with patch.dict(error_model.COEFFICIENTS.constants, constants, clear=True):
                options = {"target": f'"{outcome}" > {middle}', "columns": inputs}  # noqa: B023
                return sc.decode(sketch, "glm", seed=seed, **options).summary().reindex(inputs)  # noqa: B023

        scaled = (rows[inputs] - rows[inputs].mean()) / rows[inputs].std()
        truth = LogisticRegression(C=1e9, tol=1e-8, max_iter=999).fit(scaled, is_high).coef_[0]
        plain, names = fit({"gap": 0}), list(error_model.COEFFICIENTS.constants)
        terms = {name: fit({name: 1}).std_error ** 2 - plain.std_error**2 for name in names}
        table = pd.DataFrame(terms).clip(0).assign(error=plain.coef - truth / rows[inputs].std())
        table = table.dropna()  # Noise can leave a sparse column out of the model.
        table["held"] = holds(table, error_model.COEFFICIENTS.constants)
        yield from table.assign(model="coefficients").to_dict("records")


def reach(figures: pd.DataFrame, constants: Any) -> np.ndarray:
    return Z_90 * np.sqrt(sum(figures[name] * each for name, each in constants.items()).to_numpy())


def holds(figures: pd.DataFrame, constants: Any) -> np.ndarray:
    return np.abs(figures.error.to_numpy()) <= reach(figures, constants)


def fitted_constants(figures: pd.DataFrame, model: ErrorModel) -> dict[str, float]:
    errors, unit = np.abs(figures.error.to_numpy()), reach(figures, model.constants) + 1e-300

    def constants(logs: np.ndarray) -> dict[str, float]:
        return dict(zip(model.constants, np.exp(logs) * [*model.constants.values()], strict=True))

    def score(logs: np.ndarray) -> float:
        half = reach(figures, constants(logs)) + 1e-9 * unit
        # On the log scale every figure counts alike. Constants that no figure feels stay put.
        missed = np.log(np.maximum(errors / half, 1))
        return float(np.mean(np.log(half / unit) + 10 * missed) + 0.01 * logs @ logs)

    return constants(
        scipy.optimize.minimize(score, np.zeros(len(model.constants)), method="Powell").x
    )


def sketched(rows: pd.DataFrame, epsilon: float | None, seed: int, **options: Any) -> sc.Sketch:
    if epsilon is None:
        return sc.sketch(rows, sc.Spec.from_data(rows, seed=seed, **options))
    sites = [rows[site::SITES] for site in range(SITES)]
    spec = sc.Spec.from_summaries([sc.summarize(each) for each in sites], seed=seed)
    return sc.merge(sc.release(each, spec, epsilon=epsilon) for each in sites)


def measure(folder: Path, kinds: list[str], seeds: range) -> Iterator[pd.DataFrame]:
    for seed, (name, target) in product(seeds, (HELD_OUT | FITTED_ON).items()):
        table = pd.read_parquet(folder / f"{name}.parquet").sample(frac=1, random_state=seed)
        table = table[:MOST_ROWS]
        for epsilon, most, crosstabs in SETTINGS:
            sketch = sketched(table[:most], epsilon, seed, crosstabs=crosstabs)
            rows = table[:most][sketch.spec.timeless.columns]
            setting = f"ε = {epsilon}" if epsilon else "exact" if crosstabs else "no cross-tabs"
            labels = {"table": name, "setting": setting + (f", {most:,} rows" if most else "")}
            figures = {
                "queries": query_figures(rows, sketch, seed),
                "risks": risk_figures(rows, sketch, seed, target) if crosstabs else [],
                "coefficients": coefficient_figures(rows, sketch, seed, target)
                if crosstabs
                else [],
            }
            yield pd.DataFrame(figure | labels for kind in kinds for figure in figures[kind])


def report(runs: pd.DataFrame) -> None:
    for model in MODELS:
        if (figures := runs[runs.model == model.name]).empty:
            continue
        found = fitted_constants(figures[figures.table.isin(FITTED_ON)], model)
        print(f"{model.name}: the constants in use, those fitted, and % held without each.")
        print_table(
            ["term", "in use", "fitted", "without"],
            (
                [name, f"{used:.3g}", f"{found[name]:.3g}", f"{100 * without.mean():.0f}"]
                for name, used in model.constants.items()
                for without in [holds(figures, {**model.constants, name: 0})]
            ),
        )
        print("Intervals that hold in %: as they are given / with the fitted constants.")
        figures = figures.assign(fitted=holds(figures, found), held=figures.held.astype(float))
        groups = {name: figures.table == name for name in FITTED_ON | HELD_OUT}
        groups["held out"] = figures.table.isin(HELD_OUT)
        print_table(
            ["setting", *groups],
            (
                [setting]
                + [
                    "{:.0f} / {:.0f}".format(
                        *100 * part[chosen[part.index]][["held", "fitted"]].mean()
                    )
                    for chosen in groups.values()
                ]
                for setting, part in figures.groupby("setting", sort=False)
            ),
        )


def main() -> None:
    kinds = ["queries", "risks", "coefficients"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--save", type=Path, help="Write every figure to this CSV file.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    tables = []
    for figures in measure(given.data, given.kinds, range(given.seeds)):
        tables.append(figures)
        if given.save:
            pd.concat(tables).to_csv(given.save, index=False)
    report(pd.concat(tables, ignore_index=True))


if __name__ == "__main__":
    main()

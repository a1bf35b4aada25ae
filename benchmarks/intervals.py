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
from contextlib import contextmanager, suppress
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


def risk_tasks(rows: pd.DataFrame, seed: int, target: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each task whose risk is estimated, on random columns. A name may end in a variant."""
    rng = np.random.default_rng(seed)
    numbers = [name for name in rows.select_dtypes("number") if rows[name].nunique() > 20]
    for turn, width in enumerate((len(numbers), 5, 4, 3)):
        columns = rng.permutation(numbers)[:width].tolist()
        on, (outcome, *inputs) = {"columns": columns}, columns
        number = {"target": outcome, "columns": inputs if turn else None}
        classes = number | {"target": f'"{outcome}" > {rows[outcome].median()}'}
        yield "kmeans", {"k": int(rng.choice([3, 6, 10, 20])), **on}
        yield "kmedians", {"k": int(rng.choice([3, 8])), **on}
        yield "quantiles", on
        yield "dictionary", {"k": 4, **on}
        for shape in ("full", "diagonal"):
            yield f"gmm, {shape}", {"k": int(rng.choice([2, 4, 8])), "covariance": shape, **on}
        if len(positive := [name for name in columns if rows[name].min() >= 0]) > 2:
            yield "nmf", {"k": 2, "columns": positive, "standardize": True}
        yield "linear", {"loss": "absolute", **number}
        yield "mlp", {"epochs": 8, **number}
        yield "boosted, numbers", {"trees": 40, **number}
        yield "boosted, classes", {"trees": 40, **classes}
        yield "classifier", {"loss": ("logistic", "hinge")[turn % 2], **classes}
        counts = turn % 2 and rows[outcome].min() >= 0
        yield "glm", {"family": "poisson", **number} if counts else classes
    yield f"boosted, {'numbers' if target in numbers else 'classes'}", {"target": target}


def risk_figures(rows: pd.DataFrame, sketch: sc.Sketch, seed: int, target: str) -> Iterator[Figure]:
    for task, options in risk_tasks(rows, seed, target):
        with recorded_terms() as calls, suppress(sc.TaskError):  # Noise can hide a class.
            model = sc.decode(sketch, task.split(",")[0], seed=seed, **options)
            risk, truth = model.risk, sc.risk(rows, model).estimate
            unit = 1 if model.task == "gmm" else truth
            # The lower end's terms come first. Each end answers for the errors on its side.
            ends = [call for call in calls if call["model"].startswith("risks")]
            yield ends[truth > risk.estimate] | {
                "task": task,
                "error": risk.estimate - truth,
                "held": risk.low <= truth <= risk.high,
                "relative error": abs(risk.estimate - truth) / unit,
                "below": (risk.estimate - risk.low) / unit,
                "above": (risk.high - risk.estimate) / unit,
            }


def coefficient_figures(
    rows: pd.DataFrame, sketch: sc.Sketch, seed: int, target: str
) -> Iterator[Figure]:
    """Yield logistic coefficients. A term is what it alone adds to their squared errors."""
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(seed)
    numbers = [name for name in rows.select_dtypes("number") if rows[name].nunique() > 20]
    numbers = [name for name in numbers if rows[name].notna().all()]
    levels = {name: rows[name].value_counts() for name in rows.select_dtypes(exclude="number")}
    categories = [name for name, n in levels.items() if n.min() > 50 and n.sum() == len(rows)]
    for _ in range(3):
        outcome, *inputs = rng.choice(numbers, min(4, len(numbers)), replace=False).tolist()
        if not 0.1 < (is_high := rows[outcome] > (middle := rows[outcome].median())).mean() < 0.9:
            continue
        inputs += rng.permutation(categories)[:1].tolist()

        def fit(constants: dict[str, float]) -> pd.DataFrame:
            with patch.dict(error_model.COEFFICIENTS.constants, constants, clear=True):
                options = {"target": f'"{outcome}" > {middle}', "columns": inputs}  # noqa: B023
                return sc.decode(sketch, "glm", seed=seed, **options).summary()[1:]

        plain, names = fit({"gap": 0}), list(error_model.COEFFICIENTS.constants)
        design = pd.get_dummies(rows[inputs], prefix_sep="=", dtype=float)
        design = design[plain.index.intersection(design.columns)]
        scaled = (design - design.mean()) / design.std()
        truth = LogisticRegression(C=1e9, tol=1e-8, max_iter=999).fit(scaled, is_high).coef_[0]
        terms = {name: fit({name: 1}).std_error ** 2 - plain.std_error**2 for name in names}
        table = pd.DataFrame(terms).clip(0).assign(error=plain.coef - truth / design.std())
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


def measure(folder: Path, kinds: list[str], seeds: range, most_rows: int) -> Iterator[pd.DataFrame]:
    for seed, (name, target) in product(seeds, (HELD_OUT | FITTED_ON).items()):
        table = pd.read_parquet(folder / f"{name}.parquet").sample(frac=1, random_state=seed)
        table = table[:most_rows].select_dtypes(exclude="datetimetz")
        for epsilon, most, crosstabs in SETTINGS:
            sketch = sketched(table[:most], epsilon, seed, crosstabs=crosstabs)
            rows = table[:most][sketch.spec.timeless.columns]
            setting = f"ε = {epsilon}" if epsilon else "exact" if crosstabs else "no cross-tabs"
            labels = {"table": name, "setting": setting + (f", {most:,} rows" if most else "")}
            figures = {
                "queries": query_figures(rows, sketch, seed),
                "risks": risk_figures(rows, sketch, seed, target),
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


def report_tasks(runs: pd.DataFrame) -> None:
    print("Risks on the held-out tables: exact sketches, the others, and by setting.")
    print("Sizes are medians, relative to the risk or in nats.")
    risks = runs[runs.task.notna() & runs.table.isin(HELD_OUT)].astype({"held": float})
    sizes = ["relative error", "below", "above"]
    summary = {"table": "size", "held": "mean", **dict.fromkeys(sizes, "median")}
    exact = risks.setting == "exact"
    for part, key in ((risks[exact], "task"), (risks[~exact], "task"), (risks, "setting")):
        print_table([key, "runs", *[*summary][1:]], part.groupby(key).agg(summary).itertuples())


def main() -> None:
    kinds = ["queries", "risks", "coefficients"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--rows", type=int, default=MOST_ROWS, help="The most rows of a table.")
    parser.add_argument("--save", type=Path, help="Write every figure to this CSV file.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    tables = []
    for figures in measure(given.data, given.kinds, range(given.seeds), given.rows):
        tables.append(figures)
        if given.save:
            pd.concat(tables).to_csv(given.save, index=False)
    report(runs := pd.concat(tables, ignore_index=True))
    if "risks" in given.kinds:
        report_tasks(runs)


if __name__ == "__main__":
    main()

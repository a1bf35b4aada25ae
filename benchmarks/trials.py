"""One sketch of one table, and each task fitted from it, from all rows and from a sample."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

import sketchcore as sc
from benchmarks import datasets
from benchmarks.hard_tables import GENERATORS
from benchmarks.peers import boosted_trees, fit_peer

# Some hard tables are hard because of these.
KEEP_SENTINELS = sc.ReadOptions(not_na=[999_999, -9999])

Task = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class Trial:
    """`pilot` distorts the rows that the spec is made from: (x − mean) · factor + shift."""

    section: str
    table: str
    tasks: list[Task]
    size: int = 2048
    by: str | None = None
    pilot: tuple[float, float] = field(default=(1.0, 0.0))


def _tables(folder: Path, table: str, by: str | None, seed: int) -> list[pd.DataFrame]:
    if table in GENERATORS:
        arrays = GENERATORS[table](np.random.default_rng(seed))
        return [pd.DataFrame(array).add_prefix("x") for array in arrays]
    return [datasets.load(folder, table, *([by] if by else []))] * 2


def _split(rows: pd.DataFrame, held_out: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows to fit on and to score on. Only predictors can gain by overfitting."""
    test = np.random.default_rng(0).random(len(rows)) < 0.25
    return (rows[~test], rows[test]) if held_out else (rows, rows)


def _loss(rows: pd.DataFrame, model: Any, target: str | None) -> float:
    """Return the exact risk; for a classifier, its error rate."""
    risk = sc.risk(rows, model, target=None if isinstance(model, sc.Model | dict) else target)
    return risk.estimate if risk.accuracy is None else 1 - risk.accuracy


def peer_loss(
    folder: Path,
    table: str,
    by: str | None,
    data_seed: int,
    task: Task,
    sample: tuple[int, int] | None,
) -> float:
    """Return the loss of a fit on all rows, or on a sample given by its size and seed."""
    name, options = task
    train, test = _split(_tables(folder, table, by, data_seed)[1], "target" in options)
    rows = datasets.uniform_sample(train, *sample) if sample else train
    model = fit_peer(rows, train, name, options, sample[1] if sample else 0)
    return _loss(test, model, options.get("target"))


def _fit(sketch: sc.Sketch, name: str, options: dict[str, Any]) -> tuple[Any, sc.Risk]:
    if name.startswith("tree"):
        trees = boosted_trees(name == "tree classifier", 0)
        model = sc.coreset(sketch).fit(trees, options["target"])
        return model, sc.risk(sketch, model, target=options["target"])
    if name == "classifier":
        options = {"loss": options["loss"]}
    model = sc.decode(sketch, name, **options)
    return model, model.risk.copy_with(warnings=model.warnings)


def _centres_found(folder: Path, table: str, model: sc.Model) -> float:
    """Count the true centres that are some fitted centre's nearest."""
    if table not in ("s1", "birch1"):
        return np.nan
    true = datasets.load(folder, f"{table}_centres").to_numpy()
    return len(set(pairwise_distances_argmin(model.centers, true)))


def _label(task: Task) -> str:
    name, options = task
    shown = (f"k={v}" if key == "k" else v for key, v in options.items() if key != "target")
    return " ".join([name, *(each for each in shown if isinstance(each, str))])


def run_trial(
    folder: Path, trial: Trial, seed: int, peer: Callable[..., float]
) -> Iterator[dict[str, Any]]:
    warnings.simplefilter("ignore")
    data_seed = seed if trial.table in GENERATORS else 0
    pilot, rows = _tables(folder, trial.table, trial.by, data_seed)
    held_out = "target" in trial.tasks[0][1]
    pilot, (train, test) = _split(pilot, held_out)[0], _split(rows, held_out)
    if trial.pilot != (1.0, 0.0):
        pilot = (
            pilot.mean() + (pilot - pilot.mean()) * trial.pilot[0] + trial.pilot[1] * pilot.std()
        )
    spec = sc.Spec.from_data(pilot, by=trial.by, size=trial.size, seed=seed, read=KEEP_SENTINELS)
    sketch = sc.sketch(train, spec)
    labelled = train.astype({trial.by: "category"}) if trial.by else train
    sample_rows = datasets.same_bytes_rows(labelled, len(sketch.to_bytes()))
    for task in trial.tasks:
        name, options = task
        began = time.perf_counter()
        model, risk = _fit(sketch, name, options)
        seconds, target = time.perf_counter() - began, options.get("target")
        case = (folder, trial.table, trial.by, data_seed, task)
        yield {
            "section": trial.section,
            "table": trial.table,
            "task": _label(task),
            "size": trial.size,
            "seed": seed,
            "seconds": seconds,
            "sketch": _loss(test, model, target),
            "full": peer(*case, None),
            "sample": peer(*case, (sample_rows, seed)),
            "truth": sc.risk(train, model, target=target if "tree" in name else None).estimate,
            "estimate": risk.estimate,
            "low": risk.low,
            "high": risk.high,
            "warned": bool(risk.warnings),
            "found": _centres_found(folder, trial.table, model),
        }

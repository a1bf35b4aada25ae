"""Refined models of real tables, split into sites that differ, beside fits on the pooled rows.

    python -m benchmarks.refinement DATA_FOLDER [--only TABLE ...] [--tasks TASK ...] [--cache DIR]

Each pass is one update a site, sent as its file, and one step. No pass is spent on checking the
last step. The task `rounds` uses a service instead, with its defaults. Times are CPU seconds, so
other work does not sway them.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Memory
from sklearn.cluster import KMeans
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import sketchcore as sc
from benchmarks import datasets
from benchmarks.crosstabs import TARGETS, peer_score, read, split, typed
from benchmarks.report import print_table, verdict
from sketchcore_service import Client
from tests.samples import design_for
from tests.service.servers import served

# Each value of this column is a site. A number is cut into thirds.
SITES = {
    "adult": "age",
    "diamonds": "cut",
    "flights": "origin",
    "beijing_air": "station",
    "california_housing": "latitude",
    "magic_gamma": "fDist",
}
# Each GLM's target, family and any columns that it leaves out.
GLMS = {
    "adult": [("income", "binomial", ["native_country"]), ("hours_per_week", "poisson", [])],
    "diamonds": [("price", "gaussian", []), ("cut = 'Ideal'", "binomial", [])],
    "flights": [("arr_delay", "gaussian", ["dest"]), ("arr_delay > 15", "binomial", ["dest"])],
    "beijing_air": [("PM2.5", "gaussian", []), ('"PM2.5" > 150', "binomial", [])],
    "california_housing": [
        ("median_house_value", "gaussian", []),
        ("housing_median_age", "poisson", []),
    ],
    "magic_gamma": [("class", "binomial", [])],
}
CONDITIONS = {
    "cut = 'Ideal'": ("cut", lambda values: values == "Ideal"),
    "arr_delay > 15": ("arr_delay", lambda values: values > 15),
    '"PM2.5" > 150': ("PM2.5", lambda values: values > 150),
}
COMPONENTS = 10
TIMED_ROWS = 200_000


def cpu_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        began = time.process_time()
        action()
        times.append(time.process_time() - began)
    return min(times)


@dataclass
class Consortium:
    """A table's training rows by site, and their merged sketch. It notes what each pass costs."""

    folder: Path
    name: str
    seed: int
    memory: Memory
    passes: list[dict[str, object]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rows, self.test = split(read(self.folder, self.name))
        self.target, keys = TARGETS[self.name], self.rows[SITES[self.name]]
        keys = pd.qcut(keys, 3) if pd.api.types.is_numeric_dtype(keys) else keys
        self.sites = [site for _, site in self.rows.groupby(keys, observed=True)]
        spec = sc.Spec.from_data(self.rows, target=self.target, seed=self.seed)
        self.sketch = sc.merge([sc.sketch(site, spec) for site in self.sites])

    def refined(self, model: sc.Model, passes: int) -> list[sc.Model]:
        """Return the model after 0, 1, ... passes."""
        models, largest = [model], 0
        for _ in range(passes):
            if models[-1].refinement and models[-1].refinement.converged:
                models.append(models[-1])
                continue
            files = [sc.update(site, models[-1]).to_bytes() for site in self.sites]
            total, scored = sum(map(sc.Update.from_bytes, files)), models[-1]
            largest = max(largest, len(total.to_bytes()), *map(len, files))
            models.append(sc.refine(self.sketch, scored, total))
        rows = self.rows.sample(TIMED_ROWS, replace=True, random_state=0)
        ratio = cpu_seconds(lambda: sc.update(rows, scored)) / cpu_seconds(
            lambda: scored.predict(rows)
        )
        last, first = sc.risk(self.rows, models[-1]).estimate, models[-1].refinement.losses[0]
        slack, risk = 1e-9 * abs(last), models[-1].risk
        self.passes.append(
            {
                "task": model.task,
                "KB": largest / 1000,
                "time over predict's": ratio,
                "rejected": models[-1].refinement.rejected,
                "worse": last > first + slack,
                "outside its interval": not risk.low - slack <= last <= risk.high + slack,
            }
        )
        return models


def stations_mean_error(folder: Path, columns: list[str]) -> float:
    """Return the held-out RMSE of the mean of the stations' own LightGBM models."""
    train, test = (each.dropna(subset="PM2.5") for each in typed(folder, "beijing_air", columns))
    inputs, predictions = [name for name in columns if name != "PM2.5"], []
    for _, site in train.groupby("station", observed=True):
        trees = lightgbm.LGBMRegressor(n_estimators=200, verbose=-1, n_jobs=1)
        predictions.append(trees.fit(site[inputs], site["PM2.5"]).predict(test[inputs]))
    return float(np.sqrt(np.mean((np.mean(predictions, axis=0) - test["PM2.5"]) ** 2)))


def held_out_score(pool: Consortium, model: sc.Model) -> float:
    """Return the AUC or R² on the held-out rows that have the target, and that the model scores."""
    test = pool.test.dropna(subset=pool.target)
    predicted = model.predict_proba(test)[:, 1] if model.classes else model.predict(test)
    truth, predicted = test[pool.target][~np.isnan(predicted)], predicted[~np.isnan(predicted)]
    if model.classes:
        return roc_auc_score(truth == model.classes[1], predicted)
    return r2_score(truth, predicted)


def boosted(pool: Consortium) -> Iterator[dict[str, object]]:
    case = pool.folder, pool.name, pool.sketch.spec.columns
    size = datasets.same_bytes_rows(typed(*case)[0], len(pool.sketch.to_bytes()))
    best = pool.memory.cache(peer_score)(*case, None)
    sample = np.mean([pool.memory.cache(peer_score)(*case, (size, seed)) for seed in range(3)])
    run = {"all rows": best, "sample": sample}
    for passes, model in enumerate(pool.refined(sc.decode(pool.sketch, "boosted"), 3)):
        run[f"{passes} passes"] = score = held_out_score(pool, model)
    run["gap closed"] = (score - sample) / (best - sample)
    if pool.name == "beijing_air":
        theirs = pool.memory.cache(stations_mean_error)(pool.folder, case[2])
        run["RMSE over the stations' mean's"] = sc.risk(pool.test, model).estimate ** 0.5 / theirs
    yield run


def pooled_glm(truth: pd.Series, design: pd.DataFrame, family: str) -> tuple[pd.Series, pd.Series]:
    fit = sm.GLM(truth, design, getattr(sm.families, family.title())()).fit(tol=1e-10, maxiter=30)
    return fit.params, fit.bse


def glm_options(pool: Consortium) -> Iterator[dict[str, object]]:
    for target, family, unused in GLMS[pool.name]:
        column = CONDITIONS.get(target, [target])[0]
        columns = [name for name in pool.sketch.spec.columns if name not in (column, *unused)]
        yield {"target": target, "family": family, "columns": columns}


def statsmodels_fit(pool: Consortium, model: sc.GlmModel) -> tuple[pd.Series, pd.Series]:
    """Return the pooled rows' coefficients and errors, less the terms that separate, or nearly."""
    column, test = CONDITIONS.get(model.target, (model.target, None))
    rows = pool.rows.dropna(subset=column)
    truth = test(rows[column]) if test else rows[column]
    truth = truth == model.classes[1] if model.classes and not test else truth
    design = design_for(model, rows)
    coef, errors = pool.memory.cache(pooled_glm)(truth * 1.0, design, model.family)
    unit = design.std().where(design.nunique() > 2, 1).mask(design.std() == 0, 0)
    finite = coef.index[(errors * unit < 2) | (model.family == "gaussian")]
    return coef[finite], errors[finite]


def glm(pool: Consortium) -> Iterator[dict[str, object]]:
    for options in glm_options(pool):
        first = sc.decode(pool.sketch, "glm", **options)
        last = pool.refined(first, 30)[-1]  # As by default, until it converges.
        coef, errors = statsmodels_fit(pool, last)
        finite = coef.index
        before, after = first.summary().loc[finite], last.summary().loc[finite]
        yield {
            "model": f"{last.family}: {last.target}",
            "passes": last.refinement.passes,
            "terms": len(finite),
            "separated": len(last.terms) + 1 - len(finite),
            "held at first": coef.between(before.low, before.high).mean(),
            "widened by": (before.std_error / errors).median(),
            "errors off at first": ((before.coef - coef) / errors).abs().max(),
            "errors off": ((after.coef - coef) / errors).abs().max(),
            "standard errors off, %": 100 * (after.std_error / errors - 1).abs().max(),
        }


def clustered(pool: Consortium) -> tuple[list[str], np.ndarray]:
    """Return the numeric columns, and their rows as a model sees them."""
    columns = [column.name for column in pool.sketch.spec.encoding.numbers]
    model = sc.decode(pool.sketch, "pca", columns=columns)
    return columns, model.to_sklearn()[0].transform(pool.rows.dropna(subset=columns)) / model.scale


def peer_kmeans(points: np.ndarray, k: int) -> float:
    return KMeans(k, n_init=3, random_state=0).fit(points).inertia_ / len(points)


def peer_mixture(points: np.ndarray) -> float:
    return -GaussianMixture(COMPONENTS, reg_covar=1e-4, random_state=0).fit(points).score(points)


def kmeans(pool: Consortium) -> Iterator[dict[str, object]]:
    columns, points = clustered(pool)
    for k in (25, 100):
        peer = pool.memory.cache(peer_kmeans)(points.round(6), k)
        models = pool.refined(sc.decode(pool.sketch, "kmeans", k=k, columns=columns), 2)
        ratios = [sc.risk(pool.rows, model).estimate / peer for model in models]
        yield {"k": k, **{f"{passes} passes": ratio for passes, ratio in enumerate(ratios)}}


def gmm(pool: Consortium) -> Iterator[dict[str, object]]:
    columns, points = clustered(pool)
    models = pool.refined(sc.decode(pool.sketch, "gmm", k=COMPONENTS, columns=columns), 2)
    peer = pool.memory.cache(peer_mixture)(points.round(6)) + np.log(models[0].scale).sum()
    gaps = [sc.risk(pool.rows, model).estimate - peer for model in models]
    yield {f"{passes} passes": gap for passes, gap in enumerate(gaps)}


def others(pool: Consortium) -> Iterator[dict[str, object]]:
    """The tasks with no target of their own: the loss after each pass, over the decoded model's."""
    is_number = pd.api.types.is_numeric_dtype(pool.rows[pool.target])
    line = ("linear", {"loss": "absolute"}) if is_number else ("classifier", {"loss": "hinge"})
    for task, options in (line, ("mlp", {})):
        models = pool.refined(sc.decode(pool.sketch, task, target=pool.target, **options), 3)
        losses = [sc.risk(pool.rows, model).estimate for model in models]
        yield {"task": task, **{f"{at} passes": loss / losses[0] for at, loss in enumerate(losses)}}


def rounds(pool: Consortium) -> Iterator[dict[str, object]]:
    """Masked rounds through a service, which is sent only releases at the default ε."""
    sites, spec = {f"site{at}": rows for at, rows in enumerate(pool.sites)}, pool.sketch.spec
    with TemporaryDirectory() as store, served(store) as service, Client(service.url) as client:
        collection = client.create("pool", spec)
        for site, rows in sites.items():
            collection.push(sc.release(rows, spec, epsilon=8), site=site)

        def refined(first: sc.Model) -> sc.Model:
            id = collection.start_refinement(first).id
            with ThreadPoolExecutor(len(sites)) as threads:
                answers = [
                    threads.submit(collection.send_updates, rows, site=site, id=id, tell=len)
                    for site, rows in sites.items()
                ]
                failed = wait(answers, return_when=FIRST_EXCEPTION).not_done
                if failed:
                    collection.cancel_refinement(id)
                return min(answers, key=lambda answer: answer in failed).result()

        for options in glm_options(pool):
            model = refined(collection.decode("glm", **options))
            coef, errors = statsmodels_fit(pool, model)
            table = model.summary().loc[coef.index]
            yield {
                "model": f"{model.family}: {model.target}",
                "rounds": len(model.refinement.rounds),
                "too few rows": len(model.refinement.left_out),
                "errors off": ((table.coef - coef) / errors).abs().max(),
                "standard errors off, %": 100 * (table.std_error / errors - 1).abs().max(),
            }
        columns, points = clustered(pool)
        peer = pool.memory.cache(peer_kmeans)(points.round(6), 25)
        for first, score in (
            (collection.decode("boosted"), partial(held_out_score, pool)),
            (collection.decode("kmeans", k=25, columns=columns), partial(inertia, pool, peer)),
        ):
            last = refined(first)
            yield {
                "model": first.task,
                "rounds": len(last.refinement.rounds),
                "too few rows": sum(last.refinement.merged.values()),
                "at first": score(first),
                "refined": score(last),
            }


def inertia(pool: Consortium, peer: float, model: sc.KMeansModel) -> float:
    """Return the error over the peer's, in the units of the rows and not of a noisy sketch."""
    scale = sc.decode(pool.sketch, "pca", columns=model.columns).scale
    return sc.risk(pool.rows, model.copy_with(scale=scale)).estimate / peer


def verdicts(tables: dict[str, pd.DataFrame], passes: pd.DataFrame) -> Iterator[bool]:
    if (table := tables.get("boosted")) is not None:
        yield verdict(
            "boosted, gap closed on the median table", table["gap closed"].median(), low=0.85
        )
        yield verdict("boosted, least gap closed", table["gap closed"].min(), low=0.65)
        if (stations := "RMSE over the stations' mean's") in table:
            yield verdict(f"boosted, {stations}", table[stations].max(), high=1)
    if (table := tables.get("glm")) is not None:
        held = np.average(table["held at first"], weights=table.terms)
        yield verdict("glm, 95% intervals that hold the pooled fit with no pass", held, low=0.95)
        yield verdict(
            "glm, coefficients off, in standard errors", table["errors off"].max(), high=0.01
        )
        yield verdict(
            "glm, standard errors off, %", table["standard errors off, %"].max(), high=0.1
        )
    if (table := tables.get("kmeans")) is not None:
        for k, most in ((25, 1.002), (100, 1.02)):
            yield verdict(
                f"k-means, k = {k}, worst", table["2 passes"][table.k == k].max(), high=most
            )
    if (table := tables.get("gmm")) is not None:
        yield verdict("mixture, nats behind EM, worst", table["2 passes"].max(), high=0.05)
    if (table := tables.get("rounds")) is not None:
        yield verdict("rounds, glm's coefficients off", table["errors off"].max(), high=0.01)
    if passes.empty:
        return
    yield verdict("largest update, KB", passes.KB.max(), high=200)
    yield verdict("slowest pass over predict", passes["time over predict's"].max(), high=2)
    yield verdict("refined models that are worse than they began", passes.worse.sum(), high=0)


def main() -> None:
    tasks = {task.__name__: task for task in (boosted, glm, kmeans, gmm, others, rounds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", help="A folder that keeps the peers' results between runs.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    memory, passes = Memory(arguments.cache, verbose=0), []
    runs: dict[str, list[dict[str, object]]] = {task: [] for task in arguments.tasks}
    with threadpool_limits(1):
        for name in arguments.only:
            pool = Consortium(arguments.data, name, arguments.seed, memory, passes)
            for task, found in runs.items():
                for run in tasks[task](pool):
                    found.append({"table": name, **run})
                    print(task, found[-1], *passes[-1:], file=sys.stderr, flush=True)
    tables = {task: pd.DataFrame(found) for task, found in runs.items()}
    costs = pd.DataFrame(passes)
    worst = {"KB": "max", "time over predict's": "max"}
    if passes:
        totals = {name: worst.get(name, "sum") for name in costs.columns[1:]}
        tables["passes"] = costs.groupby("task").agg(totals).reset_index()
    for title, table in tables.items():
        print(title)
        print_table(list(table.columns), table.itertuples(index=False))
    sys.exit(not all(list(verdicts(tables, costs))))


if __name__ == "__main__":
    main()

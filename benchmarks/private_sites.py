"""What five sites' releases give under the defaults: a spec from summaries, and ε = 8.

    python -m benchmarks.private_sites DATA_FOLDER [--runs 3]

Four fifths of adult are dealt to the sites, the older people more often to the later ones. The rest
score the trees. The last figure is for generated patients at ε = 1. The noise cannot be seeded.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import sketchcore as sc
from benchmarks.crosstabs import boosted_score, read, split
from benchmarks.patients import SITES, patients
from benchmarks.privacy import Clustering, K
from benchmarks.questions import MAIN, cases, outcomes, scored
from benchmarks.report import verdict


def releases(table: pd.DataFrame, epsilon: float = 8, **options: object) -> list[sc.Sketch]:
    sites = [rows for _, rows in table.groupby("site")]
    spec = sc.Spec.from_summaries(map(sc.summarize, sites), **options)
    return [sc.release(rows, spec, epsilon=epsilon) for rows in sites]


def held_by_site(
    table: pd.DataFrame, pool: sc.Sketch, column: str, where: str = "site IS NOT NULL"
) -> list[bool]:
    """Say whether each interval of a mean by site holds. That of an invented site does not."""
    sql = f'SELECT site, avg("{column}") AS mean FROM t WHERE {where} GROUP BY site'
    answer = sc.query(pool, sql).to_pandas().set_index("site")
    truth = table.groupby("site")[column].mean().reindex(answer.index)
    return truth.between(answer.mean_low, answer.mean_high).tolist()


def coverage(figures: pd.DataFrame) -> float:
    return figures.held[figures.function.isin(MAIN)].mean()


def measure(table: pd.DataFrame, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    order = (table.age + rng.normal(0, 30, len(table))).rank(method="first") - 1
    train, test = split(table.assign(site=np.array(SITES)[(5 * order // len(table)).astype(int)]))
    each = releases(train, seed=seed)
    pool, own = sc.merge(each), seed % len(SITES)
    pooled = scored(pd.DataFrame(outcomes(train, pool, 100, seed)))
    alone = scored(pd.DataFrame(outcomes(train[train.site == SITES[own]], each[own], 50, seed)))
    by_site = [
        held
        for case in islice(cases(train.drop(columns="site"), "level", rng), 20)
        for held in held_by_site(train[case.chosen], pool, case.x, case.where)
    ]
    counts = pooled[(pooled["shape"] == "two") & (pooled.function == "count")]
    centres = sc.decode(pool, "kmeans", k=K).centers
    trees = sc.decode(pool, "boosted", target="income")
    # A row of a level that the trees have no rule for gets the mean score.
    scores = pd.Series(trees.predict_proba(test)[:, 1])
    auc = roc_auc_score(test.income == trees.classes[1], scores.fillna(scores.mean()))
    labelled = dict.fromkeys(train.select_dtypes(exclude="number"), "category")
    typed = pd.concat([train, test]).astype(labelled)
    best = boosted_score(typed[: len(train)], np.ones(len(train)), typed[len(train) :], "income")
    clinics = patients(6311, seed)
    noisy = sc.merge(releases(clinics, 1, seed=seed))
    numbers = clinics.select_dtypes("number")
    return {
        "median error of two-condition counts, %": counts.error.median(),
        "k-means, error over scikit-learn's": Clustering(train.select_dtypes("number")).ratio(
            centres
        ),
        "trees, AUC below that of all rows": best - auc,
        "intervals that hold, pool": coverage(pooled),
        "intervals that hold, one site's release": coverage(alone),
        "intervals that hold, GROUP BY site": np.mean(by_site),
        "the same, patients at ε = 1": np.mean([held_by_site(clinics, noisy, n) for n in numbers]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    runs = pd.DataFrame(measure(read(given.data, "adult"), seed) for seed in range(given.runs))
    print(runs.T.round(4).to_string(header=False), end="\n\n")
    limits = [{"high": 1}, {"high": 1.02}, {"high": 0.015}, *[{"low": 0.85, "high": 0.97}] * 4]
    met = [
        verdict(name, runs[name].mean(), **ends) for name, ends in zip(runs, limits, strict=True)
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

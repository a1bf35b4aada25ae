"""Quality of private releases against epsilon, sites and rows, beside diffprivlib.

    python -m benchmarks.privacy DATA_FOLDER [--peer PYTHON] [--runs 3] [--epsilons 0.3 1 3]

A 2% pilot is treated as public and makes the spec; the other rows are private. The noise cannot be
seeded, so figures move a little from run to run.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min

import sketchcore as sc
from benchmarks.datasets import load
from benchmarks.report import print_table, verdict

SITES = (1, 10)
ROWS = (3_000, 30_000)
K = 10


class Trial:
    """One split of a table into a public pilot and private rows, in a random order."""

    def __init__(self, table, seed, by=None):
        shuffled = table.sample(frac=1, random_state=seed)
        pilot, self.private = shuffled[: len(table) // 50], shuffled[len(table) // 50 :]
        self.spec = sc.Spec.from_data(pilot, by=by, public=True, seed=seed)
        bounds = {column.name: column.bounds for column in self.spec.inputs}
        self.clipped = self.private.assign(
            **{name: self.private[name].clip(*ends) for name, ends in bounds.items()}
        )

    def release(self, epsilon, sites=1, rows=None):
        held = self.private[:rows]
        return sum(sc.release(held[at::sites], self.spec, epsilon=epsilon) for at in range(sites))

    def covered(self, model, rows=None):
        """Say whether a model's interval holds its exact risk on the clipped rows."""
        return model.risk.low <= sc.risk(self.clipped[:rows], model).estimate <= model.risk.high

    def peer(self, python, epsilons, **more):
        """Return diffprivlib's parameters for each epsilon, in the spec's standardised units."""
        spec = self.spec
        rows = (self.clipped[spec.columns].to_numpy() - spec.centre) / spec.scale
        bounds = (spec.encoding.bounds[:, spec.encoding.shown] - spec.centre) / spec.scale
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.npz")
            np.savez(path, rows=rows, bounds=bounds, epsilons=epsilons, **more)
            command = [python, Path(__file__).with_name("privacy_peer.py"), path]
            printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return zip(epsilons, np.array(json.loads(printed)), strict=True)


class Clustering:
    """The k-means error of any centres on a whole table, over scikit-learn's own."""

    def __init__(self, table):
        self.mean, self.deviation = table.mean().to_numpy(), table.std(ddof=0).to_numpy()
        self.rows = (table.to_numpy() - self.mean) / self.deviation
        self.best = KMeans(K, n_init=10, random_state=0).fit(self.rows).inertia_

    def ratio(self, centres):
        scaled = (centres - self.mean) / self.deviation
        return (pairwise_distances_argmin_min(self.rows, scaled)[1] ** 2).sum() / self.best


def clustering(table, score, given, coverage):
    found = defaultdict(list)
    for seed in range(given.runs):
        trial = Trial(table, seed)
        for epsilon in given.epsilons:
            for sites in SITES:
                model = sc.decode(trial.release(epsilon, sites), "kmeans", k=K)
                found[epsilon, sites].append(score.ratio(model.centers))
                coverage.append(trial.covered(model))
        for epsilon, centres in trial.peer(given.peer, given.epsilons, k=K) if given.peer else ():
            found[epsilon, "peer"].append(
                score.ratio(centres * trial.spec.scale + trial.spec.centre)
            )
    return found


def classification(table, given, coverage):
    """Return the points of test accuracy lost against scikit-learn on all the training rows."""
    found = defaultdict(list)
    for seed in range(given.runs):
        test = table.sample(frac=0.2, random_state=seed)
        train = table.drop(test.index)
        trial = Trial(train, seed, by="label")
        spec = trial.spec
        fit_on, test_on = (
            (rows[spec.columns] - spec.centre) / spec.scale for rows in (train, test)
        )
        full = LogisticRegression().fit(fit_on, train.label).score(test_on, test.label)
        for epsilon in given.epsilons:
            for sites in SITES:
                model = sc.decode(trial.release(epsilon, sites), "classifier")
                found[epsilon, sites].append(100 * (full - sc.risk(test, model).accuracy))
                coverage.append(trial.covered(model))
        second = train.label.max()
        labels = trial.private.label == second
        lines = trial.peer(given.peer, given.epsilons, labels=labels) if given.peer else ()
        for epsilon, line in lines:
            right = (test_on @ line[:-1] + line[-1] > 0) == (test.label == second)
            found[epsilon, "peer"].append(100 * (full - right.mean()))
    return found


def show(title, found):
    """Print the median and the worst run."""
    epsilons, columns = (list(dict.fromkeys(each)) for each in zip(*found, strict=True))
    print(title)
    print_table(
        ["ε", *("diffprivlib" if who == "peer" else f"{who} site(s)" for who in columns)],
        (
            [e, *(f"{np.median(found[e, w]):.3f} ({max(found[e, w]):.3f})" for w in columns)]
            for e in epsilons
        ),
    )


def by_rows(table, score, given, coverage):
    """Print k-means and least squares against the number of rows. A † marks a noise warning."""
    inputs, target = table.drop(columns="arr_delay"), table.arr_delay
    best = np.mean((LinearRegression().fit(inputs, target).predict(inputs) - target) ** 2)
    trials, lines = [Trial(table, seed) for seed in range(given.runs)], []
    for rows in (*ROWS, len(trials[0].private)):
        line = [f"{rows:,}"]
        for epsilon in given.epsilons:
            found = []
            for trial in trials:
                private = trial.release(epsilon, rows=rows)
                models = (
                    sc.decode(private, "kmeans", k=K),
                    sc.decode(private, "linear", target=target.name),
                )
                coverage += [trial.covered(model, rows) for model in models]
                ratios = score.ratio(models[0].centers), sc.risk(table, models[1]).estimate / best
                warned = ("privacy noise" in " ".join(model.warnings).lower() for model in models)
                found.append([*ratios, *warned])
            ratios, warned = np.median(found, axis=0).reshape(2, 2)
            line.append(
                " / ".join(
                    f"{r:.3f}{'†' * (w > 0.5)}"
                    for r, w in zip(ratios, warned.tolist(), strict=True)
                )
            )
        lines.append(line)
    print("flights, k-means / least squares: error over scikit-learn's on the whole table")
    print_table(["rows", *(f"ε = {each:g}" for each in given.epsilons)], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", metavar="PYTHON", help="An interpreter that has diffprivlib.")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--epsilons", type=float, nargs="+", default=[0.1, 0.3, 1, 3, 10])
    given = parser.parse_args()
    given.epsilons = sorted({1.0, *given.epsilons})
    warnings.simplefilter("ignore", sc.SketchWarning)
    met, coverage = [], []
    for name in ("flights", "skin"):
        table = load(given.folder, name)
        score = Clustering(table)
        found = clustering(table, score, given, coverage)
        show(f"{name}, k-means: error over scikit-learn's", found)
        met.append(verdict(f"{name}, k-means at ε = 1, worst run", max(found[1, 1]), high=1.03))
        if name == "flights":
            by_rows(table, score, given, coverage)
    found = classification(load(given.folder, "skin", "label"), given, coverage)
    show("skin, logistic regression: points of accuracy lost", found)
    met.append(verdict("skin, points lost at ε = 1, worst run", max(found[1, 1]), high=1))
    print(f"{sum(coverage)} of {len(coverage)} risk intervals hold the exact risk.")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

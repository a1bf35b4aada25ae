"""How well sketches compare on real tables: false alarms, power, distances, regions and time.

python -m benchmarks.comparison DATA_FOLDER [PART ...] [--runs N]
"""

from __future__ import annotations

import argparse
import sys
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import ot
import pandas as pd
from scipy.spatial.distance import cdist, pdist
from scipy.stats import ks_2samp

import sketchcore as sc
from benchmarks.datasets import load
from benchmarks.report import print_table, seconds, verdict

LEVEL = 0.05
TRANSPORTED = 2000


def halves(table, sizes, rng):
    """Return two disjoint random subsets."""
    rows = table.iloc[rng.choice(len(table), sum(sizes), replace=False)]
    return rows[: sizes[0]].copy(), rows[sizes[0] :].copy()


def compared(spec, sides, **options):
    return sc.compare(*(sc.sketch(side, spec) for side in sides), **options)


def calibration(folder, runs=200):
    """Count false alarms between random subsets of one table, plain and private."""
    table, rng, met = load(folder, "flights"), np.random.default_rng(0), []
    spec = sc.Spec.from_data(table)
    allowed = 0.015 * runs, 0.095 * runs
    for sizes in ((500, 5000), (5000, 5000)):
        flagged = sum(compared(spec, halves(table, sizes, rng)).drift for _ in range(runs))
        met.append(verdict(f"flights, {sizes} rows: flagged of {runs}", flagged, *allowed))
    return met


def private(folder, runs=200):
    table, rng = load(folder, "flights"), np.random.default_rng(0)
    pilot, table = halves(table, (len(table) // 50, len(table) * 49 // 50), rng)
    spec, flagged = sc.Spec.from_data(pilot, public=True), 0
    for _ in range(runs):
        sides = halves(table, (20_000, 20_000), rng)
        flagged += sc.compare(*(sc.release(side, spec, epsilon=1) for side in sides)).drift
    claim = f"flights, 20,000 rows a side at epsilon 1: flagged of {runs}"
    return [verdict(claim, flagged, 0.015 * runs, 0.095 * runs)]


def permutation_mmd(first, second, rng, permutations=199):
    """Return the p-value of the Gaussian MMD test on all rows, at the median bandwidth."""
    rows = pd.concat([first, second])
    rows = ((rows - rows.mean()) / rows.std()).to_numpy()
    rows = (rows / np.median(pdist(rows[:1000]))).astype(np.float32)
    signs = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    signs = np.column_stack([signs, *(rng.permutation(signs) for _ in range(permutations))])
    signs, halved, squares = signs.astype(np.float32), (rows**2).sum(axis=1) / 2, 0
    for part in np.array_split(np.arange(len(rows)), 40):
        kernel = np.exp(np.maximum(rows[part] @ rows.T - halved[part, None] - halved, -30))
        squares += (signs[part] * (kernel @ signs)).sum(axis=0)
    return np.mean(squares >= squares[0])


def columnwise_ks(first, second):
    tests = ks_2samp(first, second, method="asymp")
    return tests.pvalue.min() * first.shape[1]


def shuffled(share):
    def change(side, rng):
        rows = side.index[: round(share * len(side))]
        side.loc[rows, "fWidth"] = rng.permutation(side.loc[rows, "fWidth"])

    return change


def shifted(deviations):
    def change(side, _):
        side["fDist"] += deviations * side["fDist"].std()

    return change


def power(folder, runs=20):
    """Compare with tests that see the rows, on magic_gamma at 5,000 rows a side."""
    table, rng = load(folder, "magic_gamma"), np.random.default_rng(0)
    changes = {
        "fWidth shuffled": shuffled(1),
        "fWidth shuffled in 20% of rows": shuffled(0.2),
        "fDist shifted by 0.1 sd": shifted(0.1),
    }
    rates = {}
    for name, change in changes.items():
        found = []
        for seed in range(runs):
            first, second = halves(table, (5000, 5000), rng)
            change(second, rng)
            ours = compared(sc.Spec.from_data(table, seed=seed), (first, second)).p_value
            found.append([ours, permutation_mmd(first, second, rng), columnwise_ks(first, second)])
        rates[name] = np.mean(np.array(found) <= LEVEL, axis=0)
    header = ["Change", "Sketches", "Permutation MMD", "Per-column KS"]
    print_table(header, ([name, *rate] for name, rate in rates.items()))
    places = []
    for seed in range(max(1, runs // 4)):
        first, second = halves(table, (5000, 5000), rng)
        shuffled(1)(second, rng)
        result = compared(sc.Spec.from_data(table, seed=seed), (first, second), explain=True)
        places.append(1 + [each.column for each in result.explanation.columns].index("fWidth"))
    return [
        verdict("share of shuffles flagged", rates["fWidth shuffled"][0], 0.95),
        verdict(f"worst rank of fWidth in {len(places)} runs", max(places), high=2),
    ]


def between_rows(spec, sides, rng, order):
    first, second = (
        (rng.choice(side.to_numpy(), TRANSPORTED, replace=False) - spec.centre) / spec.scale
        for side in sides
    )
    return ot.emd2([], [], cdist(first, second) ** order, numItermax=10**7) ** (1 / order)


def distances(folder, runs=5):
    """Hold the W2 estimate against the median of POT's on several samples of rows."""
    table, rng = load(folder, "flights", "origin", "month"), np.random.default_rng(0)
    rows = table.drop(columns=["origin", "month"])
    spec, lines = sc.Spec.from_data(rows), []
    pairs = {"origin": combinations(("EWR", "JFK", "LGA"), 2), "month": ((1, 7), (2, 3), (9, 12))}
    for column, chosen in pairs.items():
        parts = dict(iter(rows.groupby(table[column])))
        sketches = {label: sc.sketch(part, spec) for label, part in parts.items()}
        for one, other in chosen:
            w2 = sc.compare(sketches[one], sketches[other], explain=True).wasserstein.w2
            exact = [between_rows(spec, (parts[one], parts[other]), rng, 2) for _ in range(runs)]
            figures = w2.lower, w2.upper, w2.noise_floor, w2.estimate, np.median(exact)
            spread = f"{min(exact):.2f} to {max(exact):.2f}"
            lines.append([f"{column} {one}, {other}", *figures, spread, figures[3] / figures[4]])
    header = ["Pair", "Lower", "Upper", "Floor", "Estimate", "POT on rows", "Its range", "Ratio"]
    print_table(header, lines)
    return [verdict("worst error of W2", max(abs(line[-1] - 1) for line in lines), high=0.15)]


def regions(folder, runs=2):
    """Move 2% of one side's rows to a place, tightly or loosely, and look for them."""
    table, rng, lines = load(folder, "flights"), np.random.default_rng(0), []
    spec = sc.Spec.from_data(table)
    places = {
        "among the rows": [1200, 60, -20, 250, 600],
        "beside them": [300, 150, 140, 480, 3500],
        "far out": [1500, 900, 30, 100, 700],
    }
    for name, place in places.items():
        for spread in np.linspace(0.05, 0.3, runs):
            first, second = halves(table, (50_000, 50_000), rng)
            second = second.astype(float)
            second.iloc[:1000] = np.rint(place + spread * spec.scale * rng.normal(size=(1000, 5)))
            found = compared(spec, (first, second), explain=True).explanation.regions[0]
            at = dict(zip(table, place, strict=True))
            holds = all(low <= at[column] <= high for column, (low, high) in found.ranges.items())
            lines.append([name, float(spread), holds, found.change])
    print_table(["Place", "Spread (sd)", "In the first region", "Share gained"], lines)
    factors = [max(line[3] / 0.02, 0.02 / max(line[3], 1e-9)) for line in lines]
    return [
        verdict("places missed", sum(not line[2] for line in lines), high=0),
        verdict("worst factor in the share", max(factors), high=1.5),
    ]


def tightness(folder, runs=5):
    """Divide each bound by POT's exact distance between 1,000 flights from two airports."""
    table, rng, ratios = load(folder, "flights", "origin"), np.random.default_rng(0), {}
    setups = [(["distance"], kernel) for kernel in ("laplace", "gaussian")]
    setups += [(list(table)[:5], kernel) for kernel in ("paired", "sliced", "gaussian")]
    for (columns, kernel), seed in ((setup, seed) for setup in setups for seed in range(runs)):
        spec = sc.Spec.from_data(table, columns, kernel=kernel, seed=seed)
        sides = [table[table.origin == at].sample(1000, random_state=rng) for at in ("JFK", "LGA")]
        first, second = ((side[columns].to_numpy() - spec.centre) / spec.scale for side in sides)
        exact = {
            "w1": ot.emd2([], [], cdist(first, second), numItermax=10**7),
            "w2": ot.emd2([], [], cdist(first, second) ** 2, numItermax=10**7) ** 0.5,
            "sliced_w1": ot.sliced_wasserstein_distance(first, second, None, None, 500, 1, seed=0),
        }
        for bound in compared(spec, sides).bounds:
            if bound.value is not None:
                by_width = ratios.setdefault((bound.side, bound.name, bound.distance), {})
                by_width.setdefault(len(columns), []).append(bound.value / exact[bound.distance])
    print_table(
        ["Side", "Bound", "Of", "1 column", "5 columns"],
        (
            [*key, *(np.median(found[width]) if width in found else "-" for width in (1, 5))]
            for key, found in sorted(ratios.items())
        ),
    )
    violations = sum(
        ratio > 1 if side == "lower" else ratio < 1
        for (side, *_), found in ratios.items()
        for ratio in np.concatenate(list(found.values()))
    )
    return [verdict("bounds violated", violations, high=0)]


def timing(folder, runs=3):
    met = []
    for name, rows in (("flights", 1000), ("flights", 150_000), ("pendigits", 5000)):
        table = load(folder, name)
        first, second = halves(table, (rows, rows), np.random.default_rng(0))
        second.iloc[:, 0] = second.iloc[:, 0] * 2
        spec = sc.Spec.from_data(table)
        sides = sc.sketch(first, spec), sc.sketch(second, spec)
        quick = seconds(lambda sides=sides: sc.compare(*sides), runs)
        met.append(verdict(f"{name}, {rows:,} rows: test and bounds, seconds", quick, high=0.5))
        full = seconds(lambda sides=sides: sc.compare(*sides, explain=True))
        met.append(verdict(f"{name}, {rows:,} rows: explanation, seconds", full, high=15))
    return met


PARTS = (calibration, private, power, distances, regions, tightness, timing)


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", help=f"Some of: {', '.join(parts)}.")
    parser.add_argument("--runs", type=int, help="Repeats, in place of each part's own number.")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    runs = [given.runs] if given.runs else []
    met = [all(parts[name](given.folder, *runs)) for name in given.parts or parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""Tries to read a site's rows back from all that a service stores or serves.

    python -m benchmarks.readback [DATA_FOLDER] [--runs 3]

It starts a service of its own on loopback. An admin makes the default spec from a pilot, and a site
pushes other rows under its token: by default, and then with `exact`. The attacker has a reader's
token and the store's files. A row is read back if a guess has its rarest level, and is within 0.15
deviation of it in every number. Held-out rows, which nobody pushed, show what chance gives. The
tables are generated patients and, with DATA_FOLDER, adult and diamonds.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

import sketchcore as sc
from benchmarks.patients import patients
from benchmarks.report import print_table, verdict
from sketchcore.storage import Store
from sketchcore_service import Client, RemoteCollection, Selection, Settings
from sketchcore_service.server.app import serving

NEAR, FAR = 0.15, 2.5
SITE = Selection(sites="site")


@dataclass
class Trial:
    """A pilot, a site's rows and as many held-out ones. `level` names a column of rare levels."""

    pilot: pd.DataFrame
    members: pd.DataFrame
    outsiders: pd.DataFrame
    level: str
    late: int  # So many of the site's rows are pushed afterwards, one at a time.

    @classmethod
    def of(cls, table: pd.DataFrame, level: str, rows: int = 367, late: int = 10) -> Trial:
        ends = rows + late, 2 * (rows + late)
        return cls(table[ends[1] :], table[: ends[0]], table[ends[0] : ends[1]], level, late)

    @property
    def numbers(self) -> list[str]:
        return list(self.pilot.select_dtypes("number"))

    def scores(self, rows: pd.DataFrame) -> np.ndarray:
        pilot = self.pilot[self.numbers]
        return ((rows[self.numbers].astype(float) - pilot.mean()) / pilot.std()).to_numpy()

    def first(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[: -self.late]

    def last(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[-self.late :]

    def alone(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self.first(rows).drop_duplicates(self.level, keep=False)

    def rare(self, rows: pd.DataFrame) -> pd.DataFrame:
        first = self.first(rows)
        is_far = (np.abs(self.scores(first)) > FAR).any(axis=1)
        return first[is_far | first.index.isin(self.alone(rows).index)]

    def read_back(self, rows: pd.DataFrame, guesses: pd.DataFrame) -> int:
        """Count the rows that some guess is near. A gap in a row is matched by anything."""
        scores, found = self.scores(guesses), 0
        for row, level in zip(self.scores(rows), rows[self.level], strict=True):
            near = ((np.abs(scores - row) <= NEAR) | np.isnan(row)).all(axis=1)
            found += (
                near & (guesses[self.level] == level if self.level in guesses else True)
            ).any()
        return int(found)


def stored_sketches(store: Path, spec: sc.Spec) -> Iterator[sc.Sketch]:
    for path in filter(Path.is_file, store.rglob("*")):
        with suppress(sc.SketchFileError):
            yield sc.Sketch.from_bytes(path.read_bytes(), spec)


def by_queries(trial: Trial, pool: RemoteCollection) -> pd.DataFrame:
    means = ", ".join(f'avg("{name}") AS "{name}"' for name in trial.numbers)
    return pool.query(f'SELECT "{trial.level}", {means} FROM t GROUP BY 1', SITE).to_pandas()


def totals(trial: Trial, pool: RemoteCollection) -> pd.Series:
    described = pool.describe().to_pandas().loc[trial.numbers]
    return described["count"] * described["mean"]


def attack(trial: Trial, *, exact: bool, **options: object) -> dict[str, tuple[int, int, int, int]]:
    """Return, for each attack, the site's rows read back and tried, and the same of held-out."""
    spec = sc.Spec.from_data(trial.pilot, **options)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "store")
        tokens = Store(str(root)).tokens
        admin, reader = (tokens.create(role)[0] for role in ("admin", "reader"))
        with serving(Settings(store=str(root), port=0)) as url, Client(url, admin) as owner:
            owner.create("pool", spec, allow_exact=exact)
            secret = Store(str(root)).tokens.create("site", collection="pool", site="site")[0]
            with Client(url, secret) as site, Client(url, reader) as attacker:
                pool, how = attacker.collection("pool"), {"site": "site", "exact": exact}

                def push(rows: pd.DataFrame, name: str) -> None:
                    site.collection("pool").push(rows, id=name, outbox=Path(folder, "out"), **how)

                push(trial.first(trial.members), "first")
                stored = [sc.coreset(each).to_pandas() for each in stored_sketches(root, spec)]
                guesses = {
                    "coreset of the stored files": (trial.rare, pd.concat(stored)),
                    "served coreset": (trial.rare, pool.coreset(SITE).to_pandas()),
                    "queries on rare levels": (trial.alone, by_queries(trial, pool)),
                }
                sums = [totals(trial, pool)]
                for at in range(trial.late):
                    push(trial.last(trial.members)[at : at + 1], f"late-{at}")
                    sums.append(totals(trial, pool))
                guesses["differences"] = trial.last, pd.DataFrame(sums).diff()[1:]
    return {
        name: tuple(
            figure
            for rows in map(targets, (trial.members, trial.outsiders))
            for figure in (trial.read_back(rows, guessed), len(rows))
        )
        for name, (targets, guessed) in guesses.items()
    }


def chance(found: int, tried: int, found_out: int, tried_out: int) -> float:
    """Return the p-value of doing so much better on the site's rows than on held-out ones."""
    counts = [[found, tried - found], [found_out, tried_out - found_out]]
    return float(fisher_exact(counts, alternative="greater").pvalue)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sc.SketchWarning)
    tables = [(patients(6000, 0).drop(columns="site"), "diagnosis")]
    for name, level in (
        {"adult": "native_country", "diamonds": "clarity"}.items() if given.data else ()
    ):
        tables.append((pd.read_parquet(given.data / f"{name}.parquet"), level))
    met, lines = [], []
    for exact in (False, True):
        runs = [
            attack(Trial.of(table.sample(6000, random_state=seed), level), exact=exact)
            for table, level in tables
            for seed in range(given.runs)
        ]
        for name in runs[0]:
            counts = np.sum([run[name] for run in runs], axis=0).tolist()
            label = f"{'exact' if exact else 'default'}: {name}"
            lines.append([label, "{} of {}".format(*counts), "{2} of {3}".format(*counts)])
            limit = {"high": 0.001} if exact else {"low": 0.01}
            met.append(verdict(f"{label}, p-value", chance(*counts), **limit))
    print_table(["attack", "the site's rows read back", "held-out rows"], lines)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

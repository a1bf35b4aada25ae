"""A year of flights under a spec that grows from January, beside one from the whole year.

`air_time` comes in April, `dest` is renamed in June, and a carrier is new in September.

    python -m benchmarks.extension DATA_FOLDER
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

import sketchcore as sc
from sketchcore_service import Client, Settings
from sketchcore_service.server.app import serving

NEW_CARRIER = "ZZ"
NUMBERS = ["dep_time", "dep_delay", "arr_delay", "distance", "hour", "day", "air_time"]


def changing_year(folder):
    """Return each month's file as it would arrive."""
    rows = pd.read_parquet(folder / "flights.parquet")
    rows.loc[(rows.month >= 9) & (rows.carrier == "YV") & (rows.day < 8), "carrier"] = NEW_CARRIER
    months = [month for _, month in rows.groupby("month")]
    months[:3] = [month.drop(columns="air_time") for month in months[:3]]
    months[5:] = [month.rename(columns={"dest": "destination"}) for month in months[5:]]
    return months


def grown(months):
    """Push each month to a service, as its admin."""
    with (
        tempfile.TemporaryDirectory() as store,
        serving(Settings(store=store, port=0, no_auth=True)) as url,
        Client(url) as client,
    ):
        pool = client.create("flights", sc.Spec.from_data(months[0]))
        for number, rows in enumerate(months, 1):
            if number == 6:
                pool.extend(rename={"dest": "destination"})
            print(number, *pool.push(rows, site="all", id=str(number)).extended, sep="; ")
        return pool.sketch()


def conditions(rows, rng, count):
    for _ in range(count):
        name = rng.choice([*NUMBERS, "carrier", "origin", "destination"])
        if name in NUMBERS:
            yield name, f"{name} > {rows[name].quantile(rng.uniform(0.1, 0.8)) + 0.5}"
        else:
            yield name, f"{name} == '{rows[name].iloc[rng.integers(len(rows))]}'"


def counts(sketch, rows, pairs):
    """Return each count's relative error, and whether its interval holds."""
    found = []
    for condition in pairs:
        if (truth := len(rows.query(condition))) >= 200:
            ((value, low, high),) = sc.query(sketch, f"SELECT count(*) WHERE {condition}").rows
            found.append((abs(value / truth - 1), low <= truth <= high))
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    months = changing_year(parser.parse_args().folder)
    rows = pd.concat([month.rename(columns={"dest": "destination"}) for month in months])
    warnings.simplefilter("ignore", sc.SketchWarning)
    sketches = {"grown": grown(months), "whole year": sc.sketch(rows, sc.Spec.from_data(rows))}

    total = sketches["grown"]
    table, truth = sc.describe(total).to_pandas(), rows.select_dtypes("number").describe().T
    exact = ["count", "mean", "std", "min", "max"]
    print("versions:", len(total.spec.lineage) + 1, " wide bins:", len(total.pooled.wide_bins))
    print(
        "describe equals pandas:",
        np.allclose(table.loc[truth.index, exact].astype(float), truth[exact]),
    )
    for name in ("carrier", "origin", "destination"):
        answer = sc.query(total, f"SELECT {name}, count(*) GROUP BY 1")
        is_equal = {row[0]: row[1] for row in answer.rows} == rows[name].value_counts().to_dict()
        print(f"counts by {name} equal pandas: {is_equal} ({answer.kind})")

    rng = np.random.default_rng(0)
    drawn = zip(conditions(rows, rng, 400), conditions(rows, rng, 400), strict=True)
    pairs = [f"{first} and {second}" for (a, first), (b, second) in drawn if a != b]
    monthly = {
        month: [f"month == {month} and {each}" for _, each in conditions(rows, rng, 40)]
        for month in range(1, 13)
    }
    columns = [name for name in truth.index if name not in ("year", "air_time")]
    complete = rows[columns].dropna()
    scaled = (complete - complete.mean()) / complete.std()
    best = KMeans(10, n_init=3, random_state=0).fit(scaled).inertia_
    for name, sketch in sketches.items():
        errors, held = counts(sketch, rows, pairs).T
        by_month = [counts(sketch, rows, each) for each in monthly.values()]
        centres = (
            sc.decode(sketch, "kmeans", k=10, columns=columns).centers - complete.mean().to_numpy()
        ) / complete.std().to_numpy()
        loss = np.min([((scaled - centre) ** 2).sum(axis=1) for centre in centres], axis=0).sum()
        print(
            f"{name}: {len(sketch.to_bytes()) / 1e3:.0f} KB; two conditions: median error "
            f"{np.median(errors):.3%}, mean {errors.mean():.3%}, held {held.mean():.0%}; "
            "within a month: mean error "
            f"{np.concatenate(by_month)[:, 0].mean():.3%}, worst month held "
            f"{min(each[:, 1].mean() for each in by_month):.0%}; k-means {loss / best:.4f}"
        )
        july = sc.query(sketch, "SELECT avg(dep_delay) WHERE month = 7").rows[0]
        print(
            "  July's mean delay:",
            np.round(july, 2),
            round(rows[rows.month == 7].dep_delay.mean(), 2),
        )


if __name__ == "__main__":
    main()

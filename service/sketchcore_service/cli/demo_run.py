"""The whole path on made-up data: three sites sketch and push, and the service decodes."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore_service.cli.demo_data import COLUMNS, LABEL, SITES, TIME, trips
from sketchcore_service.client import Client, RemoteCollection

COLLECTION = "bikes"
CLUSTERS = 6


class Outcome(NamedTuple):
    """One task's mean loss: as the service gives it, on the rows, and for scikit-learn's model."""

    task: str
    estimated: sc.Risk
    exact: float
    reference: float


def fill(client: Client, folder: Path, rows: int, say: Callable[[str], None]) -> RemoteCollection:
    """Write each site's table to `folder`, and push its daily sketches to a new collection."""
    files = {site: folder / f"{site}.parquet" for site in SITES}
    for site, file in files.items():
        trips(site, rows).to_parquet(file)
    say(f"Made up {rows:,} bike trips in three towns: {', '.join(files)}.")
    summaries = [sc.summarize(file, COLUMNS) for file in files.values()]
    spec = sc.Spec.from_summaries(summaries, by=LABEL)
    collection = client.create(COLLECTION, spec)
    say("Agreed on a spec from the sites' summaries. No row leaves a site.")
    with workers.connect() as dask:
        for site, file in files.items():
            days = workers.sketch_by_time(file, spec, column=TIME, period="day", client=dask)
            receipt = collection.push_periods(days, site=site)
            say(f"{site}: sketched {receipt.count:,} rows on Dask, and pushed {len(days)} days.")
    return collection


def contest(collection: RemoteCollection, folder: Path) -> list[Outcome]:
    """Decode and evaluate over HTTP, and fit scikit-learn on the pooled rows."""
    from sklearn.cluster import KMeans
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.metrics import log_loss, mean_squared_error

    rows = pd.read_parquet(folder)
    table = rows[COLUMNS]
    scaled = ((table - table.mean()) / table.std(ddof=0)).to_numpy()
    inputs, minutes, riders = table.drop(columns="minutes"), table["minutes"], rows[LABEL]
    contests = {
        f"k-means, k = {CLUSTERS}": (
            collection.decode("kmeans", k=CLUSTERS),
            KMeans(CLUSTERS, n_init=10, random_state=0).fit(scaled).inertia_ / len(rows),
        ),
        "member or visitor": (
            collection.decode("classifier"),
            log_loss(riders, LogisticRegression().fit(scaled, riders).predict_proba(scaled)),
        ),
        "minutes, linear": (
            collection.decode("linear", target="minutes"),
            mean_squared_error(minutes, LinearRegression().fit(inputs, minutes).predict(inputs)),
        ),
    }
    return [
        Outcome(task, collection.risk(model), sc.risk(rows, model).estimate, float(reference))
        for task, (model, reference) in contests.items()
    ]

"""The whole product at work: three made-up sites sketch and push, and the service decodes.

The rows are trips on hire bikes in three towns, which differ and drift.
"""

import signal
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import typer

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore_service import server
from sketchcore_service.cli.console import (
    note,
    show_table,
)
from sketchcore_service.client import Client, RemoteCollection

COLLECTION = "bikes"
CLUSTERS = 6
COLUMNS = ["hour", "km", "minutes", "climb_m", "stops"]
LABEL, TIME = "rider", "started"
FIRST_DAY, DAYS = pd.Timestamp("2025-03-01", tz="UTC"), 90

# For each kind of trip: its hour, that hour's spread, km, km/h, stops a km, and share of members.
_KINDS = pd.DataFrame(
    {
        "to work": (8.0, 0.8, 4.5, 16.0, 0.9, 0.92),
        "home": (17.5, 1.0, 4.5, 14.0, 1.1, 0.88),
        "errand": (12.5, 1.6, 1.4, 11.0, 1.6, 0.60),
        "outing": (13.5, 1.8, 11.0, 11.0, 0.3, 0.15),
        "night out": (22.0, 0.7, 2.4, 12.0, 0.5, 0.35),
    },
    index=["hour", "spread", "km", "speed", "stops", "members"],
).T
_WEEKEND = np.array([0.6, 0.6, 1.1, 1.5, 1.4])

# For each site: its share of all trips, metres of climb a km, and the mix of the kinds of trip.
SITES = {
    "campus": (0.25, 4.0, [0.15, 0.15, 0.40, 0.05, 0.25]),
    "harbour": (0.45, 3.0, [0.30, 0.28, 0.15, 0.20, 0.07]),
    "hills": (0.30, 19.0, [0.32, 0.30, 0.18, 0.15, 0.05]),
}
ELECTRIC_FROM = 60


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Leave the service and its web page running.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="By default, any free port.")
    ] = None,
    rows: Annotated[
        int, typer.Option(min=50_000, max=10_000_000, help="Rows of all three sites together.")
    ] = 300_000,
) -> None:
    """Sketch three made-up sites, and hold the service's models against scikit-learn's.

    Nothing is downloaded, and nothing is left on disk.
    """
    # Being told to stop then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="sketchcore-demo-") as folder:
        (data := Path(folder, "data")).mkdir()
        settings = server.Settings(
            store=str(Path(folder, "store")), data_root=str(data), port=port or 0
        )
        with server.serving(settings) as url, Client(url) as client:
            note(f"Started the service on {url}.")
            collection = _push_sites(client, data, rows)
            total = collection.sketch()
            kilobytes = len(total.to_bytes()) // 1000
            note(f"Merged: {total.count:,} rows in a sketch of {kilobytes} KB. Decoding over HTTP.")
            outcomes = _score_tasks(collection, data)
            print("\nMean loss per row of each model decoded from the sketch; lower is better.\n")
            show_table(
                ["task", "service says", "90% interval", "on the rows", "scikit-learn", "ratio"],
                (
                    [
                        *(task, round(risk.estimate, 4)),
                        "exact" if risk.kind == "exact" else f"{risk.low:.4f} to {risk.high:.4f}",
                        *(round(exact, 4), round(reference, 4), f"{exact / reference:.4f}"),
                    ]
                    for task, risk, exact, reference in outcomes
                ),
            )
            print("\nscikit-learn was fitted on the pooled rows, which the service never saw.")
            if serve:
                _keep_serving(url)


def _keep_serving(url: str) -> None:
    with suppress(KeyboardInterrupt):
        print(f"\nServing on {url} until Ctrl-C. Open it in a browser.", flush=True)
        while True:
            time.sleep(3600)


class Outcome(NamedTuple):
    """One task's mean loss: as the service gives it, on the rows, and for scikit-learn's model."""

    task: str
    estimated: sc.Risk
    exact: float
    reference: float


def _push_sites(client: Client, folder: Path, rows: int) -> RemoteCollection:
    """Write each site's table to `folder`, and push its daily sketches to a new collection."""
    files = {site: folder / f"{site}.parquet" for site in SITES}
    for site, file in files.items():
        trips(site, rows).to_parquet(file)
    note(f"Made up {rows:,} bike trips in three towns: {', '.join(files)}.")
    summaries = [sc.summarize(file, COLUMNS) for file in files.values()]
    spec = sc.Spec.from_summaries(summaries, by=LABEL)
    collection = client.create(COLLECTION, spec)
    note("Agreed on a spec from the sites' summaries. No row leaves a site.")
    with workers.connect() as dask:
        for site, file in files.items():
            days = workers.sketch_by_time(file, spec, column=TIME, period="day", client=dask)
            receipt = collection.push_periods(days, site=site)
            note(f"{site}: sketched {receipt.count:,} rows on Dask, and pushed {len(days)} days.")
    return collection


def _score_tasks(collection: RemoteCollection, folder: Path) -> list[Outcome]:
    """Decode and evaluate over HTTP, and fit scikit-learn on the pooled rows."""
    from sklearn.cluster import KMeans
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.metrics import log_loss, mean_squared_error

    rows = pd.read_parquet(folder)
    table = rows[COLUMNS]
    scaled = ((table - table.mean()) / table.std(ddof=0)).to_numpy()
    inputs, minutes, riders = table.drop(columns="minutes"), table["minutes"], rows[LABEL]
    fits = {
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
        for task, (model, reference) in fits.items()
    ]


def trips(site: str, rows_in_all: int) -> pd.DataFrame:
    """Return one site's trips. In the last month, electric bikes spread through "hills"."""
    share, slope, mix = SITES[site]
    rng = np.random.default_rng(list(SITES).index(site))
    count = round(share * rows_in_all)
    day = np.sort(rng.integers(DAYS, size=count))
    weekend = (FIRST_DAY.day_of_week + day) % 7 >= 5
    odds = np.where(weekend[:, None], _WEEKEND, 1) * mix
    # Spells of fine weather last a few days, and bring more outings.
    weather = np.convolve(rng.normal(size=DAYS), np.ones(4) / 2, "same")
    odds[:, _KINDS.index.get_loc("outing")] *= np.exp(0.1 * weather[day])
    kind = _KINDS.iloc[(np.log(odds) + rng.gumbel(size=odds.shape)).argmax(axis=1)]
    hour, spread, km, speed, stops, members = kind.to_numpy().T

    def varied(spread: float) -> np.ndarray:
        return np.asarray(np.exp(spread * rng.normal(size=count).clip(-2.5, 2.5)))

    uptake = np.clip((day - ELECTRIC_FROM + 1) / 15, 0, 0.8) if site == "hills" else 0
    electric = rng.random(count) < uptake
    hour = (hour + spread * rng.normal(size=count)).clip(0, 23.99)
    km = km * varied(0.2) * np.where(electric, 1.4, 1)
    climb = km * slope * varied(0.15)
    stops = rng.binomial(12, (stops * km / 12).clip(0, 0.9))
    riding = 60 * km / speed * np.where(electric, 0.6, 1) + np.where(electric, 0, 0.05 * climb)
    return pd.DataFrame(
        {
            TIME: FIRST_DAY + pd.to_timedelta((86_400 * day + 3600 * hour).round(), "s"),
            "hour": hour.round(2),
            "km": km.round(2),
            "minutes": (riding * varied(0.08) + 0.5 * stops).round(1),
            "climb_m": climb.round(1),
            "stops": stops,
            LABEL: np.where(rng.random(count) < members, "member", "visitor"),
        }
    )

"""The whole product at work: three made-up sites push private releases, and the service answers.

The rows are trips on hire bikes in three towns, which differ and drift.
"""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import sketchcore as sc
from sketchcore.storage import Selection, Store
from sketchcore_service import server
from sketchcore_service.cli.console import note, show_table
from sketchcore_service.client import Client, RemoteCollection
from sketchcore_service.credentials import token_file

COLLECTION = "bikes"
SIZE, CLUSTERS, TREES, PASSES = 512, 6, 100, 2
NUMBERS = ["hour", "km", "minutes", "climb_m", "stops"]
LABEL, TIME, TARGET = "rider", "started", "minutes"
COLUMNS = [*NUMBERS, LABEL]
QUERY = "SELECT rider, avg(minutes) FROM trips WHERE km > 4.2 GROUP BY rider"
FIRST_DAY, DAYS = pd.Timestamp("2025-03-03", tz="UTC"), 7 * 26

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
ELECTRIC_FROM = 7 * 20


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
    ] = 150_000,
) -> None:
    """Sketch three made-up sites, and then query them, refine a model and raise an alarm.

    Nothing is downloaded, and nothing is left on disk.
    """
    # Being told to stop then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="sketchcore-demo-")))
        (data := folder / "data").mkdir()
        settings = server.Settings(store=str(folder / "store"), data_root=str(data), port=port or 0)
        url, store = stack.enter_context(server.serving(settings)), Store(settings.store)
        if first := server.find_first_token(store):
            stack.callback(token_file(first.id).unlink)
        secret = first.secret if first else store.tokens.create("admin")[0]
        files = {site: data / f"{site}.parquet" for site in SITES}
        for site, file in files.items():
            trips(site, rows).to_parquet(file)
        note(f"Made up {rows:,} bike trips in three towns, and started the service on {url}.")
        summaries = [sc.summarize(file, COLUMNS) for file in files.values()]
        spec = sc.Spec.from_summaries(summaries, target=TARGET, size=SIZE)
        note("Agreed on a spec from the sites' summaries.")
        collection = stack.enter_context(Client(url, secret)).create(COLLECTION, spec)
        at_sites = {}
        for site, file in files.items():
            token, _ = store.tokens.create("site", collection=COLLECTION, site=site)
            at_sites[site] = stack.enter_context(Client(url, token)).collection(COLLECTION)
            sent = at_sites[site].push(
                file, site=site, time_column=TIME, period="week", outbox=folder / site
            )
            note(
                f"{site}: pushed {len(sent.ids)} weekly private releases, at ε = {sent.epsilon:g}."
            )
        total = collection.sketch()
        note(f"Merged: about {total.count:,} rows in {len(total.to_bytes()) // 1000} KB.")
        pooled = pd.read_parquet(data)
        _show_query(collection, pooled)
        _show_models(collection, at_sites, files, pooled)
        _show_alarm(collection)
        if serve:
            _keep_serving(f"{url}/#token={secret}")


def _keep_serving(url: str) -> None:
    with suppress(KeyboardInterrupt):
        print(f"\nServing on {url} until Ctrl-C. Open it in a browser.", flush=True)
        while True:
            time.sleep(3600)


def _show_query(collection: RemoteCollection, pooled: pd.DataFrame) -> None:
    print(f"\n1. A question, answered from the sketch\n\n{QUERY}\n", flush=True)
    exact = pooled.query("km > 4.2").groupby("rider")[TARGET].mean()
    show_table(
        ["rider", "answer", "90% interval", "on the rows"],
        (
            [rider, round(value, 2), f"{low:.2f} to {high:.2f}", round(float(exact[rider]), 2)]
            for rider, value, low, high in collection.query(QUERY).to_pandas().values.tolist()
        ),
    )


def _show_models(
    collection: RemoteCollection,
    at_sites: dict[str, RemoteCollection],
    files: dict[str, Path],
    pooled: pd.DataFrame,
) -> None:
    from sklearn.cluster import KMeans
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.metrics import pairwise_distances_argmin_min

    print("\n2. Models, and their mean loss on the rows (lower is better)\n", flush=True)
    clusters = collection.decode("kmeans", k=CLUSTERS, columns=NUMBERS)
    trees = collection.decode("boosted", trees=TREES)
    id = collection.start_refinement(trees, id="minutes", passes=PASSES).id
    with ThreadPoolExecutor() as sites:
        rounds = [
            sites.submit(
                at_sites[site].send_updates, files[site], site=site, id=id, timeout=600, tell=str
            )
            for site in files
        ]
        refined = [each.result() for each in rounds][-1]

    centre, scale = pooled[NUMBERS].mean().to_numpy(), pooled[NUMBERS].std(ddof=0).to_numpy()
    scaled = (pooled[NUMBERS].to_numpy() - centre) / scale
    inertia = KMeans(CLUSTERS, n_init=10, random_state=0).fit(scaled).inertia_ / len(pooled)
    # The model's own risk is in its own scales, which carry noise.
    centres = (np.array(clusters.model_dump()["centers"]) - centre) / scale
    distances = pairwise_distances_argmin_min(scaled, centres)[1] ** 2
    inputs = pd.get_dummies(pooled[COLUMNS].drop(columns=TARGET))
    # Refining adds trees, and scikit-learn gets as many.
    most = len(refined.model_dump()["trees"])
    boosting = HistGradientBoostingRegressor(max_iter=most, early_stopping=False, random_state=0)
    errors = boosting.fit(inputs, pooled[TARGET]).predict(inputs) - pooled[TARGET]
    peer, rounds_made = np.mean(errors**2), collection.refinement(id).round
    losses = {
        f"k-means, k = {CLUSTERS}": (float(distances.mean()), inertia),
        f"boosted trees for {TARGET}": (sc.risk(pooled, trees).estimate, peer),
        f"the same, refined in {rounds_made} rounds": (sc.risk(pooled, refined).estimate, peer),
    }
    show_table(
        ["model", "sketchcore", "scikit-learn", "ratio"],
        (
            [name, round(ours, 3), round(float(peer), 3), f"{ours / peer:.3f}"]
            for name, (ours, peer) in losses.items()
        ),
    )
    print("\nscikit-learn was fitted on the pooled rows, which the service never saw.")


def _show_alarm(collection: RemoteCollection) -> None:
    print("\n3. A monitor, which holds each site's weeks against its first sixteen\n", flush=True)
    usual, whole = (Selection(end=FIRST_DAY + pd.Timedelta(days=days)) for days in (7 * 16, DAYS))
    collection.save_monitor("weekly", reference=usual, select=whole, by="site")
    alarms = collection.alarms()[::-1]
    lines = []
    for site in SITES:
        own = [alarm for alarm in alarms if alarm.member == site]
        first = f"{own[0].start:%Y-%m-%d}: {own[0].reasons[0].message}" if own else None
        lines.append([site, len(own), first])
    show_table(["site", "alarms", "the first"], lines)
    change = FIRST_DAY + pd.Timedelta(days=ELECTRIC_FROM)
    print(f"\nElectric bikes began to spread through hills on {change:%Y-%m-%d}.")


def trips(site: str, rows_in_all: int) -> pd.DataFrame:
    """Return one site's trips. In the last weeks, electric bikes spread through "hills"."""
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

"""The demo's table: made-up trips on hire bikes in three towns, which differ and drift."""

from __future__ import annotations

import numpy as np
import pandas as pd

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

    uptake = np.clip((day - ELECTRIC_FROM + 1) / 15, 0, 0.8) * (site == "hills")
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

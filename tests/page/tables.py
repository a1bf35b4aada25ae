"""Small tables for the page's tests."""

import numpy as np
import pandas as pd

import sketchcore as sc

COLUMN = "<b>$x$</b> &amp; %{y}"


def two_clusters(seed, shift=0.0, rows=600):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rows, 2)) + 10 * (np.arange(rows) % 2)[:, None] + [shift, 0]
    return pd.DataFrame(points, columns=[COLUMN, "y"])


def small_spec(rows=None, **options):
    """Without cross-tabs, a decode is quick."""
    options = {"size": 32, "extremes": False, "crosstabs": False} | options
    return sc.Spec.from_data(two_clusters(0) if rows is None else rows, **options)


def by_day(days, zone="UTC", shifted=(), rows=100):
    """Rows from 1 March 2025 on, each at one in the morning."""
    dates = pd.date_range("2025-03-01 01:00", periods=days, tz=zone)
    return pd.concat(
        two_clusters(at, 4 * (at in shifted), rows).assign(at=date) for at, date in enumerate(dates)
    )


def csv_of(rows):
    return rows.to_csv(index=False).encode()

"""Small generated tables that many tests share."""

import numpy as np
import pandas as pd


def blobs(rows=6000, width=4, clusters=5, seed=0, spread=0.5):
    """Return well-separated clusters in columns c0, c1, ... of unlike units, and their labels."""
    layout = np.random.default_rng(1234).normal(scale=4, size=(clusters, width))
    rng = np.random.default_rng(seed)
    labels = rng.integers(clusters, size=rows)
    values = layout[labels] + spread * rng.normal(size=(rows, width))
    units = 10.0 ** (np.arange(width) % 3)
    frame = pd.DataFrame(values * units + 50, columns=[f"c{j}" for j in range(width)])
    return frame, labels


def messy(rows=5000, seed=0):
    """Return a table with a skewed column, an integer, a category, a site, gaps and far rows."""
    rng = np.random.default_rng(seed)
    size = rng.choice(["small", "medium", "large"], rows, p=[0.5, 0.3, 0.2])
    weight = rng.normal(10, 2, rows) + 5 * (size == "large")
    frame = pd.DataFrame(
        {
            "weight": weight,
            "price": np.exp(0.2 * weight + rng.normal(0, 0.5, rows)),
            "items": rng.poisson(3, rows),
            "size": size,
            "site": rng.choice(["north", "south", "east"], rows),
        }
    )
    frame.loc[rng.choice(rows, rows // 100, replace=False), "weight"] = np.nan
    frame.loc[rng.choice(rows, 12, replace=False), "price"] = 5000.0
    return frame

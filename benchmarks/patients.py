"""A generated table of patients, with long tails, gaps and rare diagnoses."""

from __future__ import annotations

import numpy as np
import pandas as pd

DIAGNOSES = [f"D{at:02}" for at in range(60)]
SITES = ["east", "harbour", "north", "south", "west"]


def patients(rows: int, seed: int) -> pd.DataFrame:
    """Return patients of five sites, whose mean ages differ by up to twelve years."""
    rng = np.random.default_rng(seed)
    site = rng.integers(len(SITES), size=rows)
    age = np.rint(48 + 3 * site + rng.gamma(2, 6, rows)).clip(max=104).astype(int)
    kappa = np.exp(0.02 * (age - 65) + 0.4 * rng.standard_t(5, rows))
    creatinine = kappa**0.3 * rng.lognormal(0, 0.2, rows)
    died = rng.random(rows) < 1 / (1 + np.exp(1 - 0.1 * (age - 65) - np.log(kappa)))
    odds = 1 / np.arange(1, len(DIAGNOSES) + 1) ** 1.5
    return pd.DataFrame(
        {
            "age": age,
            "kappa": kappa.round(3),
            "lambda": (1.2 * kappa**0.8 * rng.lognormal(0, 0.25, rows)).round(3),
            "creatinine": np.where(rng.random(rows) < 0.1, np.nan, creatinine.round(2)),
            "days": np.where(died, rng.integers(1, 5000, rows), rng.integers(3500, 5200, rows)),
            "cost": rng.lognormal(8, 0.7, rows).round(2),
            "sex": rng.choice(["F", "M"], rows),
            "diagnosis": rng.choice(DIAGNOSES, rows, p=odds / odds.sum()),
            "died": np.where(died, "yes", "no"),
            "site": np.array(SITES)[site],
        }
    )

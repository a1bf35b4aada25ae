"""Small generated tables that many tests share."""

from functools import cache

import numpy as np
import pandas as pd

import sketchcore as sc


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


def shops(rows=4000, seed=0):
    """Return a number, a class and a count that depend on two numbers, a gap and a category."""
    rng = np.random.default_rng(seed)
    age, hours = rng.uniform(20, 70, rows).round(), rng.gamma(4, 2, rows)
    plan, known = rng.choice(3, rows, p=[0.5, 0.3, 0.2]), rng.random(rows) > 0.1
    score = (age - 45) / 20 - np.where(known, hours - 8, -4) / 5 + 0.6 * (plan == 1)
    spend = 10 + 2 * np.sin(age / 6) + np.where(known, hours * plan / 3, -2)
    return pd.DataFrame(
        {
            "age": age,
            "hours": np.where(known, hours, np.nan),
            "plan": np.array(["basic", "plus", "pro"])[plan],
            "noise": rng.normal(size=rows),
            "spend": spend + rng.normal(size=rows),
            "left": np.where(rng.logistic(size=rows) < score, "yes", "no"),
            "visits": rng.poisson(np.exp(0.5 + score / 3)),
        }
    )


def patients(rows, seed=0):
    """Return a trial with an outcome for each family of GLM. A few doses are missing."""
    rng = np.random.default_rng(seed)
    age, arm = rng.normal(60 + seed, 12, rows).round(), rng.choice([*"abc"], rows)
    dose, years = rng.lognormal(0, 0.5, rows), rng.uniform(0.5, 3, rows)
    score = np.sin(age / 15) / 2 + (arm == "b") * (age - 60) / 40 + np.log(dose) / 2 + seed / 10
    return pd.DataFrame(
        {
            "age": age,
            "arm": arm,
            "dose": np.where(rng.random(rows) < 0.02, np.nan, dose),
            "years": years,
            "w": rng.uniform(10, 50, rows),
            "pressure": 120 + 10 * score + rng.normal(0, 5 * dose),
            "died": 1 * (rng.logistic(size=rows) < score),
            "visits": rng.poisson(years * np.exp(score) * rng.gamma(4, 1 / 4, rows)),
            "cost": 500 * years * np.exp(score) * rng.gamma(3, 1 / 3, rows),
        }
    )


def design_for(glm, rows):
    """Return a constant and a GLM's terms, made with pandas alone, for statsmodels to fit."""
    terms = {"(intercept)": 1.0}
    for column in glm.encodings[: len(glm.columns)]:
        values = rows[column.name]
        terms[f"{column.name}=(missing)"] = values.isna()
        if column.levels is None:
            terms[column.name] = values.fillna(column.centre)
        else:
            terms |= {f"{column.name}={level}": values == level for level in column.levels}
            terms[f"{column.name}=(other)"] = values.notna() & ~values.isin(column.levels)
    return pd.DataFrame(
        {name: terms[name] for name in ["(intercept)", *glm.terms]}, rows.index, dtype=float
    )


@cache
def sketched_shops():
    """Return the shops and their sketch, whose coreset is then decoded once for all tests."""
    rows = shops()
    return rows, sc.sketch(rows, sc.Spec.from_data(rows, all_columns=True, target="spend", size=64))

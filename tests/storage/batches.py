"""Small sketches that storage and service tests share."""

from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import sketchcore as sc
from sketchcore.sketching import without_spec


@cache
def spec(**options):
    return sc.Spec.from_ranges({"x": (-6, 6), "y": (-6, 6)}, size=64, **options)


def rows(seed, count=40):
    values = np.random.default_rng(seed).normal(size=(count, 2))
    return pd.DataFrame(values, columns=["x", "y"])


@cache
def batch(seed, count=40):
    return sc.sketch(rows(seed, count), spec())


def stored_file(seed):
    return without_spec(batch(seed).to_bytes())


def pooled(seeds):
    """Return the sketch of these batches' rows, made in one pass."""
    return sc.sketch(pd.concat(map(rows, seeds)), spec())


def rounded_otherwise(seed):
    shuffled = rows(seed).sample(frac=1, random_state=1)
    other = sc.sketch(shuffled[:13], spec()) + sc.sketch(shuffled[13:], spec())
    assert other.to_bytes() != batch(seed).to_bytes()
    return other


def day(number):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)


def files(store, folder):
    """Return the files in each folder of this name in a local store."""
    return sorted(Path(store).glob(f"**/{folder}/*"))

"""The risk of a density as its estimated W₁ distance from the rows."""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.decoding import MAX_POINTS, transport_distance
from sketchcore.errors import TaskError
from sketchcore.evaluation.risks import Risk
from sketchcore.tables import Block
from sketchcore.tasks import MixtureModel


def transport_risk(model: MixtureModel, block: Block, weights: Floats) -> Risk:
    """Transport between samples overstates W₁, by up to what two samples of the model show."""
    points, usable = model._usable(model.encoding, block)
    if not len(points):
        raise TaskError("No row has a value in each of the model's columns. Check the table.")
    rng, kept = np.random.default_rng(0), weights[usable]
    rows = rng.choice(points, MAX_POINTS, p=kept / kept.sum())
    first, second = model._draw(MAX_POINTS, rng), model._draw(MAX_POINTS, rng)
    rows, first, second = ((each - rows[0]) / model.unit for each in (rows, first, second))
    distance, floor = transport_distance(rows, first, 1), transport_distance(first, second, 1)
    return Risk(
        loss=model.loss_name,
        kind="estimate",
        estimate=distance,
        low=max(0.0, distance - floor),
        high=distance + 0.1 * floor,
        count=round(kept.sum()),
        skipped=round(weights[~usable].sum()),
        wasserstein=model.constant(),
    )

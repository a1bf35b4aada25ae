"""A model over the decoded density of two columns, as data for the page and the plots to draw."""

from __future__ import annotations

import numpy as np
from pydantic import Field
from scipy.ndimage import gaussian_filter

from sketchcore.arrays import Floats
from sketchcore.decoding.cloud import decode_cloud
from sketchcore.errors import TaskError
from sketchcore.records import Record
from sketchcore.showing.marks import Mark, marks_of
from sketchcore.showing.plane import Axis, Plane, telling_columns
from sketchcore.showing.tables import parameter_table
from sketchcore.sketching.encoding import Encoding
from sketchcore.sketching.sketches import Sketch, require_sketch
from sketchcore.tasks.model import Model
from sketchcore.tasks.problem import sketched_columns


class Picture(Record):
    """An estimate of where the rows lie, and what a model makes of them."""

    x: Axis
    y: Axis
    rows: list[list[float]] = Field(description="The rows in each cell, smoothed: y by x.")
    outside: float = Field(description="The share of rows that are beyond the axes, or missing.")
    marks: list[Mark]
    caption: str
    parameters: list[list[str | int | float]] = Field(description="A header, and then rows.")


def picture(
    sketch: Sketch,
    model: Model | None = None,
    x: str | None = None,
    y: str | None = None,
    seed: int = 0,
) -> Picture:
    """Lay a model over two sketched columns; by default, two that tell most about it."""
    require_sketch(sketch)
    if model is not None:
        _require_same_layout(sketch, model)
    cloud = decode_cloud(sketch, grouped=False, seed=seed)
    if x is None:
        x, y = telling_columns(sketch, model)
    plane = Plane(sketch.spec, cloud, x, None if x == y else y)
    marks, meaning = marks_of(model, plane)
    counts = _counts(plane)
    outside = max(0.0, 1 - counts.sum() / cloud.weights.sum())
    blur = [0.0 if axis.whole else 0.8 for axis in (plane.y, plane.x)]
    beyond = f"{outside:.1%} of rows lie outside the picture." if outside >= 0.0005 else ""
    return Picture(
        x=plane.x,
        y=plane.y,
        rows=gaussian_filter(counts, blur).round(4).tolist(),
        outside=outside,
        marks=marks,
        caption=" ".join(filter(None, ["Darker cells hold more rows.", meaning, beyond])),
        parameters=parameter_table(model) if model else [],
    )


def _require_same_layout(sketch: Sketch, model: Model) -> None:
    names = [column.name for column in model.encoding.columns]
    held = Encoding(sketched_columns(sketch.spec, names), sketch.spec.missing)
    if held.names != model.encoding.names:
        raise TaskError(
            "The model encodes its columns otherwise than the sketch does, so it cannot be drawn "
            "over it. Use a model that was decoded under this spec."
        )


def _counts(plane: Plane) -> Floats:
    across, up = plane.positions
    seen = np.isfinite(across) & np.isfinite(up)
    edges = [plane.y.edges, plane.x.edges]
    return np.histogram2d(up[seen], across[seen], edges, weights=plane.cloud.weights[seen])[0]

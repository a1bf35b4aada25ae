"""What each task looks like on a plane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.display.plane import Plane
from sketchcore.records import Record
from sketchcore.tasks import Model

SHOWN_POINTS = 800
SHOWN_DIRECTIONS = 6


class Mark(Record):
    """A labelled centre, a line or a scatter of points, in the units of the axes."""

    shape: Literal["centre", "line", "points"]
    label: str = Field(description="Marks that belong together share a label.")
    x: list[float]
    y: list[float]


Marks = tuple[list[Mark], str]


def marks_of(model: Model | None, plane: Plane) -> Marks:
    """Return the marks, and a sentence on how to read them."""
    if model is None or model.task not in _MARKS:
        return [], ""
    if lacking := [name for name in plane.names if name not in model.encoding.spans]:
        return [], f'The model does not use "{lacking[0]}".'
    return _MARKS[model.task](model, plane)


def _mark(shape: Any, label: object, placed: Floats) -> Mark:
    across, up = placed[:, np.isfinite(placed).all(axis=0)].tolist()
    return Mark(shape=shape, label=str(label), x=across, y=up)


def _predictions(model: Model, plane: Plane) -> Any:
    spec = plane.spec
    block = plane.cloud.as_block(spec).select(spec.request, model.request)
    return model._as_prediction(model.predict_block(block))


def _centres(model: Any, plane: Plane) -> Marks:
    placed = plane.place(model.encoding, model.encoding.transform(model.centers))
    marks = [_mark("centre", at, centre[:, None]) for at, centre in enumerate(placed.T)]
    return marks, "Numbers mark the centres, from the largest cluster down."


def _ellipses(model: Any, plane: Plane) -> Marks:
    centres, meaning = _centres(model, plane)
    if not plane.is_numeric:
        return centres, meaning
    at = [model.encoding.spans[name].start for name in plane.names]
    turn = np.linspace(0, 2 * np.pi, 65)
    rings = []
    for number, mean in enumerate(model.encoding.transform(model.means)):
        root = np.linalg.cholesky(model._full_covariances[number][np.ix_(at, at)])
        ring = np.tile(mean, (len(turn), 1))
        ring[:, at] += 2 * (root @ [np.cos(turn), np.sin(turn)]).T
        rings.append(_mark("line", number, plane.place(model.encoding, ring)))
    return [*rings, *centres], f"{meaning} Rings are two standard deviations out."


def _directions(model: Any, plane: Plane) -> Marks:
    if not plane.is_numeric:
        return [], ""
    encoding, cloud = model.encoding, plane.cloud
    origin = encoding.transform(getattr(model, "mean", np.zeros(len(model.unit))))
    points = (cloud.points[:, plane.spec.encoding.positions(model.columns)] - origin) / model.unit
    steps = np.linspace(0 if model.task == "nmf" else -2, 2, 17)[:, None]
    marks = []
    for number, component in enumerate(model.components[:SHOWN_DIRECTIONS]):
        direction = component / (np.linalg.norm(component) or 1)
        reach = np.sqrt(cloud.shares @ (points @ direction) ** 2)
        placed = plane.place(encoding, origin + steps * reach * direction * model.unit)
        marks.append(_mark("line", f"component {number}", placed))
    return marks, "Lines follow the first components, as far as the rows spread along them."


def _trend(model: Any, plane: Plane) -> Marks:
    found = [at for at, name in enumerate(plane.names) if name in model._targets]
    if not found or len(plane.names) < 2:
        return [], "To see the fit, show the target against another column."
    target = found[-1]
    along, edges = plane.positions[1 - target], (plane.x, plane.y)[1 - target].edges
    predicted = _predictions(model, plane).reshape(len(along), -1)
    predicted = predicted[:, model._targets.index(plane.names[target])]
    seen = np.isfinite(along) & np.isfinite(predicted)
    along, predicted, weights = along[seen], predicted[seen], plane.cloud.shares[seen]
    edges = [*edges[: -1 : 1 + len(edges) // 32], edges[-1]]
    mass, *sums = (
        np.histogram(along, edges, weights=weights * each)[0] for each in (1, along, predicted)
    )
    means = np.array(sums)[:, mass > 1e-3] / mass[mass > 1e-3]
    line = _mark("line", "mean prediction", means if target else means[::-1])
    return [line], "The line is the model's mean prediction for the rows at each value."


def _classes(model: Any, plane: Plane) -> Marks:
    rng = np.random.default_rng(0)
    chosen = plane.cloud.resampled(SHOWN_POINTS, rng)
    predicted, placed = _predictions(model, plane)[chosen], plane.positions[:, chosen]
    for values, axis in zip(placed, (plane.x, plane.y), strict=True):
        if axis.whole:  # Dots that share a value would hide each other.
            values += rng.uniform(-0.3, 0.3, len(values)) * (axis.edges[1] - axis.edges[0])
    marks = [_mark("points", label, placed[:, predicted == label]) for label in model.classes]
    return marks, "Dots are synthetic rows, coloured by the class that the model predicts."


def _quantiles(model: Any, plane: Plane) -> Marks:
    marks = []
    for at, name in enumerate(plane.names):
        other = (plane.x, plane.y)[1 - at].edges
        for chance, value in zip(model.probabilities, model.quantiles.get(name, ()), strict=False):
            line = np.array([[value, value], [other[0], other[-1]]])
            marks.append(_mark("line", f"{100 * chance:g}%", line[::-1] if at else line))
    return marks, "Lines mark each column's quantiles."


_MARKS: dict[str, Callable[[Any, Plane], Marks]] = {
    "kmeans": _centres,
    "kmedians": _centres,
    "gmm": _ellipses,
    "pca": _directions,
    "nmf": _directions,
    "dictionary": _directions,
    "linear": _trend,
    "mlp": _trend,
    "classifier": _classes,
    "quantiles": _quantiles,
}

"""Decoded densities over two columns, as data for the page and the plots to draw."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pydantic import Field
from scipy.ndimage import gaussian_filter

from sketchcore.arrays import Floats
from sketchcore.decoding import decode_points
from sketchcore.errors import TaskError
from sketchcore.evaluation import sketched_columns
from sketchcore.records import Record
from sketchcore.sketching import Sketch, aligned
from sketchcore.tasks import Axis, Mark, Model, Plane

PARTED_CENTRES = 30


class Picture(Record):
    """An estimate of where the rows lie, and what a model makes of them; or of a change."""

    x: Axis
    y: Axis
    shares: list[list[float]] = Field(description="Of the rows, in each cell, smoothed: y by x.")
    peak: float = Field(description="The share that should get the fullest colour.")
    is_change: bool = Field(default=False, description="`shares` are gains and losses.")
    caption: str
    marks: list[Mark] = Field(default=[])
    parameters: list[list[str | int | float]] = Field(
        default=[], description="The model's, as a header and then rows."
    )


def picture(
    sketch: Sketch,
    model: Model | None = None,
    x: str | None = None,
    y: str | None = None,
    seed: int = 0,
) -> Picture:
    """Lay a model over two sketched columns; by default, two that tell most about it."""
    sketch = sketch.serving(filter(None, (x, y, *(model.columns if model else ()))))
    if model is not None:
        _require_same_layout(sketch, model)
    cloud = decode_points(sketch, grouped=False, seed=seed)
    plane = Plane(sketch.spec, cloud, _columns(sketch, model, x, y))
    marks, meaning = _marks(model, plane)
    shares = _cells(plane, cloud.shares, blur=0.8)
    outside = float(1 - shares.sum())
    beyond = f"About {outside:.1%} of rows lie outside the picture or lack a value."
    return Picture(
        x=plane.x,
        y=plane.y,
        shares=shares.tolist(),
        peak=shares.max() or 1,
        caption=" ".join(
            filter(None, ["Darker cells hold more rows.", meaning, beyond * (outside >= 0.0005)])
        ),
        marks=marks,
        parameters=model.parameter_table() if model else [],
    )


def change_picture(
    first: Sketch, second: Sketch, x: str | None = None, y: str | None = None, seed: int = 0
) -> Picture:
    """Show where the second sketch has a greater or a smaller share of its rows than the first."""
    sides = aligned({"the first side": first, "the second side": second}).values()
    first, second = (side.serving(filter(None, (x, y))) for side in sides)
    before, after = (decode_points(side, grouped=False, seed=seed) for side in (first, second))
    gains = np.concatenate([-before.shares, after.shares])
    both = replace(before, points=np.concatenate([before.points, after.points]), weights=abs(gains))
    plane = Plane(first.spec, both, _columns(first, None, x, y))
    change, density = (_cells(plane, each, blur=1.5) for each in (gains, both.shares))
    return Picture(
        x=plane.x,
        y=plane.y,
        shares=change.tolist(),
        # Where next to nothing changed, the noise must not be shown in full colour.
        peak=max(abs(change).max(), density.max() / 3) or 1,
        is_change=True,
        caption="The second side has a greater share of its rows where it is orange, and the first "
        "where it is blue. Faint patches may be errors of decoding.",
    )


def _columns(sketch: Sketch, model: Model | None, x: str | None, y: str | None) -> list[str]:
    if x is None or y is None:
        free = [name for name in _telling_columns(sketch, model) if name not in (x, y)]
        x, y = x or next(iter(free), None), y or next(reversed(free), None)
    return [name for name in dict.fromkeys([x, y]) if name is not None]


def _telling_columns(sketch: Sketch, model: Model | None) -> list[str]:
    """Return a target and its closest input, or else the columns that best part any centres."""
    spec = sketch.spec
    names = model.columns if model else spec.columns
    numbers = [column.name for column in sketched_columns(spec, names) if column.levels is None]
    targets = [*model.targets] if model else []
    if len(numbers) + len(targets[:1]) < 2:
        return [*(numbers or names)[:1], *(targets or [n for n in names if n not in numbers][-1:])]
    landmarks = model.landmarks if model else None
    if not targets and landmarks is None:
        return numbers[:2]
    at = [spec.encoding.spans[name].start for name in [*numbers, *targets[:1]]]
    covariance = sketch.encoded.covariance[np.ix_(at, at)]
    deviation = np.sqrt(np.diag(covariance).clip(1e-300))
    if model is None or landmarks is None:
        return [numbers[int(np.abs(covariance[-1] / deviation)[:-1].argmax())], targets[0]]
    in_model = [model.encoding.spans[name].start for name in numbers]
    centres = model.encoding.transform(landmarks[:PARTED_CENTRES])[:, in_model] / deviation
    gaps = ((centres[:, None] - centres) ** 2).reshape(-1, len(in_model))
    # Past about a deviation, two centres are as well parted as they need to be.
    first = int(np.exp(-gaps).sum(axis=0).argmin())
    overlaps = np.exp(-gaps - gaps[:, [first]]).sum(axis=0)
    overlaps[first] = np.inf
    return [numbers[at] for at in sorted([first, int(overlaps.argmin())])]


def _marks(model: Model | None, plane: Plane) -> tuple[list[Mark], str]:
    if model is None:
        return [], ""
    if lacking := [name for name in plane.names if name not in model.encoding.spans]:
        return [], f'The model does not use "{lacking[0]}".'
    return model.marks(plane)


def _require_same_layout(sketch: Sketch, model: Model) -> None:
    sketched_columns(sketch.spec, [column.name for column in model.encoding.columns])
    if model.encoding.positions_in(sketch.spec.encoding) is None:
        raise TaskError(
            "The model encodes its columns otherwise than the sketch does, so it cannot be drawn "
            "over it. Use a model that was decoded under this spec."
        )


def _cells(plane: Plane, weights: Floats, blur: float) -> Floats:
    seen = np.isfinite(plane.positions).all(axis=0)
    across, up = plane.positions[:, seen]
    sums = np.histogram2d(up, across, [plane.y.edges, plane.x.edges], weights=weights[seen])[0]
    widths = [0.0 if axis.whole else blur for axis in (plane.y, plane.x)]
    return np.asarray(gaussian_filter(sums, widths).round(8))

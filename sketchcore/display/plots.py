"""Figures, drawn with Matplotlib, which is an extra."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.comparison import Comparison, ComparisonMatrix
from sketchcore.display.pictures import Picture, change_picture, picture
from sketchcore.errors import SketchError, TaskError
from sketchcore.files import PathLike, replacing
from sketchcore.sketching import Sketch, require_sketch
from sketchcore.tasks import Model, require_seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
SHADES = ["#ffffff", "#cadcf0", "#8fb4dc", "#4f7aa8", "#123f73"]
CHANGES = ["#123f73", "#8fb4dc", "#ffffff", "#f2b46b", "#a84300"]
MARK_COLOURS = ["#d55e00", "#007a58", "#a23b80", "#3d3d3d", "#b07800", "#6a3d9a", "#c0182b"]
MOST_LABELS = 40
MOST_BARS = 12


def plot(
    result: Sketch | Model | Sequence[Model] | Comparison | ComparisonMatrix,
    *sketches: Sketch,
    x: str | None = None,
    y: str | None = None,
    seed: int = 0,
) -> Figure:
    """Draw a sketch, a model, a sweep or a comparison. It needs the `plots` extra.

    Parameters
    ----------
    result : Sketch, Model, list of Model, Comparison or ComparisonMatrix
    *sketches : Sketch
        A model's sketch, or a comparison's two. The other results take none.
    x, y : str, optional
        The columns on the axes; by default, two that tell most.
    seed : int, default 0
        Seeds the decoder.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> figure = sc.plot(sc.decode(sketch, "kmeans", k=3), sketch)
    >>> figure.axes[0].get_xlabel()
    'x'
    """
    require_seed(seed)
    _require_matplotlib()
    from matplotlib.figure import Figure

    for sketch in sketches:
        require_sketch(sketch)
    figure = Figure(figsize=(8, 6), layout="constrained")
    match result, sketches:
        case Sketch() as sketch, []:
            _draw_picture(figure.subplots(), picture(sketch, None, x, y, seed))
        case Model() as model, [sketch]:
            _draw_picture(figure.subplots(), picture(sketch, model, x, y, seed))
            risk = f": risk {model.risk.facts()['risk']}" if model.risk else ""
            figure.suptitle(model.task + risk)
        case Comparison() as comparison, [first, second]:
            ranked = comparison.explanation.columns if comparison.explanation else []
            if x is None and y is None and len(ranked) > 1:
                x, y = ranked[0].column, ranked[1].column
            _draw_comparison(figure, comparison, change_picture(first, second, x, y, seed))
        case ComparisonMatrix() as matrix, []:
            _draw_matrix(figure.subplots(), matrix)
        case [Model(), *_] as models, []:
            _draw_sweep(figure.subplots(), models)
        case _:
            raise TaskError(
                "Plot a sketch, a model and its sketch, the models of a sweep, a comparison and "
                "its two sketches, or a comparison matrix."
            )
    # Without pyplot, a notebook would not know how to show a figure.
    figure._repr_png_ = partial(_as_png, figure)  # type: ignore[attr-defined]
    return figure


def _as_png(figure: Figure) -> bytes:
    figure.savefig(file := BytesIO(), format="png")
    return file.getvalue()


def require_plottable(path: PathLike) -> str:
    """Return the format of a plot file. Call it before the work that is to be plotted."""
    _require_matplotlib()
    if (kind := Path(path).suffix.lower().removeprefix(".")) not in FORMATS:
        raise SketchError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")
    return kind


def save_plot(figure: Figure, path: PathLike) -> None:
    kind = require_plottable(path)
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=130)


def _require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise SketchError("Plots need Matplotlib. Install it with: pip install matplotlib")


def _text(text: str) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics."""
    return "".join(each if each.isprintable() else " " for each in text).replace("$", r"\$")


def _name(name: str) -> str:
    return _text(name if len(name) <= 40 else f"{name[:39]}…")


def _draw_picture(axes: Axes, content: Picture) -> None:
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.ticker import LogLocator

    shares = np.array(content.shares) / content.peak
    # The square root keeps thin parts visible beside the peak.
    shown = shares if content.is_change else np.sqrt(shares)
    colours = LinearSegmentedColormap.from_list("", CHANGES if content.is_change else SHADES)
    limits: dict[str, Any] = {"vmin": -1 if content.is_change else 0, "vmax": 1}
    axes.pcolormesh(
        content.x.edges, content.y.edges, shown, cmap=colours, rasterized=True, **limits
    )
    for letter, axis, ruler in (("x", content.x, axes.xaxis), ("y", content.y, axes.yaxis)):
        ends, scale = (axis.edges[0], axis.edges[-1]), "log" if axis.log else "linear"
        axes.set(**{f"{letter}scale": scale, f"{letter}lim": ends})
        ruler.set_label_text(_name(axis.name))
        if axis.log and ends[1] < 1000 * ends[0]:
            ruler.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ruler.set_major_formatter("{x:,g}")
            ruler.set_minor_formatter("")
        if axis.levels is not None:
            slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if letter == "x" else {}
            ruler.set_ticks(range(len(axis.levels)), [*map(_name, axis.levels)], **slant)
    _draw_marks(axes, content)
    axes.figure.supxlabel("\n".join(textwrap.wrap(_text(content.caption), 110)), fontsize="small")


def _draw_marks(axes: Axes, content: Picture) -> None:
    labels = [*dict.fromkeys(mark.label for mark in content.marks)]
    handles = {}
    for mark in content.marks:
        place = labels.index(mark.label)
        colour = MARK_COLOURS[place % len(MARK_COLOURS)]
        if mark.shape == "centre" and len(labels) <= MOST_LABELS:
            disc = {"boxstyle": "circle", "facecolor": colour, "edgecolor": "white"}
            style: dict[str, Any] = {"color": "white", "size": 8, "ha": "center", "va": "center"}
            for centre in zip(mark.x, mark.y, strict=True):
                axes.annotate(mark.label, centre, bbox=disc, zorder=99 - place, **style)
        else:
            line = "-" if mark.shape == "line" else "."
            (handles[_name(mark.label)],) = axes.plot(mark.x, mark.y, line, color=colour)
    if handles and all(mark.shape != "centre" for mark in content.marks):
        axes.legend(handles.values(), handles, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_comparison(figure: Figure, comparison: Comparison, change: Picture) -> None:
    figure.suptitle("\n".join(textwrap.wrap(_text(comparison.verdict), 90)))
    if not (ranked := comparison.explanation and comparison.explanation.columns[:MOST_BARS]):
        _draw_picture(figure.subplots(), change)
        return
    figure.set_figwidth(11)
    bars, plane = figure.subplots(1, 2, width_ratios=[1, 2])
    bars.barh(range(len(ranked)), [100 * each.share for each in ranked], color=SHADES[3])
    bars.set_yticks(range(len(ranked)), [_name(each.column) for each in ranked])
    bars.set(xlabel="estimated share in the change, %", ylim=(max(6, len(ranked)) - 0.5, -0.5))
    _draw_picture(plane, change)


def _draw_matrix(axes: Axes, matrix: ComparisonMatrix) -> None:
    image = axes.imshow(matrix.effect_sizes, cmap="Blues", vmin=0)
    axes.figure.colorbar(image, label="effect size (0 alike, 1 no overlap)")
    places = range(0, len(matrix.names), 1 + len(matrix.names) // MOST_LABELS)
    names = [_name(matrix.names[place]) for place in places]
    axes.set_xticks(places, names, rotation=45, ha="right")
    axes.set_yticks(places, names)


def _draw_sweep(axes: Axes, models: Sequence[Any]) -> None:
    if not all(isinstance(model, Model) and model.risk and model.k for model in models):
        raise TaskError("A curve over k needs the models of sc.sweep.")
    models = sorted(models, key=lambda model: model.k)
    k, risks = [model.k for model in models], [model.risk for model in models]
    axes.fill_between(k, [r.low for r in risks], [r.high for r in risks], color=SHADES[1])
    axes.plot(k, [risk.estimate for risk in risks], "o-", color=SHADES[4])
    axes.locator_params(axis="x", integer=True)
    axes.set(
        xlabel="k",
        ylabel=_name(risks[0].loss),
        title=f"{models[0].task}: risk, with its 90% interval",
    )

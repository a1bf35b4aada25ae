"""The flags with which a command draws its result."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import sketchcore as sc
from sketchcore_service.cli.common import comma_list, note, require_writable

PlotFile = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", help="Draw the result: .png, .svg or .pdf.")
]
PlotColumns = Annotated[
    list[str] | None,
    typer.Option(metavar="X,Y", help="The plot's columns; by default, two telling ones."),
]


class Plotter:
    """Checks the flags before the work, and draws after it."""

    def __init__(
        self, file: Path | None, columns: list[str] | None, inputs: Iterable[Path]
    ) -> None:
        self._file, self._columns = file, comma_list(columns)
        if len(self._columns) > 2 * bool(file):
            raise typer.BadParameter("--plot-columns takes one or two columns, and needs --plot.")
        if file:
            from sketchcore.display import require_plottable

            require_plottable(file)
            require_writable(file, inputs)

    def draw(self, result: Any, *sketches: sc.Sketch, seed: int = 0) -> None:
        if self._file:
            from sketchcore.display import save_plot

            x, y = [*self._columns, None, None][:2]
            save_plot(sc.plot(result, *sketches, x=x, y=y, seed=seed), self._file)
            note(f"Wrote {self._file}.")

"""The arguments that several commands take, and the checks on them."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import sketchcore as sc
from sketchcore import display
from sketchcore.errors import SketchError
from sketchcore_service.cli.console import note
from sketchcore_service.cli.flags import comma_list
from sketchcore_service.cli.remote import is_collection_url, selected

if TYPE_CHECKING:
    from distributed import Client

Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA",
        help="Files, folders, globs, URLs, a database with --sql, or - for standard input.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler; by default, threads do the work."),
]
SketchFile = Annotated[
    str,
    typer.Argument(
        metavar="SKETCH",
        help="A sketch file, or a collection's URL with any selection, such as "
        "http://HOST/v1/collections/NAME?sites=north,south&start=2025-06-01.",
    ),
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--groups", "--group", metavar="A,B", help="Use only these values of `by`."),
]
Renames = Annotated[
    list[str] | None,
    typer.Option("--rename", metavar="OLD=NEW", help="Rename a column. Either name is then read."),
]
Epsilon = Annotated[
    float | None,
    typer.Option(metavar="E", help="Release under differential privacy, for one row."),
]
Delta = Annotated[
    float | None, typer.Option(metavar="D", help="Goes with --epsilon. [default: 1e-06]")
]
PlotFile = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", help="Draw the result: .png, .svg or .pdf.")
]
PlotColumns = Annotated[
    list[str] | None,
    typer.Option(metavar="X,Y", help="The plot's columns; by default, two telling ones."),
]


@contextmanager
def client_of(scheduler: str | None) -> Iterator[Client | None]:
    """Connect to a scheduler if one is named; otherwise each pass decides what it needs."""
    if scheduler is None:
        yield None
        return
    from sketchcore_workers import connect

    with connect(scheduler) as client:
        yield client


def require_writable(output: Path | None, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or that is an input."""
    if output is None:
        return
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise SketchError(f"Cannot write {output}. Name a file in a folder that exists.")
    require_not_an_input(output, inputs)


def require_not_an_input(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse an output that would take an input's place."""
    files = [Path(path) for path in inputs if not is_collection_url(path)]
    if output.exists() and any(file.exists() and output.samefile(file) for file in files):
        raise SketchError(f"{output} is an input, and would be lost. Choose another -o.")


def is_sketch_file(path: str) -> bool:
    """Return whether a path names a sketch rather than rows."""
    if path.endswith(".sketch") or is_collection_url(path):
        return True
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "zarr.json" in archive.namelist()


def new_names(renames: list[str] | None) -> dict[str, str]:
    """Return the new name of each column that --rename gives one."""
    for text in (text for text in renames or () if "=" not in text):
        raise typer.BadParameter(f'--rename takes the form amount=total, not "{text}".')
    return {old: new for old, _, new in (text.partition("=") for text in renames or ())}


def load_spec(path: Path) -> sc.Spec:
    """Load a spec file, or the spec of a sketch file."""
    return sc.load(path).spec if is_sketch_file(str(path)) else sc.Spec.load(path)


def load_groups(path: str | Path, groups: list[str] | None = None) -> sc.Sketch:
    """Load a sketch file or download a collection's selection, and keep the named groups."""
    if str(path).startswith(("http://", "https://")):
        with selected(str(path), groups) as (collection, selection):
            return collection.sketch(selection)
    whole = sc.load(path)
    return whole.select(comma_list(groups)) if groups else whole


def is_private(epsilon: float | None, delta: float | None) -> bool:
    """Return whether the flags ask for a private release."""
    if epsilon is None and delta is not None:
        raise typer.BadParameter("--delta needs --epsilon.")
    return epsilon is not None


class Plotter:
    """Checks the flags before the work, and draws after it."""

    def __init__(
        self, file: Path | None, columns: list[str] | None, inputs: Iterable[str | Path]
    ) -> None:
        self._file, self._columns = file, comma_list(columns)
        if len(self._columns) > 2 or (self._columns and not file):
            raise typer.BadParameter("--plot-columns takes one or two columns, and needs --plot.")
        if file:
            display.require_plottable(file)
            require_writable(file, inputs)

    def draw(self, result: Any, *sketches: sc.Sketch, seed: int = 0) -> None:
        if self._file:
            x, y = [*self._columns, None, None][:2]
            display.save_plot(sc.plot(result, *sketches, x=x, y=y, seed=seed), self._file)
            note(f"Wrote {self._file}.")

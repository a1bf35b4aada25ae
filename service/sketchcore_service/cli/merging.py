"""The command that adds up sketch files, and its guard against adding rows twice."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy.linalg import solve_triangular

import sketchcore as sc
from sketchcore.arrays import Floats
from sketchcore_service.cli.arguments import AsJson, require_writable
from sketchcore_service.cli.console import note, progress_bar
from sketchcore_service.cli.sketches import Output, listed, save_sketch

# Files round their features to about 1e-7 of the row count.
_ROUNDING = 1e-6
_FEATURES = 512


def register(app: typer.Typer) -> None:
    app.command()(merge)


def merge(
    sketches: Annotated[list[Path], typer.Argument(metavar="SKETCH", help="Sketch files.")],
    output: Output,
    append: Annotated[
        bool, typer.Option("--append", help="Add a file even if it equals others, or their sum.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add up sketches that share a spec. A file that is named twice counts once."""
    require_writable(output)
    files = {_identity(path): path for path in sketches}
    earlier = files.pop(_identity(output), None) if len(files) > 1 else None
    paths, signatures = list(files.values()), []
    total = sc.load(paths[0])
    with progress_bar("Merging") as progress:
        for done, path in enumerate(paths):
            part = sc.load(path) if done else total
            total.spec.latest(part.spec, f"merge {paths[0]} with {path}")
            total = total + part if done else part
            signatures.append(_signature(part))
            progress(done + 1, len(paths))
    if not append and (repeat := _find_repeat(np.array(signatures))):
        whole, *parts = (str(paths[at]) for at in repeat)
        raise sc.SketchError(
            f"{whole} holds the same sums as {listed(parts)}, so those rows would count twice. "
            "Leave it out or, if its rows are other rows, pass --append."
        )
    if earlier:
        if not sc.load(earlier).close_to(total):
            raise sc.SketchError(
                f"{output} is both an input and the output, so its rows could count twice. To make "
                "it anew from the other files, delete it first. To add them to it, choose another "
                "-o and then rename that file."
            )
        note(f"{output} already holds the sum of the other files, so it was not added.")
    save_sketch(total, output, as_json)


def _identity(path: Path) -> object:
    """Return what is the same for every name of a file."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def _signature(sketch: sc.Sketch) -> Floats:
    """Return the count and sums that add up as sketches do, and that other rows would not give."""
    features = sketch.pooled.features if sketch.count else np.zeros(sketch.spec.size, complex)
    some = features[:: -(-len(features) // _FEATURES)]
    return np.concatenate([[sketch.count], some.real, some.imag])


def _find_repeat(signatures: Floats) -> list[int]:
    """Return the position of a signature that is the sum of some others, and then of those."""
    order = np.argsort(signatures[:, 0], kind="stable")
    order = order[signatures[order, 0] > 0]
    sums = signatures[order]
    # A sum comes after its parts, and a QR factorisation gives its coefficients in them.
    triangle = np.asarray(np.linalg.qr(sums.T, mode="r"))
    for at, whole in enumerate(sums):
        candidates = [[one] for one in np.flatnonzero(sums[:at, 1] == whole[1])] + [[*range(at)]]
        if 1 < at < len(triangle) and np.diag(triangle)[:at].all():
            coefficients = solve_triangular(triangle[:at, :at], triangle[:at, at])
            candidates.append([*np.flatnonzero(coefficients > 0.5)])
        for parts in (each for each in candidates if sums[each, 0].sum() == whole[0]):
            if np.abs(sums[parts].sum(axis=0) - whole).max() < _ROUNDING * whole[0]:
                return [int(order[one]) for one in (at, *parts)]
    return []

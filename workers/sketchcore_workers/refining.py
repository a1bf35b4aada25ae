"""The passes that refine a model."""

from __future__ import annotations

from functools import partial
from threading import Event
from typing import TYPE_CHECKING, TypeVar

from sketchcore import refinement
from sketchcore.tables import ReadOptions
from sketchcore_workers.passes import Pass, Progress, fold
from sketchcore_workers.worker import Work

if TYPE_CHECKING:
    from distributed import Client

    from sketchcore.refinement import Update
    from sketchcore.sketching import Sketch
    from sketchcore.tasks import Model

M = TypeVar("M", bound="Model")


def update(
    source: object,
    model: Model,
    *,
    min_rows: int = 1,
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Update:
    """Make one pass over a table, as `sketchcore.update` does.

    Parameters
    ----------
    source : path, glob, URL, table or Dask collection
    model : Model
    min_rows : int, default 1
        Leave out the sums of any leaf, cluster or component that has fewer of these rows.
    client, read, progress, cancel
        As for `sketch`.

    Returns
    -------
    Update

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> workers.update(rows, sc.decode(sketch, "kmeans", k=3)).count
    600
    """
    refinement.require_refinable(model)
    return _update(
        Pass.over(source, model.reading(read), client, progress, cancel), model, min_rows
    )


def _update(run: Pass, model: Model, min_rows: int = 1) -> Update:
    # The workers need no record of the last step, which is as large as the model.
    sums_of = partial(refinement.pass_sums, model.copy_with(refinement=None))
    total = fold(run.results(Work(refinement.pass_request(model), sums_of))) or sums_of(())
    return refinement.finished_update(total, model, run.table.name, min_rows)


def refine(
    sketch: Sketch,
    model: M,
    source: object,
    *,
    passes: int | None = None,
    check: bool = True,
    any_count: bool = False,
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> M:
    """Refine a model in several passes over a table, as `sketchcore.refine` does.

    Parameters
    ----------
    sketch : Sketch
    model : Model
    source : path, glob, URL, table or Dask collection
    passes, check, any_count
        As for `sketchcore.refine`.
    client, read, progress, cancel
        As for `sketch`. The progress starts again with each pass.

    Returns
    -------
    Model

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> workers.refine(sketch, sc.decode(sketch, "kmeans", k=3), rows).refinement.converged
    True
    """
    refinement.require_sketch_of(model, sketch)
    one_pass = partial(
        _update, Pass.over(source, sketch.spec.reading(read), client, progress, cancel)
    )
    return refinement.run_passes(sketch, model, one_pass, passes, check, any_count)

"""What runs on a worker."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sketchcore
from sketchcore.errors import DataError, SketchError
from sketchcore.tables import Block, ColumnSelection, Partition, ReadOptions, open_table, read_ahead
from sketchcore_workers.cluster import CancelledError, ClusterError

T = TypeVar("T")


@dataclass(frozen=True)
class Work(Generic[T]):
    """What to read, and a picklable function of a partition's blocks and its number."""

    selection: ColumnSelection
    function: Callable[[Iterator[Block], int], T]

    def run(
        self, rows: Partition, number: int, cancelled: Callable[[], bool], alone: bool = False
    ) -> T:
        """Do the work on one partition, giving up between blocks if it is cancelled.

        Reading gets a thread of its own if it waits on a network, or if the work runs `alone`.
        """
        blocks = rows.blocks(self.selection)
        if rows.in_files and (alone or rows.is_remote):
            blocks = read_ahead(blocks)
        return self.function(_until(cancelled, blocks), number)


def _until(cancelled: Callable[[], bool], blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        stop_if(cancelled())
        yield block
    stop_if(cancelled())


def stop_if(cancelled: bool) -> None:
    """Raise if the pass was cancelled."""
    if cancelled:
        raise CancelledError("The pass was cancelled.")


def _abandoned() -> bool:
    """Dask never interrupts a running task, so one asks whether it is still wanted."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled"


def run_packed(packed: bytes, number: int, *computed: Any) -> Any:
    """Run work on a partition or, given one, on a part of a Dask collection.

    A deliberate error is returned, since Dask would log a raised one with its traceback.
    """
    work, rows = pickle.loads(packed)
    try:
        if isinstance(rows, ReadOptions):
            rows = open_table(computed[0], rows).whole()
        return work.run(rows, number, _abandoned)
    except SketchError as error:
        return error


def pack(work: Work[Any], rows: Partition | ReadOptions) -> bytes:
    """Return a task as bytes, which a worker unpacks only once it has checked its version."""
    try:
        return pickle.dumps((work, rows), pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise DataError(
            f"The rows cannot be sent to workers: {error}. Save them as Parquet or Zarr first."
        ) from error


def entry_point() -> Callable[..., Any]:
    """Return the function that Dask runs for each task.

    Being a closure, it travels by value. So the scheduler needs no sketchcore, and a worker that
    has none, or another version, can say so.
    """
    wanted = sketchcore.__version__

    def sketchcore_task(packed: bytes, number: int, *computed: object) -> object:
        try:
            from sketchcore import __version__ as installed
        except ImportError:
            return NotImplementedError("no sketchcore")
        if installed != wanted:
            return NotImplementedError(f"sketchcore {installed}")
        from sketchcore_workers.worker import run_packed

        return run_packed(packed, number, *computed)

    return sketchcore_task


def unwrapped(result: T | Exception) -> T:
    """Return a task's result, or raise the error that it returned."""
    if isinstance(result, NotImplementedError):
        raise ClusterError(
            f"A Dask worker has {result}, and this is sketchcore {sketchcore.__version__}. "
            "Install the same version on every worker."
        )
    if isinstance(result, Exception):
        raise result
    return result

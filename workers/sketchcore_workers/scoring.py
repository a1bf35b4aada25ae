"""The passes that apply a model to every row: its exact risk, and its predictions."""

from __future__ import annotations

import os
import re
import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sketchcore.errors import DataError, ReadOption, SketchError, SketchWarning, TaskError
from sketchcore.evaluation import Risk, Scoring, finished_risk
from sketchcore.files import PathLike
from sketchcore.records import as_list
from sketchcore.sketching import Period
from sketchcore.tables import (
    Block,
    ColumnSelection,
    ReadOptions,
    Table,
    is_url,
    names_a_table,
    requesting,
    store_at,
    write_tables,
    writing_to,
)
from sketchcore.tasks import Model
from sketchcore.threads import single_threaded_blas
from sketchcore_workers.passes import Pass, Progress, fold
from sketchcore_workers.worker import Work

if TYPE_CHECKING:
    from distributed import Client
    from obstore.store import ObjectStore

_DONE = "_SUCCESS"
_PREDICTION_FILE = re.compile(rf"(_[0-9a-f]+-)?predictions-\d+\.parquet|{_DONE}|\.\w+\.partial")
_FILE_NAME = re.compile(r"\.(jsonl?|tsv|txt|xlsx?|gz|zip|npy|feather|arrow|pq)$", re.I)
_REQUESTS_AT_ONCE = 16


def risk(
    source: object,
    model: Model,
    *,
    by: str | None = None,
    period: Period | None = None,
    zone: str = "UTC",
    held_out: bool = False,
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Risk:
    """Compute a model's exact risk, its mean loss, and its metrics on the rows of a table.

    Parameters
    ----------
    source : path, glob, URL, table or Dask collection
    model : Model
    by, period, zone, held_out
        As for `sketchcore.risk`.
    client, read, progress, cancel
        As for `sketch`.

    Returns
    -------
    Risk
        The results of several sites add with ``+``.

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> model = sc.decode(sketch, "pca", k=1)
    >>> (workers.risk(rows[:200], model) + workers.risk(rows[200:], model)).count
    600
    """
    _require_model(model)
    run = Pass.over(source, model.reading(read), client, progress, cancel)
    job = Scoring.of(run.table, model.matched_to(run.table), by, period, zone, held_out)
    if not model.loss_traits.additive:
        return job.on(run.table)
    total = fold(run.results(Work(job.request, job.score)))
    result = finished_risk(total or job.nothing(), run.table.name)
    for message in result.warnings:
        warnings.warn(message, SketchWarning, stacklevel=2)
    return result


def _require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise TaskError("The second argument must be a Model. Use sketchcore.decode or Model.load.")


@dataclass(frozen=True)
class Predictions:
    """What `predict` wrote.

    Attributes
    ----------
    rows : int
        The rows written, one for each input row.
    unscored : int
        Those with a gap or a level that the model has no rule for, which have null predictions.
    columns : list of str
        The kept columns, and then the model's.

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> model = sc.decode(sketch, "pca", k=1)
    >>> written = workers.predict(rows, model, "scores.csv")
    >>> written.rows, written.unscored
    (600, 0)
    """

    rows: int
    unscored: int
    columns: list[str]


def predict(
    source: object,
    model: Model,
    output: PathLike,
    *,
    keep: Iterable[str] = (),
    client: Client | None = None,
    read: ReadOptions | None = None,
    progress: Progress | None = None,
    cancel: Event | None = None,
) -> Predictions:
    """Write each row's prediction, in order, with nulls where a row cannot be scored.

    Parameters
    ----------
    source : path, glob, URL, table or Dask collection
    model : Model
    output : path or URL
        A folder or S3 prefix, to which workers write Parquet files in place of earlier predictions.
        If it names one .parquet or .csv file, the predictions come back here to be written.
    keep : str or a collection of str
        Input columns to copy into the output, such as an id.
    client, read, progress, cancel
        As for `sketch`.

    Returns
    -------
    Predictions

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> model = sc.decode(sketch, "pca", k=1)
    >>> workers.predict(rows, model, "scores", keep="site").columns
    ['site', 'component_0']
    >>> len(pd.read_parquet("scores"))
    600
    """
    _require_model(model)
    if not isinstance(output, str | os.PathLike):
        raise SketchError("The third argument must name a folder, or a .parquet or .csv file.")
    run, path = Pass.over(source, model.reading(read), client, progress, cancel), os.fspath(output)
    predictor = _Predictor.of(run.table, model, [] if keep is None else as_list(keep))
    counts: Counter[str] = Counter()
    if names_a_table(path) and not Path(path).is_dir():
        parts = run.results(Work(predictor.request, predictor.gather))
        write_tables(path, predictor.counted(parts, counts), predictor.schema)
    else:
        with predictions_folder(path) as folder:
            for part in run.results(Work(predictor.request, partial(predictor.write, folder))):
                counts.update(part)
            folder.publish(counts["files"])
    predictor.warn_of(counts["unscored"])
    return Predictions(counts["rows"], counts["unscored"], predictor.schema.names)


def predictions(table: Table, model: Model, keep: Sequence[str]) -> Iterator[pa.Table]:
    """Yield what `predict` would write, on this thread."""
    predictor, counts = _Predictor.of(table, model, keep), Counter[str]()
    yield from predictor.counted(map(predictor.rows, table.blocks(predictor.request)), counts)
    predictor.warn_of(counts["unscored"])


@dataclass(frozen=True)
class _Predictor:
    """A model, and the one schema that every partition's output is given."""

    model: Model
    request: ColumnSelection
    schema: pa.Schema
    source_name: str
    first_unknown: str  # A value among the first rows that the model has no rule for, if any.

    @classmethod
    def of(cls, table: Table, model: Model, keep: Any) -> _Predictor:
        outputs = model.predict_block(Block.empty(model.request)).schema
        request = replace(model.request, raw=tuple(dict.fromkeys(map(table.resolve, keep))))
        first = table.first_block(request)
        if not len(first):
            raise DataError(f"{table.name} has no rows. Check that it is the right table.")
        kept = [(name, _column_type(first.raw[name].type)) for name in request.raw]
        added = [field.with_name(_unused_name(field.name, request.raw)) for field in outputs]
        unknown = model.inputs.first_unknown(first)
        return cls(model, request, pa.schema([*kept, *added]), table.name, unknown)

    def warn_of(self, unscored: int) -> None:
        if unscored:
            message = (
                f"{self.source_name}: {unscored:,} rows lack a value or have a new level, so their "
                f"predictions are null.{self.first_unknown} To score them, fit the model on such "
                "rows, or without that column."
            )
            warnings.warn(message, SketchWarning, stacklevel=3)

    def gather(self, blocks: Iterable[Block], number: int) -> pa.Table:
        return pa.concat_tables([self.schema.empty_table(), *map(self.rows, blocks)])

    def write(self, folder: Folder, blocks: Iterable[Block], number: int) -> Counter[str]:
        counts = Counter(files=1)
        tables = self.counted(map(self.rows, blocks), counts)
        write_tables(folder.part(number), tables, self.schema)
        return counts

    def counted(self, tables: Iterable[pa.Table], counts: Counter[str]) -> Iterator[pa.Table]:
        for table in tables:
            counts.update(rows=len(table), unscored=table.columns[-1].null_count)
            yield table

    def rows(self, block: Block) -> pa.Table:
        with single_threaded_blas():
            outputs = self.model.predict_block(block)
        kept = [self._as_first_seen(name, block.raw[name]) for name in self.request.raw]
        return pa.Table.from_arrays([*kept, *outputs.columns], schema=self.schema)

    def _as_first_seen(self, name: str, column: pa.Array) -> pa.Array:
        wanted = self.schema.field(name).type
        if column.null_count == len(column):
            return pa.nulls(len(column), wanted)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        with suppress(pa.ArrowException):
            cast = column.cast(wanted)
            # A cast may succeed and still lose something, as from 007 to 7.
            if column.type == wanted or cast.cast(column.type).equals(column):
                return cast
        raise DataError(
            f'{self.source_name}: column "{name}" holds {wanted} at first, and later '
            f"{column.type}. Give it one type, or pass ",
            ReadOption("text", name),
            " to keep it as text.",
        )


def _column_type(dtype: pa.DataType) -> pa.DataType:
    """Return a type that suits the whole column, given that of its first rows."""
    if pa.types.is_dictionary(dtype):
        return dtype.value_type
    return pa.string() if pa.types.is_null(dtype) else dtype


def _unused_name(name: str, taken: Sequence[str]) -> str:
    return _unused_name(f"{name}_predicted", taken) if name in taken else name


@dataclass(frozen=True)
class Folder:
    """One file for each partition, in name order. `_SUCCESS` marks the set as complete.

    Until then their names start with `hidden`, an underscore first, which readers pass over. So a
    pass that fails leaves earlier predictions as they were.
    """

    path: str
    hidden: str

    def part(self, number: int) -> str:
        """Return where a partition's file is written. A task that runs twice writes it twice."""
        return f"{self.path}/{self.hidden}{_name(number)}"

    def publish(self, parts: int) -> None:
        """Put this pass's files in place of any earlier ones."""
        with writing_to(self.path), requesting():
            store, present = self._store(), self.names()
            new = {self.hidden + _name(number) for number in range(parts)}
            if new - present:
                raise OSError("the workers' files are not there, so they do not share this folder")
            if _DONE in present:
                store.delete(_DONE)
            _each(store.delete, filter(_PREDICTION_FILE.fullmatch, present - new - {_DONE}))
            _each(lambda name: store.rename(name, name.removeprefix(self.hidden)), new)
            store.put(_DONE, b"")

    def discard(self) -> None:
        """Delete this pass's files. Any that are missed go when the next pass is published."""
        with suppress(OSError), requesting():
            _each(self._store().delete, (n for n in self.names() if n.startswith(self.hidden)))

    def names(self) -> set[str]:
        """Return the names of all that it holds."""
        with requesting():
            return {entry["path"] for page in self._store().list() for entry in page}

    def _store(self) -> ObjectStore:
        from obstore.store import LocalStore

        return store_at(self.path) if is_url(self.path) else LocalStore(self.path)


@contextmanager
def predictions_folder(output: str) -> Iterator[Folder]:
    """Give a folder that is new, or holds only predictions. A failure leaves it as it was."""
    local = None if is_url(output) else Path(output).absolute()
    folder = Folder(str(local or output.rstrip("/")), f"_{secrets.token_hex(4)}-")
    made = local if local and not local.exists() else None
    if made and _FILE_NAME.search(output):
        raise SketchError(f"Cannot write {output}. Name a folder, or a .parquet or .csv file.")
    with writing_to(output):
        if local:
            local.mkdir(parents=True, exist_ok=True)
        others = [name for name in folder.names() if not _PREDICTION_FILE.fullmatch(name)]
    if others:
        raise SketchError(f"{output} holds other files, such as {min(others)}. Name a new folder.")
    try:
        yield folder
    except BaseException:
        folder.discard()
        if made:
            with suppress(OSError):
                made.rmdir()
        raise


def _name(number: int) -> str:
    return f"predictions-{number:07}.parquet"


def _each(request: Callable[[str], Any], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list(pool.map(request, names))

"""Where predictions go: a folder or S3 prefix that workers write to, or one file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from sketchcore.errors import SketchError
from sketchcore.files import replacing
from sketchcore.tables import remote

if TYPE_CHECKING:
    from obstore.store import ObjectStore

DONE = "_SUCCESS"
_OURS = re.compile(rf"predictions-\d+\.parquet|{DONE}|\.\w+\.partial")


def is_one_file(output: str) -> bool:
    """Return whether the output names a file rather than a folder."""
    return output.lower().endswith((".parquet", ".csv")) and not Path(output).is_dir()


def write_tables(path: str, tables: Iterable[pa.Table], schema: pa.Schema) -> int:
    """Write a CSV or Parquet file that appears only once it is whole, and return its rows."""

    def write(file: BinaryIO) -> int:
        kind = pyarrow.csv.CSVWriter if path.lower().endswith(".csv") else pq.ParquetWriter
        rows = 0
        with kind(file, schema) as writer:
            for table in tables:
                writer.write_table(table)
                rows += len(table)
        return rows

    try:
        if not remote.is_url(path):
            with replacing(path) as file:
                return write(file)
        with TemporaryFile() as spool:
            rows = write(spool)
            spool.seek(0)
            store, key = remote.store_and_key(path)
            with remote.requesting():
                store.put(key, spool)
        return rows
    except (OSError, pa.ArrowException) as error:
        raise _unwritable(path, error) from error


def _unwritable(path: str, error: Exception) -> SketchError:
    cause = getattr(error, "strerror", None) or error
    return SketchError(f"Cannot write {path}: {cause}. Check the path and its permissions.")


@dataclass(frozen=True)
class Folder:
    """One file for each partition, in name order. `_SUCCESS` marks the set as complete."""

    path: str

    @classmethod
    def prepared(cls, output: str) -> Folder:
        """Make the folder, or empty it of earlier predictions. Any other content is refused."""
        folder = cls(output.rstrip("/") if remote.is_url(output) else str(Path(output).absolute()))
        try:
            if other := [name for name in folder._names() if not _OURS.fullmatch(name)]:
                raise SketchError(
                    f"{output} already holds other files, such as {other[0]}. Name a new folder."
                )
            folder.clear()
            if not remote.is_url(output):
                Path(output).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise _unwritable(output, error) from error
        return folder

    def part(self, number: int) -> str:
        """Return the path of a partition's file. A task that runs twice writes it twice."""
        return f"{self.path}/predictions-{number:07}.parquet"

    def finish(self, parts: int) -> None:
        """Check that the workers' files arrived here, and mark the set as complete."""
        try:
            if {Path(self.part(number)).name for number in range(parts)} - set(self._names()):
                raise OSError("the workers' files are not there, so they do not share this folder")
            self._store().put(DONE, b"")
        except OSError as error:
            raise _unwritable(self.path, error) from error

    def clear(self) -> None:
        """Delete predictions, the mark first."""
        for name in sorted(filter(_OURS.fullmatch, self._names())):
            with remote.requesting():
                self._store().delete(name)

    def _store(self) -> ObjectStore:
        from obstore.store import LocalStore

        return remote.store_at(self.path) if remote.is_url(self.path) else LocalStore(self.path)

    def _names(self) -> list[str]:
        if not remote.is_url(self.path) and not Path(self.path).exists():
            return []
        with remote.requesting():
            return [entry["path"] for page in self._store().list() for entry in page]

"""The one interface behind every format: a run of rows that can be read, split and pickled."""

from __future__ import annotations

import csv
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.cells import Kind


class Source(ABC):
    """A file, an in-memory table, or a piece of either."""

    @property
    def is_file(self) -> bool:
        """Whether it is the address of rows, rather than rows held in memory."""
        return False

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages call it."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Roughly its bytes, known without reading it."""

    @abstractmethod
    def columns(self) -> dict[str, Kind]:
        """Return each column's kind; nothing if the source is empty and has no header."""

    @abstractmethod
    def blocks(self, request: ColumnSelection) -> Iterator[Block]:
        """Yield the rows, in order."""

    def split(self, size: int) -> Iterator[Source]:
        """Yield consecutive pieces of about `size` bytes, as far as the format allows."""
        yield self


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's complaint about a file into an error that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{name} is not valid {getattr(error, 'encoding', 'UTF')} text. "
            "Name its encoding, such as ",
            ReadOption("encoding", "cp1252"),
            " or ",
            ReadOption("encoding", "utf-16"),
            ".",
        ) from error
    except (OSError, EOFError, ValueError, pa.ArrowException, zlib.error, csv.Error) as error:
        known = error.strerror if isinstance(error, OSError) else None
        cause = (known or str(error)).strip().split("\n")[0].rstrip(".")[:300]
        raise DataError(
            f"Cannot read {name}: {cause}. Check that the file is whole and readable."
        ) from error

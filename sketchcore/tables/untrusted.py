"""Reading a body that may have been made to unpack to far more than its size.

Text is counted as it is decompressed. Parquet, Arrow and workbooks are unpacked inside libraries
that take no limit, and their headers can lie, so another process reads them, under the operating
system's limits, and hands back only the columns that were asked for.
"""

from __future__ import annotations

import io
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import Empty, Full, LifoQueue
from tempfile import NamedTemporaryFile
from typing import IO, Any

import pyarrow as pa

from sketchcore.errors import DataError, SketchError, SketchWarning
from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.formats.files import file_source, is_packed, stream_sources
from sketchcore.tables.locations import Location
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.sources import Source, reading, row_place
from sketchcore.tables.table import Table
from sketchcore.tables.text import CHUNK_BYTES, Stream, decompressed
from sketchcore.tables.values import Kind

# Each limit is a base, and so much more for each byte that was sent.
DECODED_PER_BYTE = 100
MEMORY, MEMORY_PER_BYTE = 512 << 20, 3
SECONDS, SECONDS_PER_BYTE = 2.5, 5e-6

_ADVICE = "Send fewer rows or columns at a time, or sketch the table where it is and push that."
_IDLE_READERS = 2
# Thread stacks and an allocator's reserves would count against the limit on memory.
_FRUGAL = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


class TooLargeError(DataError):
    """Input is past a stated limit on its size."""


class _Counted(io.RawIOBase):
    """A file that reports how much has been read from it."""

    def __init__(self, file: Any, count: Callable[[int], None]) -> None:
        self._file, self._count = file, count

    def read(self, size: int = -1) -> bytes:
        data: bytes = self._file.read(size)
        self._count(len(data))
        return data


@dataclass
class Allowance:
    """What a body may decode to. It grows as more of the body arrives."""

    name: str
    base: int
    sent: int = 0
    decoded: int = 0

    def earn(self, size: int) -> None:
        self.sent += size

    def spend(self, size: int) -> None:
        self.decoded += size
        if self.decoded > self.base + DECODED_PER_BYTE * self.sent:
            raise TooLargeError(
                f"{self.name} decodes to more than {self.base >> 20:,} MiB plus "
                f"{DECODED_PER_BYTE} times its own size. {_ADVICE}"
            )


class _WatchedTable(Table):
    watch: Callable[[Block], None]

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        for block in super().blocks(selection):
            self.watch(block)
            yield block


class UntrustedTables:
    """Opens bodies within limits, and keeps a few reading processes for the next ones."""

    def __init__(self, decoded_bytes: int) -> None:
        self._decoded_bytes = decoded_bytes
        self._idle: LifoQueue[_Reader] = LifoQueue(_IDLE_READERS)

    @contextmanager
    def open(
        self,
        name: str,
        body: IO[bytes] | io.RawIOBase,
        options: ReadOptions,
        watch: Callable[[Block], None] = lambda _: None,
    ) -> Iterator[Table]:
        """Give the body's table. `watch` sees each block of a pass first, and may raise."""
        allowance = Allowance(name, self._decoded_bytes)
        with reading(name):
            content = decompressed(Stream(_Counted(body, allowance.earn)))
            stream: Any = Stream(_Counted(content, allowance.spend))
            packed = is_packed(name, stream, options)
        if not packed:
            table = _WatchedTable(name, stream_sources(name, stream, options), options)
            table.watch = watch
            yield table
            return
        with NamedTemporaryFile(prefix="sketchcore-") as file:
            with reading(name):
                shutil.copyfileobj(stream, file, CHUNK_BYTES)
                file.flush()
            with self._reader() as reader:
                location = Location(file.name, file.tell(), title=name)
                reader.ask(name, ("open", location, options, allowance.sent))
                table = _WatchedTable(name, [_IsolatedSource(location, reader, allowance)], options)
                table.watch = watch
                yield table

    def close(self) -> None:
        with suppress(Empty):
            while True:
                self._idle.get_nowait().stop()

    @contextmanager
    def _reader(self) -> Iterator[_Reader]:
        try:
            reader = self._idle.get_nowait()
        except Empty:
            reader = _Reader()
        if reader.has_ended:
            reader = _Reader()
        try:
            yield reader
        finally:
            try:
                reader.ask("", ("close",))
                self._idle.put_nowait(reader)
            except (Full, SketchError):
                reader.stop()


@dataclass(frozen=True)
class _IsolatedSource(Source):
    """A file that a `_Reader` has open. A new pass over it ends the one before."""

    location: Location
    reader: _Reader
    allowance: Allowance

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def size(self) -> int:
        return self.location.size

    def columns(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = self.reader.ask(self.name, ("columns",))
        return kinds

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        self.reader.ask(self.name, ("start", selection))
        first = self.allowance.decoded = 0
        while parts := self.reader.ask(self.name, ("next",), self.allowance.spend):
            yield Block(*parts, place=row_place(self.name, first))  # type: ignore[misc]
            first += len(parts[0])


class _Reader:
    """A process that runs `_serve`. It ends when its connection closes."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            code = f"from {__name__} import _serve; _serve({theirs.fileno()})"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # A traceback could quote a row.
                pass_fds=[theirs.fileno()],
                env=os.environ | _FRUGAL | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C lets the service finish its requests.
            )
        self._connection = Connection(ours.detach())

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def ask(
        self, name: str, request: tuple[Any, ...], spend: Callable[[int], None] = lambda _: None
    ) -> Any:
        """Return the answer to a request. Errors and warnings are raised here."""
        try:
            self._connection.send(request)
            spend(self._connection.recv())
            answer, cautions = pickle.loads(self._connection.recv_bytes())
        except TooLargeError:
            self.stop()
            raise
        except (EOFError, OSError):
            self.stop()
            raise TooLargeError(
                f"{name} takes more memory or time to decode than its size allows for. {_ADVICE}"
            ) from None
        for caution in cautions:
            warnings.warn(SketchWarning(*caution), stacklevel=2)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


class _Session:
    """The requests that a reading process answers."""

    def open(self, location: Location, options: ReadOptions, sent: int) -> None:
        import resource

        memory, ceiling = (
            MEMORY + MEMORY_PER_BYTE * sent,
            resource.getrlimit(resource.RLIMIT_DATA)[1],
        )
        with suppress(ValueError):  # The ceiling is lower, or the system has no such limit.
            resource.setrlimit(resource.RLIMIT_DATA, (memory, ceiling))
        signal.setitimer(signal.ITIMER_PROF, SECONDS + SECONDS_PER_BYTE * sent)  # It then kills.
        self._source = file_source(location, options)

    def columns(self) -> dict[str, Kind]:
        return self._source.columns()

    def start(self, selection: ColumnSelection) -> None:
        self._blocks = self._source.blocks(selection)

    def next(self) -> tuple[Any, ...] | None:
        if (block := next(self._blocks, None)) is None:
            return None
        # A slice would be pickled with the whole of its buffer.
        raw = {name: pa.concat_arrays([values]) for name, values in block.raw.items()}
        return block.numbers, dict(block.labels), raw

    def close(self) -> None:
        vars(self).clear()
        signal.setitimer(signal.ITIMER_PROF, 0)
        pa.default_memory_pool().release_unused()


def _serve(descriptor: int) -> None:
    """Answer requests until the connection closes. Running out of memory ends the process."""
    connection, session = Connection(descriptor), _Session()
    pa.array([0])  # Arrow's late imports are then not charged to the first body.
    while True:
        method, *arguments = connection.recv()
        with warnings.catch_warnings(action="always", record=True) as caught:
            try:
                answer = getattr(session, method)(*arguments)
            except Exception as error:
                if _is_out_of_memory(error):
                    raise
                answer = error if isinstance(error, SketchError) else RuntimeError(type(error))
        cautions = [each.message.args for each in caught if isinstance(each.message, SketchWarning)]
        content = pickle.dumps((answer, cautions), pickle.HIGHEST_PROTOCOL)
        connection.send(len(content))
        connection.send_bytes(content)


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Arrow's Parquet reader turns a failed allocation into an OSError."""
    if error is None:
        return False
    said = isinstance(error, OSError) and re.search(r"alloc of size|bad_alloc", str(error))
    return isinstance(error, MemoryError) or bool(said) or _is_out_of_memory(error.__cause__)

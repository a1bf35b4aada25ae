"""Following a log file as it grows, is rotated, or is truncated.

Each file that has had the log's name is a run of its stream. A file reaches the table reader
through a pipe, which ends when the name has moved on.
"""

from __future__ import annotations

import gzip
import io
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO

from sketchcore.errors import DataError
from sketchcore.tables import ReadOptions, open_table
from sketchcore_service.counting.streams import Follower

_POLL_SECONDS = 0.1
_CHUNK_BYTES = 1 << 20
_REMEMBERED_BYTES = 1024
_ROTATED = r"[.-][0-9][0-9_.T-]*(\.gz)?"


class Log:
    """A log's path. `columns` are names that its header, if it has one, holds."""

    def __init__(
        self, path: Path, columns: Sequence[str], read: ReadOptions, stop: threading.Event
    ) -> None:
        self._path = path
        self._read, self._stop = read, stop
        names = "|".join(re.escape(column) for column in columns)
        self._names_columns = re.compile(rf"(?<!\w)({names})(?!\w)".encode(), re.I).search
        self._header = b""
        self._abandoned = threading.Event()

    def follow(self, follower: Follower) -> None:
        """Push the log's rows until it is stopped."""
        while not self._stop.is_set():
            try:
                file = self._path.open("rb", buffering=0)
            except FileNotFoundError:
                self._stop.wait(_POLL_SECONDS)
                continue
            with file:
                self._catch_up(follower)
                self._abandoned.clear()
                self._push(follower, self._path, self._appended(file))

    def _catch_up(self, follower: Follower) -> None:
        """Push what was rotated away unread: the rest of the last file known, and later ones."""
        rotated = self._rotated()
        for path in reversed(rotated):
            with suppress(FileNotFoundError), _opened(path) as file:
                self._note_header(file.readline(_CHUNK_BYTES))
        if not follower.has_runs:
            return
        for age, path in enumerate(rotated):
            if self._is_known(follower, path):
                for unread in reversed(rotated[: age + 1]):
                    if not self._stop.is_set():
                        self._push(follower, unread, _chunks(unread))
                return

    def _rotated(self) -> list[Path]:
        """Return files such as app.csv.1 and app.csv-20250601.gz, newest first."""
        pattern = re.compile(re.escape(self._path.name) + _ROTATED)
        times = {}
        for path in self._path.parent.iterdir():
            with suppress(FileNotFoundError):
                if pattern.fullmatch(path.name) and path.is_file():
                    times[path] = path.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)

    def _is_known(self, follower: Follower, path: Path) -> bool:
        if (chunks := self._with_header(_chunks(path))) is None:
            return False
        with _piped(path, chunks) as pipe:
            return follower.recognises(open_table(pipe, self._read))

    def _push(self, follower: Follower, path: Path, chunks: Iterator[bytes]) -> None:
        if (headed := self._with_header(chunks)) is not None:
            with _piped(path, headed) as pipe:
                try:
                    follower.read(open_table(pipe, self._read))
                finally:
                    self._abandoned.set()  # The pipe cannot be closed while a read waits on it.

    def _note_header(self, line: bytes) -> bool:
        is_header = bool(self._names_columns(line)) and not line.lstrip().startswith((b"{", b"["))
        self._header = line if is_header and line.endswith(b"\n") else self._header
        return is_header

    def _with_header(self, chunks: Iterator[bytes]) -> Iterator[bytes] | None:
        """Wait for a row, if one comes. A truncated log goes on without a header, so add one."""
        head = b""
        for chunk in chunks:
            head += chunk
            first, newline, rest = head.partition(b"\n")
            if newline and not self._note_header(first + newline):
                return chain([self._header + head], chunks)
            if b"\n" in rest or len(head) > _CHUNK_BYTES:
                return chain([head], chunks)
        return None

    def _appended(self, file: io.FileIO) -> Iterator[bytes]:
        """Yield a file's bytes as they are written, until it is truncated or replaced."""
        position, last, is_replaced = 0, b"", False
        while not self._abandoned.is_set():
            stopping = self._stop.is_set()
            # Reading the last bytes again shows a truncation, even if the file has since regrown.
            file.seek(position - len(last))
            data = file.read(len(last) + _CHUNK_BYTES)
            if not data.startswith(last):
                return
            if chunk := data[len(last) :]:
                position, last = position + len(chunk), data[-_REMEMBERED_BYTES:]
                yield chunk
            elif is_replaced:
                return
            elif not (is_replaced := self._is_replaced(file)):
                self._stop.wait(_POLL_SECONDS)
            if stopping:
                return

    def _is_replaced(self, file: io.FileIO) -> bool:
        """While the new file is empty, the writer may not have let go of the old one."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False
        return status.st_size > 0 and not os.path.samestat(status, os.fstat(file.fileno()))


def _opened(path: Path) -> IO[bytes] | gzip.GzipFile:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def _chunks(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError), _opened(path) as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


@contextmanager
def _piped(path: Path, chunks: Iterator[bytes]) -> Iterator[IO[bytes]]:
    """Give the chunks as a pipe that is named like the file."""
    source, sink = os.pipe()
    failures: list[Exception] = []

    def feed() -> None:
        with suppress(BrokenPipeError), io.BufferedWriter(io.FileIO(sink, "w")) as pipe:
            try:
                for chunk in chunks:
                    pipe.write(chunk)
                    pipe.flush()
            except (OSError, EOFError, ValueError) as error:
                if not isinstance(error, BrokenPipeError):
                    failures.append(error)

    threading.Thread(target=feed, daemon=True).start()
    raw = io.FileIO(source)
    raw.name = str(path)
    with io.BufferedReader(raw) as pipe:
        yield pipe
    if failures:
        raise DataError(f"Cannot read {path}: {failures[0]}. Check that it is whole and readable.")

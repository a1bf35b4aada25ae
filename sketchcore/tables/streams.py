"""Bytes as they arrive: decompressed, in UTF-8, and cut between records."""

from __future__ import annotations

import io
import re
import select
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

CHUNK_BYTES = 4 << 20
RECORD_BYTES = 16 << 20
_PATIENCE_SECONDS = 0.5
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}


def _has_magic(head: bytes) -> bool:
    return len(head) >= 8 or b"\n" in head


class Stream(io.RawIOBase):
    """A file that is read forwards, with a look ahead. A slow pipe gives what it has so far."""

    def __init__(self, file: Any, limit: int | None = None) -> None:
        self._file = file
        self._left = limit
        self._held = b""
        self.is_pipe = isinstance(file, io.BufferedReader) and not file.seekable()

    def peek(self, size: int, enough: Callable[[bytes], bool] = _has_magic) -> bytes:
        """Return the next `size` bytes and keep them; fewer from a pipe, once they are `enough`."""
        while len(self._held) < size and not (self.is_pipe and enough(self._held)):
            if not (more := self._fetch(CHUNK_BYTES if self.is_pipe else size - len(self._held))):
                break
            self._held += more
        return self._held[:size]

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes; none only at the end."""
        size = size if size >= 0 else CHUNK_BYTES
        data, self._held = self._held[:size], self._held[size:]
        enough = len(data) == size or (data and self.is_pipe)
        return data if enough else data + self._fetch(size - len(data))

    def readinto(self, buffer: Any) -> int:
        """Fill as much of `buffer` as `read` gives."""
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True

    def _fetch(self, size: int) -> bytes:
        if self.is_pipe:
            return self._fetch_from_pipe(size)
        parts = []
        size = size if self._left is None else min(size, self._left)
        while size > 0 and (part := self._file.read(size)):
            parts.append(part)
            size -= len(part)
        data = b"".join(parts)
        if self._left is not None:
            self._left -= len(data)
        return data

    def _fetch_from_pipe(self, size: int) -> bytes:
        data = bytearray(self._file.read1(size))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while data and len(data) < size and _arrives(self._file, deadline):
            if not (more := self._file.read1(size - len(data))):
                break
            data += more
        return bytes(data)


def _arrives(pipe: BinaryIO, deadline: float) -> bool:
    try:
        wait = deadline - time.monotonic()
        return wait > 0 and bool(select.select([pipe], [], [], wait)[0])
    except (OSError, ValueError):  # It has no descriptor to wait on, so just read.
        return True


def compression(head: bytes) -> str | None:
    """Return the compression that a file's first bytes announce."""
    return next((name for mark, name in _COMPRESSIONS.items() if re.match(mark, head)), None)


def decompressed(stream: Stream) -> Stream:
    """Return the stream's content."""
    codec = compression(stream.peek(16))
    return Stream(pa.CompressedInputStream(pa.PythonFile(stream, "r"), codec)) if codec else stream


def in_utf8(stream: Stream, encoding: str) -> Stream:
    """Return the stream's text as UTF-8."""
    if encoding == "utf-8":
        return stream
    return Stream(pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8"))


def count_byte(data: bytes, byte: bytes, stop: int = -1) -> int:
    """Count a byte in `data[:stop]`, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, stop) == ord(byte)))


def chunks(stream: Stream, cut: Callable[[bytes], int], newline: bytes) -> Iterator[bytes | None]:
    """Yield runs of whole records, then None if a record does not end.

    `cut` returns where the last whole record of its argument ends.
    """
    rest = b""
    while len(rest) <= RECORD_BYTES and (more := stream.read(CHUNK_BYTES)):
        data = rest + more
        end = cut(data)
        rest = data[end:]
        if end:
            yield data[:end]
    if rest:
        whole = len(rest) <= RECORD_BYTES and cut(rest + newline) > len(rest)
        yield rest + newline if whole else None

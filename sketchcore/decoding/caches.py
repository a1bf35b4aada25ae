"""Keeping what was decoded: in memory with its sketch, and between processes as files."""

from __future__ import annotations

import hashlib
import io
import json
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from sketchcore.errors import SketchError
from sketchcore.files import write_file

if TYPE_CHECKING:
    from sketchcore.sketching import Sketch

MAX_CACHED = 8

Value = TypeVar("Value")


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None


_entries: WeakKeyDictionary[Sketch, dict[object, _Entry]] = WeakKeyDictionary()
_lock = threading.Lock()


def cached_on(sketch: Sketch, key: object, make: Callable[[], Value]) -> Value:
    """Make a value once, and cache the last few for as long as the sketch lives."""
    with _lock:
        entries = _entries.setdefault(sketch, {})
        entry = entries[key] = entries.pop(key, _Entry())
        if len(entries) > MAX_CACHED:
            del entries[next(iter(entries))]
    with entry.lock:
        value: Value = make() if entry.value is None else entry.value
        entry.value = value
        return value


class CoresetFiles(Protocol):
    """Files by name. Any of them may be lost, and a failure to keep one is no error."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, content: bytes) -> None: ...

    def names(self) -> list[str]:
        """Return the names of those that may be borrowed, the oldest first."""


current_files: ContextVar[CoresetFiles | None] = ContextVar("coreset_files", default=None)
current_audience: ContextVar[str | None] = ContextVar("coreset_audience", default=None)


@contextmanager
def keeping_coresets(files: CoresetFiles | None) -> Iterator[None]:
    """Have each decode in this block look for its coreset among `files`, and leave it there."""
    mark = current_files.set(files)
    try:
        yield
    finally:
        current_files.reset(mark)


@contextmanager
def borrowing_coresets(audience: str | None) -> Iterator[None]:
    """Let queries in this block borrow the coresets that were kept for the same audience.

    Each of an audience must be allowed all the sums that any of it reads. None borrows nothing.
    """
    mark = current_audience.set(audience)
    try:
        yield
    finally:
        current_audience.reset(mark)


def kept(name: Callable[[], str], read: Callable[[bytes], Value]) -> Value | None:
    """Return what a file holds, unless it is absent or damaged."""
    if (files := current_files.get()) and (content := files.get(name())):
        with suppress(ValueError):
            return read(content)
    return None


def keep(name: Callable[[], str], content: Callable[[], bytes]) -> None:
    if files := current_files.get():
        files.put(name(), content())


def pack(facts: object, *arrays: Any) -> bytes:
    """Return a checksum, a line of JSON, and each array in NumPy's format."""
    import numpy as np  # The command line imports this module before it knows what it needs.

    (body := io.BytesIO()).write(json.dumps([facts, len(arrays)]).encode() + b"\n")
    for array in arrays:
        np.save(body, array, allow_pickle=False)
    return zlib.crc32(body.getbuffer()).to_bytes(4) + body.getvalue()


def unpack(content: bytes) -> tuple[Any, list[Any]]:
    import numpy as np

    if (body := io.BytesIO(content)).read(4) != zlib.crc32(memoryview(content)[4:]).to_bytes(4):
        raise ValueError("its checksum is wrong")
    facts, count = json.loads(body.readline())
    return facts, [np.load(body, allow_pickle=False) for _ in range(count)]


def digest(*choices: object) -> str:
    """Return a name that changes with the decoder and the choices made for it."""
    return hashlib.sha256(_decoder_version() + repr(choices).encode()).hexdigest()[:40]


def sketch_digest(sketch: Sketch) -> str:
    return cached_on(sketch, "digest", lambda: hashlib.sha256(sketch.to_bytes()).hexdigest()[:40])


@cache
def _decoder_version() -> bytes:
    """Unlike a number, a hash of the code cannot be forgotten when the decoder changes."""
    from sketchcore import __version__

    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join([__version__.encode(), *map(Path.read_bytes, sources)])).digest()


@dataclass(frozen=True)
class CoresetFolder:
    """The most recently used files, up to `limit` bytes, in a folder closed to other users."""

    folder: Path
    limit: int

    def get(self, name: str) -> bytes | None:
        with suppress(OSError):
            if self._is_private():
                os.utime(path := self.folder / f"{name}.coreset")
                return path.read_bytes()
        return None

    def put(self, name: str, content: bytes) -> None:
        with suppress(OSError, SketchError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_private() or len(content) > self.limit:
                return
            write_file(self.folder / f"{name}.coreset", content)
            files, total = {path: path.stat() for path in self.folder.glob("*.coreset")}, 0
            for path in sorted(files, key=lambda each: -files[each].st_mtime_ns):
                total += files[path].st_size
                if total > self.limit:
                    path.unlink(missing_ok=True)

    def names(self) -> list[str]:
        """Lend none, so that an answer from a file depends on that file alone."""
        return []

    def _is_private(self) -> bool:
        """Others could read a coreset in an open folder, or plant one."""
        status = self.folder.stat()
        return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)

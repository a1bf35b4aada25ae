"""Keeping what was decoded: in memory with its sketch, and between processes as Parquet files."""

from __future__ import annotations

import hashlib
import os
import threading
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

MAX_CACHED = 6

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


current_files: ContextVar[CoresetFiles | None] = ContextVar("coreset_files", default=None)


@contextmanager
def keeping_coresets(files: CoresetFiles | None) -> Iterator[None]:
    """Have each decode in this block look for its coreset among `files`, and leave it there."""
    mark = current_files.set(files)
    try:
        yield
    finally:
        current_files.reset(mark)


def file_name(sketch: Sketch, *choices: object) -> str:
    """Return a name that changes with the sketch, the decoder and the choices made for it."""
    return hashlib.sha256(
        _decoder_version() + repr(choices).encode() + sketch.to_bytes()
    ).hexdigest()[:40]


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

    def _is_private(self) -> bool:
        """Others could read a coreset in an open folder, or plant one."""
        status = self.folder.stat()
        return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)

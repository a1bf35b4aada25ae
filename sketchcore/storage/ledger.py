"""An append-only log that any number of processes share, with no lock between them.

Entry n is the key `log/<n>`, and creating that key is the commit. A writer that loses the race
reads the winner's entry and decides again, so every decision is made on all that came before it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Generic, Protocol, TypeVar

from pydantic import AwareDatetime, Field, ValidationError

from sketchcore.records import Record
from sketchcore.storage.backends import Backend, add_checksum, unique_name, verified_content
from sketchcore.storage.errors import DamageError, StoreError

CHECKPOINT_EVERY = 256


def now() -> datetime:
    return datetime.now(UTC)


class Entry(Record):
    """One commit. The nonce tells a writer's own entry from an equal one of another's."""

    nonce: str = Field(default_factory=unique_name)
    time: AwareDatetime = Field(default_factory=now)


E = TypeVar("E", bound=Entry)
Result = TypeVar("Result")


class State(Protocol[E]):
    def apply(self, entry: E) -> None: ...

    def as_entry(self) -> E:
        """Return one entry that turns an empty state into this one."""


S = TypeVar("S", bound=State)  # type: ignore[type-arg]


class Ledger(Generic[S, E]):
    """The state that a log describes. Entry 0 is made by `begin`; `absent` is raised without it."""

    def __init__(
        self,
        backend: Backend,
        folder: str,
        empty: Callable[[], S],
        entries: type[E],
        absent: Callable[[], Exception],
    ) -> None:
        self._backend = backend
        self._log = f"{folder}/log"
        self._checkpoints = f"{folder}/checkpoints"
        self._empty, self._entries, self._absent = empty, entries, absent
        self._lock = threading.RLock()
        self._state = empty()
        self._position, self._saved = -1, 0
        self._last: bytes | None = None

    @property
    def position(self) -> int:
        """The number of the last entry read."""
        return self._position

    def begin(self, entry: E) -> None:
        """Write entry 0, unless another process has."""
        key = self._key(0)
        self._backend.create(key, _encode(key, entry))

    @contextmanager
    def current(self) -> Iterator[S]:
        """Hold the state still, with every commit made so far by any process."""
        with self._lock:
            self._catch_up()
            yield self._state

    def commit(self, decide: Callable[[S], tuple[E | None, Result]]) -> Result:
        """Append the entry, if any, that `decide` returns. It is asked again after a lost race."""
        with self._lock:
            while True:
                self._catch_up()
                entry, result = decide(self._state)
                if entry is None:
                    return result
                key = self._key(self._position + 1)
                stored = _encode(key, entry)
                if self._backend.create(key, stored) and self._anchored():
                    self._advance(entry, stored)
                    return result

    def checkpoint(self, trim: Callable[[S], bool] = lambda _: False) -> None:
        """Save the state if enough has happened, so that start-up need not read the whole log.

        If `trim` says so, also delete the entries that the checkpoint stands for.
        """
        if not self._checkpoint_is_due():
            return
        older = self._numbers(self._checkpoints)
        self._saved = max(older, default=0)
        with self.current() as state:
            if not self._checkpoint_is_due():
                return
            position, entry, trims = self._position, state.as_entry(), trim(state)
        key = _numbered(self._checkpoints, position)
        self._backend.create(key, _encode(key, entry))
        for number in older:
            self._backend.delete(_numbered(self._checkpoints, number))
        # Oldest first: `_anchored` relies on it.
        for number in self._numbers(self._log) if trims else ():
            if number < position:
                self._backend.delete(self._key(number))

    def verify(self) -> Iterator[DamageError]:
        """Read every entry and checkpoint afresh, and yield what is wrong with them."""
        present = self._numbers(self._log)
        saved = self._numbers(self._checkpoints)
        keys = [self._key(number) for number in present]
        for key in keys + [_numbered(self._checkpoints, number) for number in saved]:
            try:
                if (stored := self._backend.get(key)) is not None:
                    self._decode(key, stored)
            except DamageError as error:
                yield error
        first = max(saved, default=0)
        for number in sorted(set(range(first, max([0, *present, *saved]) + 1)) - set(present)):
            if self._backend.get(self._key(number)) is None:
                yield DamageError(self._key(number), "is missing")

    def _checkpoint_is_due(self) -> bool:
        # A larger state costs more to save, so it is saved less often.
        return self._position - self._saved >= CHECKPOINT_EVERY * min(1 + self._position // 4096, 4)

    def _catch_up(self) -> None:
        fresh = list(self._read_after(self._position)) if self._last is not None else []
        if not self._anchored():
            self._load()
            return
        for entry, stored in fresh:
            self._advance(entry, stored)

    def _anchored(self) -> bool:
        """Say whether the last entry read is still there.

        Trimming frees old numbers. It goes oldest first, so while entry n stands, whatever is
        found or created after it is the true log, and not a slow writer's use of a freed number.
        """
        return self._last is not None and self._backend.get(self._key(self._position)) == self._last

    def _load(self) -> None:
        reached = self._position
        while True:
            saved = self._numbers(self._checkpoints)
            try:
                self._load_from(max(saved, default=None), reached)
                return
            except DamageError:
                self._position, self._last = reached, None
                # A newer checkpoint explains what went missing while it was being read.
                if self._numbers(self._checkpoints) == saved:
                    raise

    def _load_from(self, saved: int | None, reached: int) -> None:
        start = saved or 0
        anchor = self._backend.get(self._key(start))
        if anchor is None and saved is None and not self._numbers(self._log):
            raise self._absent()
        key = self._key(0) if saved is None else _numbered(self._checkpoints, saved)
        base = self._backend.get(key)
        if anchor is None or base is None:
            raise DamageError(key if base is None else self._key(start), "is missing")
        self._state, self._position = self._empty(), start - 1
        self._advance(self._decode(key, base), anchor)
        # Without this, a lost entry would look like the end of the log, and be written over.
        newest = max(self._numbers(self._log, after=start), default=start)
        for entry, stored in self._read_after(start):
            self._advance(entry, stored)
        if self._position < max(newest, reached):
            raise DamageError(self._key(self._position + 1), "is missing")
        if self._backend.get(self._key(start)) != anchor:
            raise DamageError(self._key(start), "is missing")

    def _read_after(self, position: int) -> Iterator[tuple[E, bytes]]:
        while (stored := self._backend.get(key := self._key(position + 1))) is not None:
            yield self._decode(key, stored), stored
            position += 1

    def _advance(self, entry: E, stored: bytes) -> None:
        self._state.apply(entry)
        self._position += 1
        self._last = stored

    def _decode(self, key: str, stored: bytes) -> E:
        try:
            return self._entries.model_validate_json(verified_content(key, stored))
        except ValidationError:
            raise StoreError(
                f"{key} in the store was written by a later release. Upgrade sketchcore."
            ) from None

    def _key(self, number: int) -> str:
        return _numbered(self._log, number)

    def _numbers(self, folder: str, after: int | None = None) -> list[int]:
        names = self._backend.names(folder, "" if after is None else f"{after:012d}")
        return [int(name) for name in names if name.isdecimal()]


def _numbered(folder: str, number: int) -> str:
    return f"{folder}/{number:012d}"


def _encode(key: str, entry: Entry) -> bytes:
    return add_checksum(key, entry.model_dump_json(exclude_defaults=True).encode())

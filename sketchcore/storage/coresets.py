"""The coresets that a collection keeps across restarts, until any of its rows is removed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from sketchcore.errors import SketchError
from sketchcore.storage.backends import Backend, add_checksum, unique_name, verified_content

MOST_FILES = 24
LARGEST_FILE = 32 << 20


class StoredCoresets:
    """A file is named `AGE-REMOVAL-NAME`, by the last removal of rows before its sketch was read.

    So make one of these before reading the sketch that is to be decoded.
    """

    def __init__(self, backend: Backend, folder: str, last_removal: Callable[[], str]) -> None:
        self._backend, self._folder = backend, f"{folder}/coresets"
        self._last_removal, self._seen = last_removal, last_removal()

    def get(self, name: str) -> bytes | None:
        with suppress(SketchError):
            for stored in self._backend.names(self._folder):
                key = f"{self._folder}/{stored}"
                if key.endswith(f"-{self._seen}-{name}") and (content := self._backend.get(key)):
                    with suppress(SketchError):
                        # A coreset may be lent to a sketch that was read after a removal.
                        is_current = self._last_removal() == self._seen
                        return verified_content(key, content) if is_current else None
        return None

    def names(self) -> list[str]:
        with suppress(SketchError):
            stored = self._backend.names(self._folder)
            return [name for each in stored if (name := each.partition(f"-{self._seen}-")[2])]
        return []

    def put(self, name: str, content: bytes) -> None:
        if len(content) > LARGEST_FILE:
            return
        key = f"{self._folder}/{unique_name()}-{self._seen}-{name}"
        # Answers go on when the disk is full, or the store is read-only.
        with suppress(SketchError):
            self._backend.put(key, add_checksum(key, content))
            try:
                self.sweep()  # A retraction may have overtaken the decode.
            except SketchError:  # So may the deletion of the collection.
                self._backend.delete(key)

    def sweep(self) -> None:
        """Erase those that may rest on removed rows, and then all but the newest."""
        # Listing comes first: whatever it finds is then judged by a state at least as new.
        names, removal = self._backend.names(self._folder), self._last_removal()
        current = [name for name in names if f"-{removal}-" in name]
        for name in set(names) - set(current[-MOST_FILES:]):
            self._backend.delete(f"{self._folder}/{name}")

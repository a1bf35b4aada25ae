"""A folder or S3 prefix of predictions, which workers fill and the coordinator publishes."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sketchcore.errors import SketchError
from sketchcore.tables import remote, writing

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_DONE = "_SUCCESS"
_OURS = re.compile(rf"(_[0-9a-f]+-)?predictions-\d+\.parquet|{_DONE}|\.\w+\.partial")
_FILE_NAME = re.compile(r"\.(jsonl?|tsv|txt|xlsx?|gz|zip|npy|feather|arrow|pq)$", re.I)
_REQUESTS_AT_ONCE = 16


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
        with writing(self.path), remote.requesting():
            store, found = self._store(), self.names()
            new = {self.hidden + _name(number) for number in range(parts)}
            if new - found:
                raise OSError("the workers' files are not there, so they do not share this folder")
            if _DONE in found:
                store.delete(_DONE)
            _each(store.delete, filter(_OURS.fullmatch, found - new - {_DONE}))
            _each(lambda name: store.rename(name, name.removeprefix(self.hidden)), new)
            store.put(_DONE, b"")

    def discard(self) -> None:
        """Delete this pass's files. Any that are missed go when the next pass is published."""
        with suppress(OSError), remote.requesting():
            _each(self._store().delete, (n for n in self.names() if n.startswith(self.hidden)))

    def names(self) -> set[str]:
        """Return the names of all that it holds."""
        with remote.requesting():
            return {entry["path"] for page in self._store().list() for entry in page}

    def _store(self) -> ObjectStore:
        from obstore.store import LocalStore

        return remote.store_at(self.path) if remote.is_url(self.path) else LocalStore(self.path)


@contextmanager
def filling(output: str) -> Iterator[Folder]:
    """Give a folder that is new, or holds only predictions. A failure leaves it as it was."""
    local = None if remote.is_url(output) else Path(output).absolute()
    folder = Folder(str(local or output.rstrip("/")), f"_{secrets.token_hex(4)}-")
    made = local if local and not local.exists() else None
    if made and _FILE_NAME.search(output):
        raise SketchError(f"Cannot write {output}. Name a folder, or a .parquet or .csv file.")
    with writing(output):
        if local:
            local.mkdir(parents=True, exist_ok=True)
        others = [name for name in folder.names() if not _OURS.fullmatch(name)]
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

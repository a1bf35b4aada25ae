"""Pushing rows as a private release, so that no retry draws the noise a second time.

A release is known by its id, or else by its sources and times. It is never known by its rows:
a resend that depended on them would tell the service whether one row had changed.
"""

from __future__ import annotations

import base64
import json
import os
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import TypeAdapter

from sketchcore.errors import DataError, MessagePart, Option, PrivacyError, SketchWarning
from sketchcore.files import PathLike
from sketchcore.privacy import Release, ReleaseByTime
from sketchcore.sketching import Sketch, Spec
from sketchcore.storage import ByPeriod, Receipt
from sketchcore.tables import ReadOptions
from sketchcore_service.schemas import BatchLine, Placement, Splitting
from sketchcore_workers.passes import Pass, Progress, tally_of

if TYPE_CHECKING:
    from distributed import Client

OpenSpan = tuple[datetime | None, datetime | None]

_NEW_ID_OR_REPLACE: list[MessagePart] = [
    "Give a new ",
    Option("id"),
    " to add them as well, or the old one with ",
    Option("replace", True),
    ".",
]
_TABLE = """CREATE TABLE IF NOT EXISTS releases (
    name TEXT PRIMARY KEY, settings TEXT, rows TEXT, content BLOB, acknowledged INTEGER)"""


class PendingRelease(NamedTuple):
    """A noisy release, how it was made, and a digest of its rows that must not leave the site."""

    settings: str
    digest: str
    content: bytes
    acknowledged: bool = False


def _default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "sketchcore", "outbox")


class Outbox:
    """A site's record of its releases. It outlasts a crash at any point, and two pushes at once."""

    def __init__(self, folder: PathLike | None) -> None:
        self._path = Path(folder or _default_folder(), "releases.sqlite")

    def find(self, name: str) -> PendingRelease | None:
        with self._transaction() as database:
            return _find(database, name)

    def put(
        self, name: str, pending: PendingRelease, instead_of: PendingRelease | None
    ) -> PendingRelease:
        """Store a release and return it, or return the one that another process got in first."""
        with self._transaction() as database:
            stored = _find(database, name)
            if stored and not (instead_of and stored.content == instead_of.content):
                return stored
            database.execute("REPLACE INTO releases VALUES (?, ?, ?, ?, ?)", (name, *pending))
            return pending

    def acknowledge(self, name: str, pending: PendingRelease) -> None:
        with self._transaction() as database:
            change = "UPDATE releases SET acknowledged = 1 WHERE name = ? AND content = ?"
            database.execute(change, (name, pending.content))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE")
                database.execute(_TABLE)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise PrivacyError(
                f"Cannot use the outbox {self._path}: {error}. Restore it, or name in ",
                Option("outbox"),
                " a folder that is writable and that outlasts this process.",
            ) from error


def _find(database: sqlite3.Connection, name: str) -> PendingRelease | None:
    row = database.execute("SELECT * FROM releases WHERE name = ?", (name,)).fetchone()
    return PendingRelease(*row[1:]) if row else None


@dataclass(frozen=True)
class PrivatePush:
    """Some rows, where they go, and how they are released."""

    collection: str
    spec: Spec
    site: str
    id: str | None
    data: object
    read: ReadOptions | None
    placement: Placement
    split: Splitting
    release: Release
    cluster: Client | None = None
    progress: Progress | None = None

    def run(
        self,
        outbox: Outbox,
        check: Callable[[Sequence[OpenSpan]], None],
        send: Callable[[Sketch | ByPeriod], Receipt],
    ) -> Receipt:
        """Send the release that the outbox holds, or else make one and store it first.

        `check` is given the spans of a new release before its rows are read, and may refuse them.
        """
        if self.placement.replace and self.id is None:
            raise PrivacyError(
                "Replacing needs the id of what is replaced. Pass ", Option("id"), "."
            )
        earlier = outbox.find(self._name)
        superseded = earlier and (earlier.acknowledged or earlier.settings != self._settings)
        if earlier and not (self.placement.replace and superseded):
            pending, digest = earlier, None
        else:
            fresh = self._make(check)
            pending, digest = outbox.put(self._name, fresh, earlier), fresh.digest
        if pending.settings != self._settings:
            raise PrivacyError(
                f"These rows were already released, with {pending.settings}. ", *_NEW_ID_OR_REPLACE
            )
        receipt = send(self._unpacked(pending.content))
        outbox.acknowledge(self._name, pending)
        if (digest or self._current_digest()) not in (None, pending.digest):
            raise PrivacyError(
                "The rows have changed since they were released under this name. That release "
                "was sent again, and the present rows were NOT sent. ",
                *_NEW_ID_OR_REPLACE,
            )
        return receipt

    @property
    def _times(self) -> str:
        split = self.split
        by = split.time_column and f"by {split.period} of {split.time_column} in {split.zone}"
        start, end = (moment.isoformat() if moment else None for moment in self._span)
        return " ".join(filter(None, [start and f"from {start}", end and f"to {end}", by]))

    @property
    def _span(self) -> OpenSpan:
        return self.placement.start, self.placement.end

    @property
    def _name(self) -> str:
        # A database's URL may hold a password, and does not say which rows are meant.
        files = None if self.read and self.read.sql else self.data
        known_by = self.id or [_paths_of(files), self._times]
        return json.dumps([self.collection, self.spec.fingerprint, self.site, known_by])

    @property
    def _settings(self) -> str:
        guarantee = self.release.guarantee
        return f"epsilon {guarantee.epsilon!r} and delta {guarantee.delta!r} {self._times}".strip()

    def _open(self) -> tuple[Pass, Release | ReleaseByTime]:
        run = Pass.over(self.data, self.read, self.cluster, self.progress, None)
        if (column := self.split.time_column) is None:
            return run, self.release
        period, zone = self.split.period, self.split.zone
        return run, ReleaseByTime.of(self.release, run.table, column, period, zone, self._span)

    def _make(self, check: Callable[[Sequence[OpenSpan]], None]) -> PendingRelease:
        run, job = self._open()
        check(job.spans if isinstance(job, ReleaseByTime) else [self._span])
        tally = tally_of(run, job)
        return PendingRelease(
            self._settings, tally.digest(), _packed(job.finish(tally, run.table.name))
        )

    def _current_digest(self) -> str | None:
        try:
            return str(tally_of(*self._open()).digest())
        except DataError as error:
            message = "The earlier release was sent again, unchecked against the rows. "
            warnings.warn(SketchWarning(message, *error.args), stacklevel=4)
            return None

    def _unpacked(self, content: bytes) -> Sketch | ByPeriod:
        spec = self.spec
        if self.split.time_column is None:
            return Sketch.from_bytes(content, spec, "The release in the outbox")
        lines = TypeAdapter(list[BatchLine]).validate_json(content)
        return {(line.start, line.end): Sketch.from_bytes(line.sketch, spec) for line in lines}


def _paths_of(data: object) -> list[str]:
    """Return the paths and URLs by which a release with no id is known."""
    sources = data if isinstance(data, list | tuple) else [data]
    paths = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    if len(paths) < len(sources):
        raise PrivacyError(
            "Rows that are not in files need a name, by which a retry is known. Pass ",
            Option("id"),
            ".",
        )
    return sorted(p if p == "-" or "://" in p else str(Path(p).resolve()) for p in paths)


def _packed(content: Sketch | ByPeriod) -> bytes:
    if isinstance(content, Sketch):
        return content.to_bytes()
    lines = [
        BatchLine(start=start, end=end, sketch=base64.b64encode(part.to_bytes()))
        for (start, end), part in content.items()
    ]
    return TypeAdapter(list[BatchLine]).dump_json(lines)

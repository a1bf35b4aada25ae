"""A site's record of its releases. Noise is drawn once, and stored before anything is sent."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from sketchcore.errors import PrivacyError

_TABLE = """CREATE TABLE IF NOT EXISTS releases (
    name TEXT PRIMARY KEY, settings TEXT, rows TEXT, content BLOB, acknowledged INTEGER)"""


class Letter(NamedTuple):
    """A noisy release, how it was made, and a digest of its rows that must not leave the site."""

    settings: str
    rows: str
    content: bytes
    acknowledged: bool = False


def default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "sketchcore", "outbox")


class Outbox:
    """Safe against a crash at any point, and against two pushes at once."""

    def __init__(self, folder: Path | None) -> None:
        self._path = (folder or default_folder()) / "releases.sqlite"

    def find(self, name: str) -> Letter | None:
        with self._transaction() as database:
            return _find(database, name)

    def put(self, name: str, letter: Letter, instead_of: Letter | None) -> Letter:
        """Store a letter and return it, or return the one that another process got in first."""
        with self._transaction() as database:
            held = _find(database, name)
            if held and not (instead_of and held.content == instead_of.content):
                return held
            database.execute("REPLACE INTO releases VALUES (?, ?, ?, ?, ?)", (name, *letter))
            return letter

    def acknowledge(self, name: str, letter: Letter) -> None:
        with self._transaction() as database:
            change = "UPDATE releases SET acknowledged = 1 WHERE name = ? AND content = ?"
            database.execute(change, (name, letter.content))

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
                f"Cannot use the outbox {self._path}: {error}. Restore it, or give --outbox a "
                "folder that is writable and that outlasts this process."
            ) from error


def _find(database: sqlite3.Connection, name: str) -> Letter | None:
    found = database.execute("SELECT * FROM releases WHERE name = ?", (name,)).fetchone()
    return Letter(*found[1:]) if found else None

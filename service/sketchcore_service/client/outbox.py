"""A site's own record of its private releases, and of what they have cost."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from sketchcore.errors import Option, PrivacyError
from sketchcore.files import PathLike
from sketchcore.sketching import Sketch
from sketchcore.storage import Budget, PolicyError, charge
from sketchcore_service.schemas import BatchLine

Cost = tuple[datetime | None, datetime | None, float]  # A start, an end and a ρ.

_COSTS = TypeAdapter(list[Cost])
_TABLES = (
    """CREATE TABLE IF NOT EXISTS releases (
    name TEXT PRIMARY KEY, settings TEXT, rows TEXT, content BLOB, acknowledged INTEGER)""",
    # A release's row gives way to its replacement's, but what it cost stays spent.
    "CREATE TABLE IF NOT EXISTS spending (sha256 TEXT PRIMARY KEY, account TEXT, costs TEXT)",
)
_SPAN = re.compile(r"epsilon \S+ and delta \S+(?: from (\S+))?(?: to (\S+))?")


class Account(NamedTuple):
    """Whose budget a release is from. A collection made anew, but not restored, has a new one."""

    collection: str
    fingerprint: str
    site: str
    created: str

    def name_of(self, known_by: object) -> str:
        return json.dumps([self.collection, self.fingerprint, self.site, known_by])


class PendingRelease(NamedTuple):
    """A noisy release, how it was made, and a digest of its rows that must not leave the site."""

    settings: str
    digest: str
    content: bytes
    acknowledged: bool = False

    def costs(self) -> list[Cost]:
        """Return what each of its sketches costs, as the sketches themselves state."""
        if self.content.startswith(b"["):
            lines = TypeAdapter(list[BatchLine]).validate_json(self.content)
            return [(line.start, line.end, _rho_of(line.sketch)) for line in lines]
        span = _SPAN.match(self.settings)
        texts = span.groups() if span else (None, None)
        start, end = (datetime.fromisoformat(text) if text else None for text in texts)
        return [(start, end, _rho_of(self.content))]


def _rho_of(content: bytes) -> float:
    privacy = Sketch.from_bytes(content, name="A release in the outbox").privacy
    return privacy.total_rho if privacy else 0.0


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

    def spent(self, account: Account) -> list[Cost]:
        """Return the costs of all that was released from an account, whether or not it arrived.

        A release is charged to the account that first finds it here.
        """
        prefix, key = account.name_of(None).removesuffix("null]"), json.dumps(account)
        with self._transaction() as database:
            entered = {sha256 for (sha256,) in database.execute("SELECT sha256 FROM spending")}
            query = "SELECT * FROM releases WHERE substr(name, 1, ?) = ?"
            for row in database.execute(query, (len(prefix), prefix)):
                release = PendingRelease(*row[1:])
                if (sha256 := hashlib.sha256(release.content).hexdigest()) not in entered:
                    entry = sha256, key, _COSTS.dump_json(release.costs()).decode()
                    database.execute("INSERT INTO spending VALUES (?, ?, ?)", entry)
            rows = database.execute("SELECT costs FROM spending WHERE account = ?", (key,))
            return [cost for (costs,) in rows for cost in _COSTS.validate_json(costs)]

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
                for table in _TABLES:
                    database.execute(table)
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


def require_affordable(
    budget: Budget, site: str, earlier: Sequence[Cost], costs: Sequence[Cost]
) -> None:
    """Refuse releases that would overspend, by the service's record or by the outbox's."""
    policy, spent = budget.policy, {spending.period: spending.rho for spending in budget.spent}
    charge(policy, site, spent, costs)
    if policy.budget_epsilon is None:
        return
    unlimited = policy.copy_with(budget_epsilon=None)
    released: dict[datetime | None, float] = {}
    for cost in earlier:
        for due in (
            charge(unlimited, site, {}, [cost]) if cost[0] or not policy.budget_period else ()
        ):
            released[due.period] = released.get(due.period, 0.0) + due.rho
    try:
        charge(policy, site, released, costs)
    except PolicyError as error:
        raise PolicyError(
            *error.args,
            " This is by the outbox's record. The service's shows less, as it would after being "
            "restored from a backup, but what was released stays released.",
        ) from None

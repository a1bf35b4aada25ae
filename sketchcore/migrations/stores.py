"""Bringing a store of format 1 or 2 up to date, once.

Those formats knew a table by its sums and by guesses. Each table becomes a source that is known
only by its sums, until it is pushed again unchanged. A stream of format 2 keeps its place.
Sketch files, tokens, monitors and refinements stay as they are.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

from sketchcore.files import PathLike
from sketchcore.storage.backends import Backend, add_checksum, open_backend, verified_content
from sketchcore.storage.catalogue import Catalogue, CatalogueChange
from sketchcore.storage.entries import Change, ContributionRecord, Policy
from sketchcore.storage.errors import DamageError, StoreError
from sketchcore.storage.ledger import Ledger
from sketchcore.storage.sources import Bookmark, CountedSource, period_key
from sketchcore.storage.state import CollectionState

Json = dict[str, Any]
_HEAD_ROWS = 64


def migrate_store(location: PathLike) -> bool:
    """Bring the store in a folder or at an s3:// URL up to date, and say whether it was not."""
    backend = open_backend(location)
    marker = backend.get("format.json")
    if marker is None or not re.search(rb'"version": [123]\b', marker):
        raise StoreError(
            f"There is no store of this release or an earlier one at {os.fspath(location)}. "
            "Check the path."
        )
    return migrate_backend(backend)


def migrate_backend(backend: Backend) -> bool:
    """Any number of processes may do this at once, and one that is killed can do it again."""

    def decide(catalogue: Catalogue) -> tuple[CatalogueChange | None, bool]:
        if catalogue.version >= 3:
            return None, False
        for ref in catalogue.collections.values():
            _migrate_collection(backend, f"collections/{ref.uid}")
        return CatalogueChange(version=3), True

    def absent() -> Exception:
        return DamageError("catalogue/log", "is missing")

    return Ledger(backend, "catalogue", Catalogue, CatalogueChange, absent).commit(decide)


class Overlay:
    """A backend that keeps its changes in memory, to read an old store and leave it as it is."""

    def __init__(self, stored: Backend) -> None:
        self._stored, self._changed = stored, dict[str, bytes | None]()

    def get(self, key: str) -> bytes | None:
        return self._changed[key] if key in self._changed else self._stored.get(key)

    def create(self, key: str, content: bytes) -> bool:
        if is_free := self.get(key) is None:
            self.put(key, content)
        return is_free

    def put(self, key: str, content: bytes) -> None:
        self._changed[key] = content

    def delete(self, key: str) -> None:
        self._changed[key] = None

    def names(self, folder: str, after: str = "") -> list[str]:
        changed = (key for key in self._changed if key.rpartition("/")[0] == folder)
        names = {*self._stored.names(folder), *(key.rpartition("/")[2] for key in changed)}
        kept = (name for name in names if self._changed.get(f"{folder}/{name}", b"") is not None)
        return sorted(name for name in kept if name > after)

    def walk(self) -> list[str]:
        keys = {*self._stored.walk(), *self._changed}
        return sorted(key for key in keys if self._changed.get(key, b"") is not None)

    def clear(self, folder: str) -> None:
        self._changed |= {key: None for key in self.walk() if key.startswith(f"{folder}/")}


def _migrate_collection(backend: Backend, folder: str) -> None:
    """Append the whole state as one entry, make that the checkpoint, and delete the rest."""
    while True:
        saved = _numbers(backend, f"{folder}/checkpoints")
        try:
            position, entries = _read_log(backend, folder, max(saved, default=None))
        except DamageError:
            if _numbers(backend, f"{folder}/checkpoints") == saved:
                raise
            continue  # Another process has just finished, and deleted what was being read.
        if entries[-1].get("version") == 3:
            break
        key = f"{folder}/log/{position + 1:012d}"
        content = _converted(entries).model_dump_json(exclude_defaults=True)
        backend.create(key, add_checksum(key, content.encode()))
    key = f"{folder}/checkpoints/{position:012d}"
    backend.create(key, add_checksum(key, json.dumps(entries[-1]).encode()))
    for kind in ("checkpoints", "log"):
        for number in _numbers(backend, f"{folder}/{kind}"):
            if number < position:
                backend.delete(f"{folder}/{kind}/{number:012d}")


def _numbers(backend: Backend, folder: str) -> list[int]:
    return [int(name) for name in backend.names(folder) if name.isdecimal()]


def _read_log(backend: Backend, folder: str, saved: int | None) -> tuple[int, list[Json]]:
    """Return the entries from the last checkpoint to the end, or to the migration's own."""
    first = saved or 0
    last = max(_numbers(backend, f"{folder}/log"), default=0)
    entries = []
    for number in range(first, max(first, last) + 1):
        key = f"{folder}/{'checkpoints' if number == saved else 'log'}/{number:012d}"
        if (stored := backend.get(key)) is None:
            raise DamageError(key, "is missing")
        entries.append(json.loads(verified_content(key, stored)))
        if entries[-1].get("version") == 3:
            break
    return number, entries


def _converted(entries: list[Json]) -> Change:
    old: dict[tuple[str, str], Json] = {}
    for source in (source for entry in entries for source in entry.get("sources", ())):
        earlier = old.get((source["site"], source["id"]), {}) if source.get("is_stream") else {}
        marks = sorted([*earlier.get("marks", ()), *source["marks"]], key=lambda mark: mark["rows"])
        old[source["site"], source["id"]] = source | {"marks": marks[:-1][:8] + marks[-1:]}
    state = CollectionState()
    for entry in entries:
        policy = entry.get("policy")
        if policy is not None:
            policy = {name: policy[name] for name in policy.keys() & Policy.model_fields.keys()}
            policy["allow_exact"] = True
        state.apply(Change.model_validate(entry | {"policy": policy, "sources": ()}))
    whole = state.as_entry()
    names = _names(old, [*whole.added, *whole.retracted])

    def converted(record: ContributionRecord) -> ContributionRecord:
        key = record.site, record.stream or record.batch
        # The time of arrival has microseconds, and one that was stated hardly ever does.
        is_dated = record.start < record.end or not record.start.microsecond
        period = period_key(record.start, record.end) if is_dated else ""
        name, stream = names[key], record.stream and names[key]
        return record.copy_with(source=name, stream=stream, members=(name,), period=period)

    added, retracted = (tuple(map(converted, each)) for each in (whole.added, whole.retracted))
    live, former = _by_source(added), _by_source(retracted)
    tags = {(record.site, record.tag) for record in added}
    sources = [
        _source(site, name, live[site, name], former[site, name], tags, old.get((site, id), {}))
        for (site, id), name in names.items()
    ]
    return whole.copy_with(version=3, added=added, retracted=retracted, sources=tuple(sources))


def _by_source(
    records: tuple[ContributionRecord, ...],
) -> dict[tuple[str, str], list[ContributionRecord]]:
    by_source = defaultdict(list)
    for record in records:
        by_source[record.site, record.source].append(record)
    return by_source


def _names(
    old: dict[tuple[str, str], Json], records: list[ContributionRecord]
) -> dict[tuple[str, str], str]:
    """Name each table and stream by the id that its user gave it, or else by its file."""
    wanted = {key: one.get("name") or "stream" for key, one in old.items() if one.get("is_stream")}
    for record in records:
        file = re.sub(r"#[0-9a-f]{6}$", "", record.source)
        is_derived = re.fullmatch(r"[0-9a-f]{20}(-\d+)?", record.batch)
        name = file if is_derived and file else record.batch
        wanted.setdefault((record.site, record.stream or record.batch), name)
    names, seen = {}, Counter[tuple[str, str]]()
    for (site, id), name in wanted.items():
        seen[site, name] += 1
        is_first = seen[site, name] == 1 and name != "stream"
        names[site, id] = name if is_first else f"{name}~{seen[site, name]}"
    return names


def _source(
    site: str,
    name: str,
    live: list[ContributionRecord],
    former: list[ContributionRecord],
    tags: set[tuple[str, str]],
    old: Json,
) -> CountedSource:
    counted = {record.period for record in live}
    lost = [one for one in former if one.period not in counted or old.get("is_stream")]
    lost = [one for one in lost if (site, one.tag) not in tags]
    rows = Counter[str]()
    for record in (*live, *lost):
        rows[f"{record.period} -"] += record.count + record.skipped
    ends: list[datetime] = [record.end for record in live if record.period]
    source = CountedSource(
        site=site,
        name=name,
        revision=1,
        marks={cell: (count, 0) for cell, count in rows.items()},
        retracted={record.id: record.period for record in lost},
        latest=max(ends).timestamp() if ends else None,
        is_anonymous=True,
    )
    if not old.get("is_stream"):
        return source
    # A reader that joined a stream in its middle hashed from there, and so left no place to check.
    marks = [
        Bookmark(**{key: mark[key] for key in mark.keys() & Bookmark.model_fields.keys()})
        for mark in old["marks"]
        if mark.get("digest") and not mark.get("since")
    ]
    if not marks or marks[-1].rows != old["marks"][-1]["rows"] or old.get("held"):
        return source
    head = [mark for mark in marks if mark.rows <= _HEAD_ROWS]
    return source.copy_with(head=tuple(head[:1] + head[1:][-1:]), end=marks[-1])

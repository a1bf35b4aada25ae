"""A collection's sums: its sketch files, the roll-ups made from them, and their cache."""

from __future__ import annotations

import hashlib
import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from operator import itemgetter
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from sketchcore.errors import SketchError, TaskError
from sketchcore.sketching import Sketch, Spec, merge, without_spec
from sketchcore.storage.backends import (
    Backend,
    add_checksum,
    age_of,
    create_unique,
    verified_content,
)
from sketchcore.storage.coresets import StoredCoresets
from sketchcore.storage.drafts import Draft
from sketchcore.storage.entries import Change, Contribution, ContributionRecord, Policy, Selection
from sketchcore.storage.errors import DamageError, StoreError
from sketchcore.storage.ledger import Ledger
from sketchcore.storage.quotas import require_enough_rows
from sketchcore.storage.state import CollectionState, Run, children, name_of, rollups

# A file that no entry names may belong to a commit under way, until it is this old.
ORPHAN_SECONDS = 3600

logger = logging.getLogger("sketchcore.storage")
Result = TypeVar("Result")
ROLL_UP_EVERY = 64
_WRITTEN_AT_ONCE = 8

# The decoder keeps a few coresets with a sketch. Each has a bulk, which is smaller for a wide
# table, and some more points for each group and shell.
_CORESETS_KEPT, _BULK_POINTS, _BULK_VALUES, _POINTS_A_PART = 6, 40_000, 7_500_000, 1000


class SketchCache:
    """Recently used sketches, within a memory budget that a store's collections share."""

    def __init__(self, budget: int) -> None:
        self._lock = threading.Lock()
        self._entries: LRUCache[tuple[str, str], tuple[Sketch, int]] = LRUCache(
            budget, itemgetter(1)
        )

    def get(self, owner: str, key: str) -> Sketch | None:
        with self._lock:
            entry = self._entries.get((owner, key))
        return entry[0] if entry else None

    def keep(self, owner: str, key: str, sketch: Sketch, *, decoding: bool = False) -> Sketch:
        """Return the one sketch held under this key. Coresets live as long as their sketch."""
        coresets = _room_for_coresets(sketch) if decoding else 0
        size = min(_size_of(sketch) + coresets, self._entries.maxsize)
        with self._lock:
            sketch, charged = self._entries.get((owner, key), (sketch, 0))
            self._entries[owner, key] = sketch, max(int(size), charged)
        return sketch

    def forget(self, owner: str) -> None:
        with self._lock:
            for key in [key for key in self._entries if key[0] == owner]:
                del self._entries[key]


def _size_of(sketch: Sketch) -> int:
    return 4096 + sketch.nbytes + 2048 * sum(1 + len(each.shells) for each in sketch.parts.values())


def _room_for_coresets(sketch: Sketch) -> int:
    width = len(sketch.spec.encoding.names)
    parts = sum(1 + len(part.shells) for part in sketch.parts.values())
    points = min(_BULK_POINTS, _BULK_VALUES // width) + _POINTS_A_PART * parts
    return 8 * _CORESETS_KEPT * points * (width + 2)


class Portions(NamedTuple):
    """A sum, and how to read the part of it that is each site's, and each contribution's."""

    total: Sketch
    sites: dict[str, Callable[[], Sketch]]
    contributions: list[tuple[Contribution, Callable[[], Sketch]]]


class BlobStore:
    """A collection's files: a sketch for each contribution, and the roll-ups made from them."""

    def __init__(
        self, backend: Backend, folder: str, versions: Callable[[], list[Spec]], cache: SketchCache
    ) -> None:
        self._backend, self._folder, self.versions, self._cache = backend, folder, versions, cache
        self._blobs, self._rollups = f"{folder}/blobs", f"{folder}/rollups"

    def write(self, drafts: Sequence[Draft]) -> None:
        """Store some files durably. Several wait for the disk, or for S3, at once."""
        if len(drafts) > 1:
            with ThreadPoolExecutor(_WRITTEN_AT_ONCE) as threads:
                list(threads.map(self._write, drafts))
        elif drafts:
            self._write(drafts[0])

    def _write(self, draft: Draft) -> None:
        create_unique(self._backend, self._blob_key(draft.blob), draft.content)
        # The next roll-up needs it, and reading the file again would give these very sums.
        if draft.part.file:
            self._cache.keep(self._folder, draft.blob, draft.part.sketch)

    def read(self, record: ContributionRecord) -> Sketch:
        return self._cache.get(self._folder, record.blob) or self._cache.keep(
            self._folder, record.blob, self._read_blob(record)
        )

    def erase(self, blobs: Iterable[str]) -> None:
        for blob in blobs:
            self._backend.delete(self._blob_key(blob))

    def total(self, runs: list[Run], built: list[str]) -> Sketch:
        """Return the sum of `runs`. Any roll-up made on the way is stored, and named in `built`."""
        return merge([Sketch.empty(self.versions()[-1]), *(self._sum(run, built) for run in runs)])

    def build(self, runs: Iterable[Run], built: list[str]) -> None:
        """Store each of these roll-ups that is not there yet, and those that it needs."""
        present = set(self.stored_rollups())
        for run in runs:
            if len(run) > 1 and name_of(run) not in present:
                self._rebuild(run, built)
                present.add(name_of(run))

    def coresets(self, last_removal: Callable[[], str]) -> StoredCoresets:
        return StoredCoresets(self._backend, self._folder, last_removal)

    def stored_rollups(self) -> list[str]:
        return self._backend.names(self._rollups)

    def prune(self, names: Iterable[str], runs: list[Run]) -> None:
        """Delete those of the named roll-ups that are not in or under `runs`."""
        if names := set(names):
            for name in names - {name_of(run) for run in rollups(runs)}:
                self._backend.delete(f"{self._rollups}/{name}")

    def stored_blobs(self) -> list[str]:
        return [name.removesuffix(".sketch") for name in self._backend.names(self._blobs)]

    def sweep(self, blobs: list[str], live: set[str], retracted: set[str]) -> None:
        """Erase what a crash left behind, before a commit or after a retraction."""
        unused = (blob for blob in blobs if blob not in live)
        self.erase(blob for blob in unused if blob in retracted or age_of(blob) > ORPHAN_SECONDS)

    def verify_blob(self, record: ContributionRecord) -> DamageError | None:
        try:
            self._read_blob(record)
        except DamageError as error:
            return error
        return None

    def verify_rollups(self) -> Iterator[DamageError]:
        for name in self.stored_rollups():
            try:
                self._read_rollup(name)
            except DamageError as error:
                yield error

    def _sum(self, run: Run, built: list[str]) -> Sketch:
        if len(run) == 1:
            return self.read(run[0][1])
        name = name_of(run)
        if cached := self._cache.get(self._folder, name):
            return cached
        try:
            if stored := self._read_rollup(name):
                return self._cache.keep(self._folder, name, stored)
        except DamageError as error:
            logger.warning("Rebuilding a roll-up: %s.", error.finding)
        return self._rebuild(run, built)

    def _rebuild(self, run: Run, built: list[str]) -> Sketch:
        name, content = name_of(run), without_spec(self.total(children(run), built).to_bytes())
        key = f"{self._rollups}/{name}"
        built.append(name)
        # Queries go on when the disk is full, or the store is read-only.
        with suppress(StoreError):
            self._backend.put(key, add_checksum(key, content))
        # Reading it back makes every process use the very same sums, and so give the same model.
        return self._cache.keep(self._folder, name, self._parse(key, content))

    def _read_rollup(self, name: str) -> Sketch | None:
        key = f"{self._rollups}/{name}"
        stored = self._backend.get(key)
        return None if stored is None else self._parse(key, verified_content(key, stored))

    def _read_blob(self, record: ContributionRecord) -> Sketch:
        return self.stored(record)[0]

    def stored(self, record: ContributionRecord) -> tuple[Sketch, bytes]:
        key = self._blob_key(record.blob)
        content = self._backend.get(key)
        place = f'{key} (contribution "{record.id}" of site "{record.site}")'
        if content is None:
            raise DamageError(place, "is missing")
        if hashlib.sha256(content).hexdigest() != record.sha256:
            raise DamageError(place, "does not match its checksum")
        return self._parse(place, content), content

    def _parse(self, place: str, content: bytes) -> Sketch:
        try:
            return Sketch.from_bytes(content, self.versions())
        except SketchError as error:
            raise DamageError(place, "is not a sketch of this collection") from error

    def _blob_key(self, blob: str) -> str:
        return f"{self._blobs}/{blob}.sketch"


class Rollups:
    """Keeps a collection's sums in step with its ledger, while other processes change both."""

    def __init__(
        self,
        folder: str,
        ledger: Ledger[CollectionState, Change],
        blob_store: BlobStore,
        cache: SketchCache,
    ) -> None:
        self._folder, self._ledger, self._blob_store, self._cache = (
            folder,
            ledger,
            blob_store,
            cache,
        )
        self._last_removal = ""
        self._rolled_up_at = self._pruned_at = 0
        self._after_commit = threading.Lock()

    def select(self, selection: Selection, decoding: bool, or_skipped: bool) -> Sketch:
        with self._ledger.current() as state:
            runs, policy, seen = state.cover(selection), state.policy, self._forget_removed(state)
            version = state.specs[-1]
        return self._selected(selection, runs, version, policy, seen, decoding, or_skipped)

    def split(self, selection: Selection) -> Portions:
        """Return a selection's sum and its portions, all as of one commit."""
        with self._ledger.current() as state:
            runs, policy, seen = state.cover(selection), state.policy, self._forget_removed(state)
            version, records = state.specs[-1], [r for r in state.selected(selection) if r.count]
            sites = sorted({record.site for record in records})
            covers = {site: state.cover(selection.copy_with(sites=[site])) for site in sites}
        total = self._selected(selection, runs, version, policy, seen, True, False)

        def read(record: ContributionRecord) -> Sketch:
            if (own := self._blob_store.read(record)).spec.fingerprint == total.spec.fingerprint:
                return own
            key = f"{version} {record.blob}"
            found = self._cache.get(self._folder, key)
            return found or self._cache.keep(self._folder, key, own.under(total.spec))

        def total_of(site: str) -> Sketch:
            with self._building(seen) as built:
                return self._blob_store.total(covers[site], built)

        return Portions(
            total,
            {site: partial(total_of, site) for site in sites},
            [(record, partial(read, record)) for record in records],
        )

    def _selected(
        self,
        selection: Selection,
        runs: list[Run],
        version: str,
        policy: Policy,
        seen: str,
        decoding: bool,
        or_skipped: bool,
    ) -> Sketch:
        members = [member for run in runs for member in run]
        if not any(record.count or (or_skipped and record.skipped) for _, record in members):
            raise TaskError(
                "The collection has no rows in this selection. Add some, or widen the selection."
            )
        key = json.dumps([version, name_of(members), sorted(selection.groups or ())])
        total = self._cache.get(self._folder, key)
        if total is None:
            with self._building(seen) as built:
                total = self._blob_store.total(runs, built)
            total = total.select(selection.groups) if selection.groups else total
        require_enough_rows(total.smallest_part, policy, "This selection")
        return self._cache.keep(self._folder, key, total, decoding=decoding)

    def roll_up(self, always: bool) -> None:
        """Store the roll-ups that are due, and delete those that they supersede."""
        with self._ledger.current() as state:
            seen = self._forget_removed(state)
            is_due = state.additions - self._rolled_up_at >= ROLL_UP_EVERY
            if not always and (self._after_commit.locked() or not is_due):
                return
            runs, additions = state.covers(), state.additions
        with self._building(seen) as built:
            self._blob_store.build(rollups(runs) if always else runs, built)
        self._rolled_up_at = additions
        # Pruning walks every tree, so a larger collection does it less often.
        if always or additions - self._pruned_at >= sum(map(len, runs)) // 16:
            self._prune(set(self._blob_store.stored_rollups()) - set(built))
            self._pruned_at = additions

    def roll_up_site(self, site: str) -> None:
        """Store a site's roll-ups after a large commit, so that no query has to.

        The commit stands whatever happens here, and a query that meets the same fault reports it.
        """
        with self._after_commit, suppress(SketchError):
            with self._ledger.current() as state:
                seen = self._forget_removed(state)
                runs = state.sites[site].cover() if site in state.sites else []
            with self._building(seen) as built:
                self._blob_store.build(runs, built)

    def sweep(self) -> None:
        """Erase every sum that the ledger no longer holds."""
        # Listing comes first: whatever it finds is then judged by a state at least as new.
        blobs = self._blob_store.stored_blobs()
        with self._ledger.current() as state:
            self._forget_removed(state)
            live, retracted = self.live_blobs(), {record.blob for record in state.retracted()}
        self._blob_store.sweep(blobs, live, retracted)
        self._prune(self._blob_store.stored_rollups())
        self.coresets().sweep()

    def coresets(self) -> StoredCoresets:
        return self._blob_store.coresets(self._latest_removal)

    def retrying(self, action: Callable[[], Result]) -> Result:
        """Run `action` again if a file that it missed may just have been retracted."""
        while True:
            before = self._last_removal
            try:
                return action()
            except DamageError:
                if self._latest_removal() == before:
                    raise

    def live_blobs(self) -> set[str]:
        with self._ledger.current() as state:
            return {record.blob for record in state.live.values()}

    @contextmanager
    def _building(self, seen: str) -> Iterator[list[str]]:
        """Take back new roll-ups if a retraction, and its sweep, overtook their making."""
        built: list[str] = []
        try:
            yield built
        finally:
            if built and self._latest_removal() != seen:
                self._prune(built)

    def _prune(self, names: Iterable[str]) -> None:
        with self._ledger.current() as state:
            runs = state.covers()
        self._blob_store.prune(names, runs)

    def _forget_removed(self, state: CollectionState) -> str:
        """Drop sums from memory too, once any process has removed a contribution."""
        if state.last_removal != self._last_removal:
            self._last_removal = state.last_removal
            self._cache.forget(self._folder)
        return self._last_removal

    def _latest_removal(self) -> str:
        with self._ledger.current() as state:
            return self._forget_removed(state)

"""A store: collections and tokens, in a folder or under an S3 prefix."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator

from sketchcore.files import PathLike
from sketchcore.sketching import Spec
from sketchcore.storage.backends import (
    SCRATCH,
    age_of,
    copy_keys,
    open_backend,
    require_atomic_create,
    unique_name,
)
from sketchcore.storage.catalogue import Catalogue, CatalogueChange, CollectionRef, Tokens
from sketchcore.storage.collection import Collection, folder_of, lay_out, ledger_of
from sketchcore.storage.entries import Policy, check_name
from sketchcore.storage.errors import ConflictError, DamageError, NotFoundError, StoreError
from sketchcore.storage.jobs import no_such_job
from sketchcore.storage.ledger import Ledger, now
from sketchcore.storage.sums import ORPHAN_SECONDS, SketchCache

FORMAT = {"format": "sketchcore.store", "version": 3}
_READABLE = [json.dumps(FORMAT | {"version": version}).encode() for version in (1, 2, 3)]
_FORMAT_KEY = "format.json"


class Store:
    """Any number of threads and processes may use one store at once.

    One of an earlier format is migrated. With `untouched`, as for a backup, that is only in memory.
    """

    def __init__(
        self,
        location: PathLike,
        *,
        create: bool = True,
        cache_mb: int = 512,
        untouched: bool = False,
    ) -> None:
        self._backend = self._stored = open_backend(location)
        if untouched and self._backend.get(_FORMAT_KEY) in _READABLE[:-1]:
            from sketchcore.migrations.stores import Overlay

            self._backend = Overlay(self._stored)
        self._cache = SketchCache(max(1, cache_mb << 20))
        self._lock = threading.Lock()
        self._open: dict[str, Collection] = {}
        self._catalogue = Ledger(
            self._backend,
            "catalogue",
            Catalogue,
            CatalogueChange,
            lambda: DamageError("catalogue/log", "is missing"),
        )
        self.tokens = Tokens(self._catalogue)
        self.is_new = False
        self._check_format(os.fspath(location), create)

    def create(self, name: str, spec: Spec, policy: Policy | None = None) -> bool:
        """Make a collection, and return False if it was already there with this spec."""
        ref = CollectionRef(name=check_name(name, "collection"), uid=unique_name(), created=now())

        def decide(catalogue: Catalogue) -> tuple[CatalogueChange | None, bool]:
            if name in catalogue.collections:
                return None, False
            return CatalogueChange(created=(ref,)), True

        if name not in self.names():
            lay_out(self._backend, ref, spec, policy or Policy())
            if self._catalogue.commit(decide):
                return True
            self._backend.clear(folder_of(ref))
        existing = self.collection(name)
        if not existing.spec.extends(spec):
            raise ConflictError(
                f'The collection "{name}" exists with another spec. Use its spec, or another name.'
            )
        if policy not in (None, existing.policy):
            raise ConflictError(f'"{name}" exists with another policy. Change that explicitly.')
        return False

    def collection(self, name: str) -> Collection:
        with self._catalogue.current() as catalogue:
            ref = catalogue.ref(name)
        return self._opened(ref)

    def collection_of_job(self, id: str) -> Collection:
        with self._catalogue.current() as catalogue:
            owners = [ref for ref in catalogue.collections.values() if id.startswith(ref.uid)]
        if not owners:
            raise no_such_job(id)
        return self._opened(owners[0])

    def names(self) -> list[str]:
        with self._catalogue.current() as catalogue:
            return sorted(catalogue.collections)

    def delete(self, name: str) -> None:
        """Remove a collection and erase all that it held. Its site tokens stop working."""

        def decide(catalogue: Catalogue) -> tuple[CatalogueChange, CollectionRef]:
            ref = catalogue.ref(name)
            return CatalogueChange(deleted=(ref,)), ref

        self._erase(self._catalogue.commit(decide))

    def compact(self, *, thorough: bool = False) -> None:
        """Keep the catalogue quick to read. A `thorough` pass erases what crashes left behind."""
        self._catalogue.checkpoint()
        with self._catalogue.current() as catalogue:
            deleted = [one for one in catalogue.deleted if thorough or one.uid in self._open]
        for ref in deleted:
            self._erase(ref)
        for name in self._backend.names(SCRATCH) if thorough else ():
            if age_of(name) > ORPHAN_SECONDS:
                self._backend.delete(f"{SCRATCH}/{name}")

    def verify(self) -> list[str]:
        """Read everything, change nothing, and return a line for each thing missing or altered."""
        findings = [error.finding for error in self._catalogue.verify()]
        if findings:
            return findings
        with self._catalogue.current() as catalogue:
            refs = list(catalogue.collections.values())
        for ref in refs:
            distinct = dict.fromkeys(self._findings(ref))
            findings += [f'collection "{ref.name}": {finding}' for finding in distinct]
        return findings

    def require_atomic_create(self) -> None:
        """Refuse a backend that lets two writers take one key, as some S3 servers do."""
        require_atomic_create(self._backend, raced=True)

    def copy_to(self, location: PathLike) -> Store:
        """Copy this store, which nothing may be writing to, and return the copy."""
        target = open_backend(location)
        if target.get(_FORMAT_KEY) is not None:
            raise ConflictError(f"There is already a store at {location}. Choose an empty place.")
        # The marker comes last, so that half a copy is not taken for a store.
        copy_keys(self._stored, target, last=_FORMAT_KEY)
        return Store(location, create=False, untouched=True)

    def _findings(self, ref: CollectionRef) -> Iterator[str]:
        try:
            yield from (error.finding for error in ledger_of(self._backend, ref).verify())
            fresh = Collection(self._backend, ref, self._cache)
            yield from (error.finding for error in fresh.verify())
        except DamageError as error:
            yield error.finding
        except NotFoundError:
            return

    def _opened(self, ref: CollectionRef) -> Collection:
        with self._lock:
            if ref.uid not in self._open:
                self._open[ref.uid] = Collection(self._backend, ref, self._cache)
            return self._open[ref.uid]

    def _erase(self, ref: CollectionRef) -> None:
        with self._lock:
            self._open.pop(ref.uid, None)
        self._cache.forget(folder_of(ref))
        self._backend.clear(folder_of(ref))

    def _check_format(self, location: str, create: bool) -> None:
        marker = self._backend.get(_FORMAT_KEY)
        if marker is None:
            if not create:
                raise StoreError(f"There is no store at {location}. Check the path.")
            require_atomic_create(self._backend, raced=False)
            self._catalogue.begin(CatalogueChange(version=3))
            self.is_new = self._backend.create(_FORMAT_KEY, json.dumps(FORMAT).encode())
        elif marker.strip() not in _READABLE:
            raise StoreError(
                f"{location} is not a store of format version 1, 2 or 3. If a later "
                f"release wrote it, upgrade sketchcore; otherwise restore its {_FORMAT_KEY}."
            )
        elif json.loads(marker)["version"] < 3:
            # The marker cannot be rewritten durably, so the catalogue says if it is done.
            with self._catalogue.current() as catalogue:
                is_old = catalogue.version < 3
            if is_old:
                from sketchcore.migrations.stores import migrate_backend

                migrate_backend(self._backend)

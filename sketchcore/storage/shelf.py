"""A collection's sums: one sketch file for each contribution, and roll-ups made from them."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress

from sketchcore.errors import SketchError
from sketchcore.sketching import Sketch, Spec, merge
from sketchcore.storage.admission import Draft
from sketchcore.storage.backends import Backend, age_of
from sketchcore.storage.cache import SketchCache
from sketchcore.storage.entries import Stored
from sketchcore.storage.errors import DamageError, StoreError
from sketchcore.storage.seals import seal, unseal
from sketchcore.storage.timeline import Run, children, name_of, rollups

# A file that no entry names may belong to a commit under way, until it is this old.
ORPHAN_SECONDS = 3600

logger = logging.getLogger("sketchcore.storage")


class Shelf:
    def __init__(self, backend: Backend, folder: str, spec: Spec, cache: SketchCache) -> None:
        self._backend, self._folder, self._spec, self._cache = backend, folder, spec, cache
        self._blobs, self._rollups = f"{folder}/blobs", f"{folder}/rollups"

    def write(self, held: Stored, draft: Draft) -> None:
        self._backend.create(self._blob_key(held.blob), draft.content)
        # The next roll-up needs it, and reading the file again would give these very sums.
        if draft.part.file:
            self._cache.keep(self._folder, held.blob, draft.part.sketch)

    def read(self, held: Stored) -> Sketch:
        return self._cache.get(self._folder, held.blob) or self._cache.keep(
            self._folder, held.blob, self._read_blob(held)
        )

    def erase(self, blobs: Iterable[str]) -> None:
        for blob in blobs:
            self._backend.delete(self._blob_key(blob))

    def total(self, runs: list[Run], built: list[str]) -> Sketch:
        """Return the sum of `runs`. Any roll-up made on the way is stored, and named in `built`."""
        return merge([Sketch.empty(self._spec), *(self._sum(run, built) for run in runs)])

    def build(self, runs: Iterable[Run], built: list[str]) -> None:
        """Store each of these roll-ups that is not there yet, and those that it needs."""
        present = set(self.stored_rollups())
        for run in runs:
            if len(run) > 1 and name_of(run) not in present:
                self._rebuild(run, built)
                present.add(name_of(run))

    def stored_rollups(self) -> list[str]:
        return self._backend.names(self._rollups)

    def prune(self, names: Iterable[str], runs: list[Run]) -> None:
        """Delete those of the named roll-ups that are not in or under `runs`."""
        if names := set(names):
            for name in names - {name_of(run) for run in rollups(runs)}:
                self._backend.delete(f"{self._rollups}/{name}")

    def stored_blobs(self) -> list[str]:
        return [name.removesuffix(".sketch") for name in self._backend.names(self._blobs)]

    def sweep(self, found: list[str], live: set[str], retracted: set[str]) -> None:
        """Erase what a crash left behind, before a commit or after a retraction."""
        unused = (blob for blob in found if blob not in live)
        self.erase(blob for blob in unused if blob in retracted or age_of(blob) > ORPHAN_SECONDS)

    def blob_damage(self, held: Stored) -> DamageError | None:
        try:
            self._read_blob(held)
        except DamageError as error:
            return error
        return None

    def rollup_damage(self) -> Iterator[DamageError]:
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
        name, content = name_of(run), self.total(children(run), built).to_bytes()
        key = f"{self._rollups}/{name}"
        built.append(name)
        # Queries go on when the disk is full, or the store is read-only.
        with suppress(StoreError):
            self._backend.put(key, seal(key, content))
        # Reading it back makes every process use the very same sums, and so give the same model.
        return self._cache.keep(self._folder, name, self._parse(key, content))

    def _read_rollup(self, name: str) -> Sketch | None:
        key = f"{self._rollups}/{name}"
        sealed = self._backend.get(key)
        return None if sealed is None else self._parse(key, unseal(key, sealed))

    def _read_blob(self, held: Stored) -> Sketch:
        key = self._blob_key(held.blob)
        content = self._backend.get(key)
        place = f'{key} (contribution "{held.id}" of site "{held.site}")'
        if content is None:
            raise DamageError(place, "is missing")
        if hashlib.sha256(content).hexdigest() != held.sha256:
            raise DamageError(place, "does not match its checksum")
        return self._parse(place, content)

    def _parse(self, place: str, content: bytes) -> Sketch:
        try:
            return Sketch.from_bytes(content, self._spec)
        except SketchError as error:
            raise DamageError(place, "is not a sketch of this collection") from error

    def _blob_key(self, blob: str) -> str:
        return f"{self._blobs}/{blob}.sketch"

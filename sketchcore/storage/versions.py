"""The versions of a collection's spec, and the summaries from which sites ask for the next.

The first version is a file of its own. Each later one is stored under its hash, and counts once
the ledger names that.
"""

from __future__ import annotations

import json

from sketchcore.sketching import Spec, Summary
from sketchcore.storage.backends import Backend, add_checksum, verified_content
from sketchcore.storage.drafts import short_hash
from sketchcore.storage.errors import DamageError


class SpecFiles:
    def __init__(self, backend: Backend, folder: str, name: str) -> None:
        self._backend, self._folder, self._name = backend, folder, name
        self._known: dict[str, Spec] = {}
        self.first = self.read("")

    def _key(self, version: str) -> str:
        return f"{self._folder}/specs/{version}" if version else f"{self._folder}/spec"

    def read(self, version: str) -> Spec:
        if version not in self._known:
            if (stored := self._backend.get(key := self._key(version))) is None:
                raise DamageError(key, "is missing")
            content = verified_content(key, stored)
            self._known[version] = Spec.from_json(content, f'The spec of "{self._name}"')
        return self._known[version]

    def write(self, spec: Spec) -> str:
        """Store a version, and return the name for the ledger. A crash leaves a harmless file."""
        version = short_hash(text := spec.to_json(), 32)
        key = self._key(version)
        self._backend.create(key, add_checksum(key, text.encode()))
        self._known.setdefault(version, spec)
        return version


class SiteSummaries:
    """The latest summary of each site that has sent one, until the admin has used it."""

    def __init__(self, backend: Backend, folder: str) -> None:
        self._backend, self._folder = backend, f"{folder}/summaries"

    def _key(self, site: str) -> str:
        return f"{self._folder}/{short_hash(site, 32)}"

    def put(self, site: str, summary: Summary) -> None:
        content = json.dumps([site, summary.model_dump(mode="json")]).encode()
        self._backend.put(self._key(site), add_checksum(self._key(site), content))

    def delete(self, site: str) -> None:
        self._backend.delete(self._key(site))

    def every(self) -> dict[str, Summary]:
        keys = [f"{self._folder}/{name}" for name in self._backend.names(self._folder)]
        stored = [(key, self._backend.get(key)) for key in keys]
        found = sorted(json.loads(verified_content(key, each)) for key, each in stored if each)
        return {site: Summary.model_validate(fields) for site, fields in found}

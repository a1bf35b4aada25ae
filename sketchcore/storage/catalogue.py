"""The ledger of a whole store: its collections and its bearer tokens."""

from __future__ import annotations

import hashlib
import secrets
from typing import Literal

from pydantic import AwareDatetime

from sketchcore.errors import SketchError
from sketchcore.records import Record
from sketchcore.storage.entries import check_name
from sketchcore.storage.errors import NotFoundError
from sketchcore.storage.ledger import Entry, Ledger, now

Role = Literal["admin", "reader", "site"]


class CollectionRef(Record):
    """A collection's name. Its keys go by `uid`, so a reused name inherits nothing."""

    name: str
    uid: str
    created: AwareDatetime


class Token(Record):
    """A bearer token, of which only a hash is kept. A site token has a site and a collection."""

    id: str
    role: Role
    sha256: str
    created: AwareDatetime
    label: str = ""
    site: str | None = None
    collection: CollectionRef | None = None
    revoked: AwareDatetime | None = None


class CatalogueChange(Entry):
    version: Literal[1, 2, 3] = 1  # A release that does not know a version refuses the whole store.
    deleted: tuple[CollectionRef, ...] = ()
    created: tuple[CollectionRef, ...] = ()
    tokens: tuple[Token, ...] = ()


class Catalogue:
    def __init__(self) -> None:
        self.version: Literal[1, 2, 3] = 1
        self.collections: dict[str, CollectionRef] = {}
        self.deleted: list[CollectionRef] = []
        self.tokens: dict[str, Token] = {}

    def apply(self, entry: CatalogueChange) -> None:
        self.version = max(self.version, entry.version)
        for ref in entry.deleted:
            self.collections.pop(ref.name, None)
            self.deleted.append(ref)
        self.collections.update({ref.name: ref for ref in entry.created})
        self.tokens.update({token.sha256: token for token in entry.tokens})

    def as_entry(self) -> CatalogueChange:
        return CatalogueChange(
            version=self.version,
            deleted=tuple(self.deleted),
            created=tuple(self.collections.values()),
            tokens=tuple(self.tokens.values()),
        )

    def ref(self, name: str) -> CollectionRef:
        if name not in self.collections:
            raise NotFoundError(
                f'There is no collection named "{name}". Check the name, or create it: '
                "`sketchcore collection create URL --spec spec.json`, or PUT the spec to its URL."
            )
        return self.collections[name]


def _hashed(secret: str) -> str:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    """Bearer tokens: made once, stored as hashes, revoked for good."""

    def __init__(self, catalogue: Ledger[Catalogue, CatalogueChange]) -> None:
        self._catalogue = catalogue

    def create(
        self, role: Role, *, collection: str | None = None, site: str | None = None, label: str = ""
    ) -> tuple[str, Token]:
        """Return a new secret, which cannot be shown again, and its record."""
        is_site = role == "site"
        if (collection is not None) != is_site or (site is not None) != is_site:
            raise SketchError(
                "A site token needs a collection and a site; other roles take neither."
            )
        id = secrets.token_hex(4)
        secret = f"skc_{id}_{secrets.token_urlsafe(32)}"

        def decide(catalogue: Catalogue) -> tuple[CatalogueChange, Token]:
            token = Token(
                id=id,
                role=role,
                sha256=_hashed(secret),
                created=now(),
                label=label,
                site=None if site is None else check_name(site, "site"),
                collection=None if collection is None else catalogue.ref(collection),
            )
            return CatalogueChange(tokens=(token,)), token

        return secret, self._catalogue.commit(decide)

    def revoke(self, id: str) -> Token:
        def decide(catalogue: Catalogue) -> tuple[CatalogueChange, Token]:
            for token in catalogue.tokens.values():
                if token.id == id:
                    revoked = token.copy_with(revoked=token.revoked or now())
                    return CatalogueChange(tokens=(revoked,)), revoked
            raise NotFoundError("There is no token with this id. `sketchcore token list` has them.")

        return self._catalogue.commit(decide)

    def all(self) -> list[Token]:
        """Return every token ever made, the revoked ones too."""
        with self._catalogue.current() as catalogue:
            return list(catalogue.tokens.values())

    def check(self, secret: str) -> tuple[Token | None, bool]:
        """Return the valid token with this secret, and whether the store requires one.

        It does from its first token on, so that revoking the last does not open it.
        """
        with self._catalogue.current() as catalogue:
            token = catalogue.tokens.get(_hashed(secret))
            return token if token and not token.revoked else None, bool(catalogue.tokens)

"""The ledger of a whole store: its collections and its tokens."""

from __future__ import annotations

from typing import Literal

from pydantic import AwareDatetime

from sketchcore.records import Record
from sketchcore.storage.errors import NotFoundError
from sketchcore.storage.ledger import Entry

Role = Literal["admin", "reader", "site"]


class Listing(Record):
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
    collection: Listing | None = None
    revoked: AwareDatetime | None = None


class CatalogueChange(Entry):
    deleted: tuple[Listing, ...] = ()
    created: tuple[Listing, ...] = ()
    tokens: tuple[Token, ...] = ()


class Catalogue:
    def __init__(self) -> None:
        self.collections: dict[str, Listing] = {}
        self.deleted: list[Listing] = []
        self.tokens: dict[str, Token] = {}

    def apply(self, entry: CatalogueChange) -> None:
        for listing in entry.deleted:
            self.collections.pop(listing.name, None)
            self.deleted.append(listing)
        self.collections.update({listing.name: listing for listing in entry.created})
        self.tokens.update({token.sha256: token for token in entry.tokens})

    def as_entry(self) -> CatalogueChange:
        return CatalogueChange(
            deleted=tuple(self.deleted),
            created=tuple(self.collections.values()),
            tokens=tuple(self.tokens.values()),
        )

    def listing(self, name: str) -> Listing:
        if name not in self.collections:
            raise NotFoundError(
                f'There is no collection named "{name}". Check the name, or create it: PUT a spec '
                "file to its URL, as with `curl -X PUT --data-binary @spec.json URL`."
            )
        return self.collections[name]

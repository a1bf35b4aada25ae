"""Bearer tokens: made once, stored as hashes, revoked for good."""

from __future__ import annotations

import hashlib
import secrets

from sketchcore.errors import SketchError
from sketchcore.storage.catalogue import Catalogue, CatalogueChange, Role, Token
from sketchcore.storage.entries import check_name
from sketchcore.storage.errors import NotFoundError
from sketchcore.storage.ledger import Ledger, now


def _hashed(secret: str) -> str:
    # A secret is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, catalogue: Ledger[Catalogue, CatalogueChange]) -> None:
        self._catalogue = catalogue

    def create(
        self, role: Role, *, collection: str | None = None, site: str | None = None, label: str = ""
    ) -> tuple[str, Token]:
        """Return a new secret, which cannot be shown again, and its record."""
        if {collection is not None, site is not None} != {role == "site"}:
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
                collection=None if collection is None else catalogue.listing(collection),
            )
            return CatalogueChange(tokens=(token,)), token

        return secret, self._catalogue.commit(decide)

    def revoke(self, id: str) -> Token:
        def decide(catalogue: Catalogue) -> tuple[CatalogueChange, Token]:
            for token in catalogue.tokens.values():
                if token.id == id:
                    revoked = token.model_copy(update={"revoked": token.revoked or now()})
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

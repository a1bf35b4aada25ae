"""The admin's token that a service makes when it first starts, and finds again later."""

from __future__ import annotations

import hmac
import secrets
from contextlib import suppress
from dataclasses import dataclass, field

from sketchcore.storage import Store, StoreError
from sketchcore_service.credentials import Challenge, save_secret, saved_secret


@dataclass(frozen=True)
class FirstToken:
    """One that `is_stored` can be revoked. Any other lasts only as long as this process."""

    id: str
    secret: str = field(repr=False)
    is_stored: bool = True
    nonce: str = field(default_factory=lambda: secrets.token_hex(16))

    def challenge(self, host: str) -> Challenge:
        return Challenge(self.id, self.nonce, host)

    def is_proved_by(self, bearer: str, host: str, port: int | None) -> bool:
        """Say whether `bearer` is the secret, or answers this process's challenge at an address."""
        accepted = self.secret, self.challenge(host).answer(self.secret, port)
        return any(hmac.compare_digest(bearer.encode(), each.encode()) for each in accepted)


def find_first_token(store: Store) -> FirstToken | None:
    """Return the store's first token, if this user keeps its secret and it is not revoked."""
    for token in store.tokens.all():
        if (secret := saved_secret(token.id)) and store.tokens.check(secret)[0]:
            return FirstToken(token.id, secret)
    return None


def make_first_token(store: Store) -> FirstToken:
    """Return a new token. A full disk must not stop reads, so neither write has to succeed."""
    try:
        secret, token = store.tokens.create("admin", label="made at first start")
        made = FirstToken(token.id, secret)
    except StoreError:
        made = FirstToken(secrets.token_hex(4), secrets.token_urlsafe(32), is_stored=False)
    with suppress(OSError):
        save_secret(made.id, made.secret)
    return made

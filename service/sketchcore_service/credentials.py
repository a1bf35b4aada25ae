"""The first token of a store, which the service keeps for its own user's shell and client.

A client never sends that token, since anyone can listen on a local port. A service's 401 holds a
`Challenge`, and the client's answer to it opens only that process, at that address.
"""

from __future__ import annotations

import hmac
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

CHALLENGE_HEADER = "Sketch-Challenge"


def token_file(id: str) -> Path:
    """Return where this user keeps the secret of a token."""
    return platformdirs.user_state_path("sketchcore") / "tokens" / id


def save_secret(id: str, secret: str) -> None:
    """Keep a token's secret in a file that only this user can read."""
    path = token_file(id)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(secret)


def saved_secret(id: str) -> str | None:
    """Return the secret of a token, if this user keeps it."""
    with suppress(OSError):
        return token_file(id).read_text().strip() or None
    return None


@dataclass(frozen=True)
class Challenge:
    """Names a token, one run of a service, and the address on which that run took a request."""

    token_id: str
    nonce: str
    host: str

    @classmethod
    def parse(cls, header: str) -> Challenge | None:
        found = re.fullmatch(r"([0-9a-f]{8}) ([0-9a-f]{32}) ([0-9a-f.:]{2,45})", header)
        return found and cls(*found.groups())

    def __str__(self) -> str:
        return f"{self.token_id} {self.nonce} {self.host}"

    def answer(self, secret: str, port: int | None) -> str:
        return hmac.new(secret.encode(), f"{self} {port}".encode(), "sha256").hexdigest()

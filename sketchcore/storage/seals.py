"""A checksum line in front of stored bytes. It covers the key too, so a misplaced file shows."""

import hashlib

from sketchcore.storage.errors import DamageError


def seal(key: str, content: bytes) -> bytes:
    return _checksum(key, content) + b"\n" + content


def unseal(key: str, sealed: bytes) -> bytes:
    checksum, _, content = sealed.partition(b"\n")
    if checksum != _checksum(key, content):
        raise DamageError(key, "does not match its checksum")
    return content


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + b"\n" + content).hexdigest().encode()

"""Masks, under which several sites' vectors show nothing but their sum (Bonawitz et al., 2017).

A vector is held in fixed point, modulo 2²⁵⁶. Each pair of sites agrees on a key by X25519, and one
adds its ChaCha20 stream while the other subtracts it, so these cancel only in the sum of them all.
Each site also adds a stream of its own, and gives up that seed only once every vector has arrived.
So a sum that a site was dropped from stays closed, even if its vector comes late.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sketchcore.arrays import Floats, Integers

# What each site sends in turn: its public key, its masked vector, and the seed of its own mask.
Phase = Literal["key", "update", "seed"]

LONE_SITE = (
    "Only one of the sites has sent private releases, so the pool's sums would show that site's "
    "own. Refine with two or more such sites, or with none."
)
KEY_BYTES = 32
# A value is so many words of 32 bits, the lowest first. Half of them are its fraction, so that sums
# from 10⁻²³ to 10³⁸ keep all of their double precision.
WORDS = 8
VALUE_BYTES = 4 * WORDS
_PLACES = 2.0 ** (32 * (np.arange(WORDS) - WORDS // 2))


class Masker:
    """A site's secrets for one attempt at one sum. They are never stored, and mask one vector."""

    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.key = self._private.public_key().public_bytes_raw()
        self.seed = secrets.token_bytes(KEY_BYTES)

    def masked(self, values: Floats, keys: Sequence[bytes]) -> bytes:
        """Return a vector under this site's own mask, and one for each other site's key."""
        words = _fixed(values) + _stream(self.seed, len(values))
        for key in set(keys) - {self.key}:
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(key))
            pair = b"sketchcore mask" + min(key, self.key) + max(key, self.key)
            stream = _stream(HKDF(SHA256(), KEY_BYTES, None, pair).derive(shared), len(values))
            words += stream if self.key < key else -stream
        return _carried(words).astype("<u4").tobytes()


def is_public_key(key: bytes) -> bool:
    """Say whether the other sites can agree on a secret with it."""
    try:
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(key))
    except ValueError:
        return False
    return True


def opened(answers: Iterable[tuple[bytes, bytes]], length: int) -> Floats:
    """Return the sum of every site's masked vector, each given with its seed."""
    words = np.zeros((length, WORDS), np.int64)
    for masked, seed in answers:
        words += _words(masked) - _stream(seed, length)
    signs = np.where(_carried(words)[:, -1] >> 31, -1, 1)
    return np.asarray(signs * (_carried(words * signs[:, None]) @ _PLACES))


def _fixed(values: Floats) -> Integers:
    """Return values x words, each with its value's sign."""
    words, rest = np.empty((len(values), WORDS), np.int64), np.array(values, np.float64)
    for at in reversed(range(WORDS)):
        words[:, at] = np.trunc(rest / _PLACES[at])
        rest -= words[:, at] * _PLACES[at]
    return words


def _carried(words: Integers) -> Integers:
    """Return the same values, modulo 2²⁵⁶, with each word from 0 to 2³² − 1."""
    words = words.copy()
    for at in range(1, WORDS):
        words[:, at] += words[:, at - 1] >> 32
    return words & 0xFFFFFFFF


def _stream(key: bytes, length: int) -> Integers:
    # Each key gives one stream, so the nonce can be fixed.
    cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
    return _words(cipher.update(bytes(length * VALUE_BYTES)))


def _words(content: bytes) -> Integers:
    return np.frombuffer(content, "<u4").reshape(-1, WORDS).astype(np.int64)

"""Bytes under keys, on a local disk or on S3, and their checksums.

`create` is the only atomic step that a store needs.
"""

from __future__ import annotations

import errno
import hashlib
import io
import os
import random
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Protocol

from sketchcore.files import PathLike, sync, sync_folder
from sketchcore.storage.errors import DamageError, StoreError

SCRATCH = "scratch"
_RACED_KEYS, _RACERS = 16, 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CONFLICT_WAITS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def unique_name() -> str:
    """Return a name that no other writer picks, and that tells its own age."""
    return f"{int(time.time()):010x}{secrets.token_hex(8)}"


def age_of(name: str) -> float:
    """Return the seconds since `unique_name` made this name, or 0 for any other name."""
    try:
        return time.time() - int(name[:-16], 16)
    except ValueError:
        return 0.0


def add_checksum(key: str, content: bytes) -> bytes:
    """Put a checksum line in front. It covers the key too, so a misplaced file shows."""
    return _checksum(key, content) + b"\n" + content


def verified_content(key: str, stored: bytes) -> bytes:
    checksum, _, content = stored.partition(b"\n")
    if checksum != _checksum(key, content):
        raise DamageError(key, "does not match its checksum")
    return content


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + b"\n" + content).hexdigest().encode()


class Backend(Protocol):
    def get(self, key: str) -> bytes | None:
        """Return the bytes under `key`, or None if there are none."""

    def create(self, key: str, content: bytes) -> bool:
        """Store `content` durably unless `key` is taken, and say whether it was free.

        False means that the key was seen to hold something. Any other failure is a `StoreError`.
        """

    def put(self, key: str, content: bytes) -> None:
        """Store `content` whole, over whatever is there. A power cut may lose it."""

    def delete(self, key: str) -> None:
        """Remove `key` if it is there."""

    def names(self, folder: str, after: str = "") -> list[str]:
        """Return the sorted names in `folder` that come after `after`."""

    def walk(self) -> list[str]:
        """Return every key, sorted."""

    def clear(self, folder: str) -> None:
        """Remove everything under `folder`."""


def open_backend(location: PathLike) -> Backend:
    """Return the backend for a folder or an `s3://bucket/prefix` URL."""
    text = os.fspath(location)
    if text.startswith("s3://"):
        return S3Backend(text)
    if "://" in text:
        raise StoreError(f"Cannot keep a store at {text}. Give a folder or an s3:// URL.")
    return LocalBackend(text)


def create_unique(backend: Backend, key: str, content: bytes) -> None:
    """Store `content` durably, under a key that no other writer uses."""
    if not backend.create(key, content) and backend.get(key) != content:
        raise StoreError(f"The store would not create {key}, so nothing was added. Try again.")


def require_atomic_create(backend: Backend, *, raced: bool) -> None:
    """Refuse a backend that lets two writers take one key.

    Some S3 servers refuse the second writer only if the first has finished, which a race shows.
    """
    keys = [f"{SCRATCH}/{unique_name()}" for _ in range(_RACED_KEYS if raced else 1)]
    at_once = len(keys) * _RACERS if raced else 1
    start = threading.Barrier(at_once)

    def attempt(key: str, racer: int) -> bool:
        start.wait()
        return backend.create(key, bytes([racer]) * 4096)

    with ThreadPoolExecutor(at_once) as threads:
        races = {key: [threads.submit(attempt, key, n) for n in range(_RACERS)] for key in keys}
    try:
        winners = [sum(racer.result() for racer in racers) for racers in races.values()]
    except StoreError as error:
        # A full disk still serves reads, and a local link is atomic once there is room again.
        if isinstance(backend, LocalBackend) and getattr(error.__cause__, "errno", 0) in _NO_ROOM:
            return
        raise
    finally:
        for key in keys:
            backend.delete(key)
    if set(winners) != {1}:
        raise StoreError(
            "This store overwrites a key that it was asked only to create, which would lose "
            "commits. Use a local disk, or an S3 server that honours If-None-Match even when "
            "requests overlap, as SeaweedFS 4.18 does and 4.09 does not."
        )


def copy_keys(source: Backend, target: Backend, *, last: str) -> None:
    """Copy all but the scratch files, durably. A copy that was cut short can be run again."""
    keys = [key for key in source.walk() if not key.startswith(f"{SCRATCH}/") and key != last]
    for key in [*keys, last]:
        if (content := source.get(key)) is not None:
            create_unique(target, key, content)


class LocalBackend:
    def __init__(self, root: str) -> None:
        self._root = os.path.realpath(root)

    def get(self, key: str) -> bytes | None:
        with self._failures("read", key):
            try:
                with io.FileIO(f"{self._root}/{key}") as file:
                    return file.readall()
            except FileNotFoundError:
                return None

    def create(self, key: str, content: bytes) -> bool:
        target = f"{self._root}/{key}"
        with self._failures("write", key), self._staged(content, durable=True) as staged:
            _make_folder(folder := os.path.dirname(target))
            try:
                # Unlike a rename, a link fails when its target exists.
                os.link(staged, target)
            except FileExistsError:
                return False
            sync_folder(folder)
            return True

    def put(self, key: str, content: bytes) -> None:
        target = f"{self._root}/{key}"
        with self._failures("write", key), self._staged(content, durable=False) as staged:
            _make_folder(os.path.dirname(target))
            os.replace(staged, target)

    def delete(self, key: str) -> None:
        with self._failures("delete", key):
            _remove(f"{self._root}/{key}")

    def names(self, folder: str, after: str = "") -> list[str]:
        with self._failures("list", folder):
            try:
                names = os.listdir(f"{self._root}/{folder}")
            except FileNotFoundError:
                return []
        return sorted(name for name in names if name > after and not name.startswith("."))

    def walk(self) -> list[str]:
        with self._failures("list", "the files"):
            files = [path for path in Path(self._root).rglob("[!.]*") if path.is_file()]
        return sorted(file.relative_to(self._root).as_posix() for file in files)

    def clear(self, folder: str) -> None:
        with self._failures("delete", folder):
            for parent, _, files in os.walk(f"{self._root}/{folder}", topdown=False):
                for name in files:
                    _remove(f"{parent}/{name}")
                # Another process may be clearing it too, or still writing its last file.
                with suppress(OSError):
                    os.rmdir(parent)

    @contextmanager
    def _staged(self, content: bytes, *, durable: bool) -> Iterator[str]:
        _make_folder(scratch := f"{self._root}/{SCRATCH}")
        staged = f"{scratch}/{unique_name()}"
        try:
            with io.BufferedWriter(io.FileIO(staged, "x")) as file:
                file.write(content)
                if durable:
                    file.flush()
                    sync(file.fileno())
            yield staged
        finally:
            _remove(staged)

    @contextmanager
    def _failures(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot {action} {key} in the store: {error.strerror}. "
                "Check the store's path, permissions and free space, and try again."
            ) from error


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folder(parent := os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        sync_folder(parent)


class S3Backend:
    """Keys, region and endpoint come from the usual AWS_* environment variables."""

    def __init__(self, url: str) -> None:
        from obstore.store import S3Store

        with self._failures("open", url):
            self._bucket = S3Store.from_url(
                url,
                retry_config={"max_retries": 4, "retry_timeout": timedelta(seconds=20)},
            )

    def get(self, key: str) -> bytes | None:
        with self._failures("read", key):
            try:
                return self._bucket.get(key).bytes().to_bytes()
            except FileNotFoundError:
                return None

    def create(self, key: str, content: bytes) -> bool:
        from obstore.exceptions import AlreadyExistsError

        for wait in _CONFLICT_WAITS:
            with self._failures("write", key), suppress(AlreadyExistsError):
                self._bucket.put(key, content, mode="create", use_multipart=False)
                return True
            # The client retries a lost reply, so the key may hold this very write.
            if (stored := self.get(key)) is not None:
                return stored == content
            # S3's 409 arrives as the same error, but means that no writer may have won yet.
            time.sleep(random.uniform(wait / 2, wait))
        raise StoreError(
            f"Cannot write {key} in the store: it keeps reporting a conflict. Try again."
        )

    def put(self, key: str, content: bytes) -> None:
        with self._failures("write", key):
            self._bucket.put(key, content)

    def delete(self, key: str) -> None:
        with self._failures("delete", key), suppress(FileNotFoundError):
            self._bucket.delete(key)

    def names(self, folder: str, after: str = "") -> list[str]:
        start = len(folder) + 1 if folder else 0
        with self._failures("list", folder):
            pages = self._bucket.list(folder or None, offset=f"{folder}/{after}" if after else None)
            return sorted(entry["path"][start:] for page in pages for entry in page)

    def walk(self) -> list[str]:
        return self.names("")

    def clear(self, folder: str) -> None:
        for name in self.names(folder):
            self.delete(f"{folder}/{name}")

    @contextmanager
    def _failures(self, action: str, key: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise StoreError(
                f"Cannot {action} {key} in the store: {cause}. "
                "Check the bucket and the AWS_* variables, and try again."
            ) from error

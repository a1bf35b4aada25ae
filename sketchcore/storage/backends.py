"""Bytes under keys, on a local disk or on S3, and their checksums.

`create` is the only atomic step that a store needs.
"""

from __future__ import annotations

import hashlib
import io
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Protocol

from sketchcore.files import PathLike
from sketchcore.storage.errors import DamageError, StoreError

SCRATCH = "scratch"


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
        """Store `content` durably unless `key` is taken, and say whether it was free."""

    def put(self, key: str, content: bytes) -> None:
        """Store `content` whole, over whatever is there. A power cut may lose it."""

    def delete(self, key: str) -> None:
        """Remove `key` if it is there."""

    def names(self, folder: str, after: str = "") -> list[str]:
        """Return the sorted names in `folder` that come after `after`."""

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
            _sync_folder(folder)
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
                    os.fsync(file.fileno())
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
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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

        with self._failures("write", key):
            try:
                self._bucket.put(key, content, mode="create", use_multipart=False)
            except AlreadyExistsError:
                # The client retries a lost reply, so the key may hold this very write.
                return self.get(key) == content
        return True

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

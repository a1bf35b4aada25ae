"""Objects behind URLs. Only URLs travel to workers; each finds credentials in its environment."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_URL = re.compile(r"([a-z][a-z0-9+]*://[^/]*)/?(.*)", re.I | re.S)
_BUFFER = 1 << 16


def is_url(path: str) -> bool:
    """Return whether a path names a scheme, as in s3://bucket/key."""
    return bool(_URL.match(path))


def is_web(path: str) -> bool:
    """Return whether this is an HTTP URL, which cannot be listed."""
    return path.lower().startswith(("http://", "https://"))


def shown(path: str) -> str:
    """Return a path without the parts of a web URL that may be secret."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", path) if is_web(path) else path


@contextmanager
def requesting() -> Iterator[None]:
    """Report an object store's failure as the OSError that a disk would give."""
    from obstore.exceptions import BaseError

    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        cause = re.sub(r"\?\S+", "", str(error).split("\n")[0])
        failure = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise failure(cause) from error


def store_at(url: str) -> ObjectStore:
    """Return a store whose keys are relative to `url`."""
    return _store(url, frozenset(item for item in os.environ.items() if item[0][:4] == "AWS_"))


@lru_cache(maxsize=32)
def _store(url: str, settings: frozenset[tuple[str, str]]) -> ObjectStore:
    """Keep connections open between files, for as long as the settings stay the same."""
    from datetime import timedelta

    from obstore.store import HTTPStore, from_url

    retry: Any = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}
    with requesting():
        if is_web(url):
            return HTTPStore.from_url(url, client_options={"allow_http": True}, retry_config=retry)
        return from_url(url, retry_config=retry)


def store_and_key(url: str) -> tuple[ObjectStore, str]:
    """Return the store that holds an object, and its key there."""
    parts = _URL.match(url)
    if parts is None or is_web(url):
        return store_at(url), ""
    return store_at(parts[1]), parts[2]


def object_size(url: str) -> int | None:
    """Return an object's size, or None if there is no such object."""
    store, key = store_and_key(url)
    try:
        with requesting():
            return store.head(key)["size"] if key else None
    except FileNotFoundError:
        return None


def web_size(url: str) -> int:
    """Return a web file's size, or -1 if its server sends it only whole."""
    try:
        with requesting():
            return store_at(url).get("", options={"range": (0, 1)}).meta["size"]
    except FileNotFoundError:
        raise
    except OSError:
        return -1


def download(url: str, file: BinaryIO) -> None:
    """Copy a whole object into `file`."""
    store, key = store_and_key(url)
    with requesting():
        for chunk in store.get(key).stream():
            file.write(chunk)


def listing(folder: str) -> list[tuple[str, int]]:
    """Return the URL and size of every object under a prefix, sorted."""
    store, key = store_and_key(folder)
    bucket = folder.removesuffix(key).rstrip("/")
    with requesting():
        found = [entry for page in store.list(key or None) for entry in page if entry["size"]]
    return sorted((f"{bucket}/{entry['path']}", entry["size"]) for entry in found)


def open_object(url: str, size: int) -> BinaryIO:
    """Open an object as a seekable file that fetches ranges."""
    return io.BufferedReader(_Ranges(url, size), _BUFFER)


class _Ranges(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._store, self._key = store_and_key(url)
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        with requesting():
            data = memoryview(self._store.get_range(self._key, start=self._position, length=length))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

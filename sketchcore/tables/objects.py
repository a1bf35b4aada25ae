"""Objects in S3 and on the web: their stores, their listings and their bytes.

Only URLs travel to workers. Each worker finds credentials in its own environment.
"""

from __future__ import annotations

import base64
import io
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple
from urllib.parse import quote, unquote, urlsplit

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

CHANGED = "it changed while it was being read"

_URL = re.compile(r"([a-z][a-z0-9+]*://[^/]*)/?(.*)", re.I | re.S)
_BUFFER = 1 << 16
# A slow transfer may take as long as it needs, provided that it does not stall.
_STALL = timedelta(seconds=60)


class Stored(NamedTuple):
    """An object. Its `size` is -1 if its server sends it only whole."""

    url: str
    size: int
    version: str = ""


def is_url(path: str) -> bool:
    """Return whether a path names a scheme, as in s3://bucket/key."""
    return bool(_URL.match(path))


def is_web(path: str) -> bool:
    """Return whether this is an HTTP URL, which cannot be listed."""
    return path.lower().startswith(("http://", "https://"))


def without_secrets(path: str) -> str:
    """Return a path without the parts of a URL that may be secret."""
    if is_web(path):
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", path)
    return re.sub(r"(?<=://)[^/:]*:[^/]*@", "", path)


@contextmanager
def requesting() -> Iterator[None]:
    """Report an object store's failure as the OSError that a disk would give."""
    from obstore.exceptions import BaseError, PermissionDeniedError

    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        cause = re.sub(r"(?<=://)[^/\s]*@|\?\S+", "", str(error).split("\n")[0])
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(cause) from None
        failure = PermissionError if isinstance(error, PermissionDeniedError) else OSError
        raise failure(cause) from None  # The store's own message has the whole URL.


def store_at(url: str) -> ObjectStore:
    """Return a store whose keys are relative to `url`. In an S3 URL, % and # are as they stand."""
    if not is_web(url) and (parts := _URL.match(url)) and parts[2]:
        url = f"{parts[1]}/{quote(parts[2])}"
    return _store(url, frozenset(item for item in os.environ.items() if item[0][:4] == "AWS_"))


@lru_cache(maxsize=32)
def _store(url: str, settings: frozenset[tuple[str, str]]) -> ObjectStore:
    """Keep connections open between files, for as long as the settings stay the same."""
    from obstore.store import HTTPStore, from_url

    retry: Any = {"max_retries": 5, "retry_timeout": timedelta(seconds=60)}
    client: Any = {"timeout": timedelta(days=1), "read_timeout": _STALL}
    with requesting():
        if is_web(url):
            client["allow_http"] = True
            return HTTPStore.from_url(url, client_options=client, retry_config=retry)
        if allowed := os.environ.get("AWS_ALLOW_HTTP"):  # Client options replace the environment's.
            client["allow_http"] = allowed
        return from_url(url, client_options=client, retry_config=retry)


def store_and_key(url: str) -> tuple[ObjectStore, str]:
    """Return the store that holds an object, and its key there."""
    parts = _URL.match(url)
    if parts is None or is_web(url):
        return store_at(url), ""
    return store_at(parts[1]), parts[2]


def _stored(url: str, meta: ObjectMeta) -> Stored:
    tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
    modified = meta["last_modified"]  # It is 1970 if the server gives none.
    return Stored(url, meta["size"], tag or (f"{modified:%F %T}" if modified.timestamp() else ""))


def find_object(url: str) -> Stored | None:
    """Return the object at a URL, if there is one."""
    store, key = store_and_key(url)
    try:
        with requesting():
            return _stored(url, store.head(key)) if key else None
    except FileNotFoundError:
        return None


def find_web_file(url: str) -> Stored:
    """Return a web file, having asked for one byte to learn whether its server sends ranges."""
    try:
        with requesting():
            return _stored(url, store_at(url).get("", options={"range": (0, 1)}).meta)
    except FileNotFoundError:
        raise
    except OSError:
        return Stored(url, -1)


def download(url: str, file: IO[bytes]) -> None:
    """Copy a web file into `file`. An object store's client refuses one of no stated length."""
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = Request(quote(parts._replace(netloc=host).geturl(), safe="%/:?&=#+,;@[]!$'()*"))
    if login:
        token = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    try:
        with urlopen(request, timeout=_STALL.total_seconds()) as response:
            shutil.copyfileobj(response, file, _BUFFER)
            if response.length:
                raise HTTPException
    except HTTPException:
        raise OSError("its download was cut short") from None


def list_objects(folder: str, most: int | None = None) -> list[Stored]:
    """Return every object under a prefix, sorted; or only the first `most` that are listed."""
    store, key = store_and_key(folder)
    bucket = folder.removesuffix(key).rstrip("/")
    objects: list[Stored] = []
    with requesting():
        for page in store.list(key or None):
            objects += (_stored(f"{bucket}/{each['path']}", each) for each in page if each["size"])
            if most and len(objects) >= most:
                break
    return sorted(objects)


def open_object(stored: Stored) -> BinaryIO:
    """Open an object as a seekable file that fetches ranges, and fails if it is overwritten."""
    return io.BufferedReader(_Ranges(stored), _BUFFER)


class _Ranges(io.RawIOBase):
    def __init__(self, stored: Stored) -> None:
        self._store, self._key = store_and_key(stored.url)
        self._stored = stored
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._stored.size}
        self._position = offset + origins[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._stored.size - self._position))

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._stored.size)
        if stop <= self._position:
            return 0
        with requesting():
            answer = self._store.get(self._key, options={"range": (self._position, stop)})
            # The answer's own ETag is compared, since a server may ignore If-Match.
            url, size, version = self._stored
            current = _stored(url, answer.meta)
            if current.size != size or version not in ("", current.version):
                raise OSError(CHANGED)
            data = memoryview(answer.bytes())
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

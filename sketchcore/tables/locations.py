"""Where files are: paths, globs, folders and URLs, and the object stores behind those URLs.

Only URLs travel to workers. Each worker finds credentials in its own environment.
"""

from __future__ import annotations

import glob
import io
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import unquote, urlsplit

from sketchcore.errors import DataError, SketchWarning
from sketchcore.files import PathLike
from sketchcore.tables.options import Format
from sketchcore.tables.sources import reading

if TYPE_CHECKING:
    from obstore.store import ObjectStore

Vet = Callable[[str], object]
"""Called with a path or URL before it is listed or read; raises to refuse it."""

_COMPRESSED = (".gz", ".gzip", ".bz2", ".zst")
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".arrow", ".arrows", ".feather"), "arrow"),
    ".npy": "npy",
}
# In a folder these are data only if nothing else is: they may be a README or a spec.
_MAYBE_DATA = (".txt", ".dat", ".data", ".json", "")
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_WILDCARD = re.compile(r"[*?[]")

_URL = re.compile(r"([a-z][a-z0-9+]*://[^/]*)/?(.*)", re.I | re.S)
_BUFFER = 1 << 16


@dataclass(frozen=True)
class Location:
    """One file, or one Zarr array. `root` is the part of its path that the user spelled out.

    Its `size` is -1 if it can be read only from start to end, as a named pipe can.
    """

    path: str
    size: int
    root: str = ""
    is_zarr: bool = False
    content: bytes | None = field(default=None, repr=False)
    title: str = ""

    @property
    def name(self) -> str:
        """What messages call it. A URL's password and query may be secret, and are left out."""
        return self.title or without_secrets(self.path)

    @property
    def is_remote(self) -> bool:
        return self.content is None and is_url(self.path)

    def open(self) -> BinaryIO:
        """Open the file's bytes, as stored."""
        if self.content is not None:
            return io.BytesIO(self.content)
        if self.is_remote:
            return open_object(self.path, self.size)
        return Path(self.path).open("rb")


def suffix(name: str) -> str:
    """Return a file's extension in lower case, looking past one of compression."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix


def format_named(name: str) -> Format | None:
    """Return the format that a file's extension promises."""
    return _FORMATS.get(suffix(name))


def expand(source: PathLike, vet: Vet | None = None) -> list[Location]:
    """Return the files that a path, glob, folder or URL stands for, in a fixed order.

    `vet` sees the source itself, each folder before it is entered, and each file, including those
    inside a local Zarr array. It must resolve symbolic links itself.
    """
    text = os.fspath(source)
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    check = vet or (lambda _: None)
    with reading(without_secrets(text)):
        if not is_url(text) and text.startswith("~"):
            text = os.path.expanduser(text)  # noqa: PTH111 (Path's raises for an unknown user)
        check(text)
        locations = _expand_url(text) if is_url(text) else _expand_path(text, vet)
        for location in locations:
            check(location.path)
    if not locations:
        raise DataError(
            f"Found no data files at {without_secrets(text)}. Check the path; "
            "a folder is searched for Parquet, CSV, JSON Lines, Arrow, .npy and Zarr."
        )
    return locations


def _expand_path(text: str, vet: Vet | None) -> list[Location]:
    if Path(text).exists() and text:
        return _at_path(text, text, vet)
    if not _WILDCARD.search(text):
        raise DataError(f"There is no file or folder {text}. Check the path.")
    root = _fixed_part(text)
    paths = sorted(glob.glob(text, recursive=True))  # noqa: PTH207 (the pattern may be absolute)
    locations = [
        location
        for path in paths
        if not _is_marker(path.removeprefix(root), text.removeprefix(root))
        for location in _at_path(path, root, vet)
    ]
    return list(dict.fromkeys(locations))  # ** matches both a folder and its files.


def _fixed_part(pattern: str) -> str:
    """Return the folders that come before a pattern's first wildcard."""
    before = _WILDCARD.split(pattern)[0]
    return before[: before.rfind("/") + 1]


def _is_marker(relative: str, pattern: str = "") -> bool:
    """Spark and its kin leave _SUCCESS, _temporary/ and .crc files beside the data."""
    asked = any(part.startswith(("_", ".")) for part in pattern.split("/"))
    parts = relative.split("/")
    return not asked and any(part.startswith(("_", ".")) and "=" not in part for part in parts)


def _at_path(path: str, root: str, vet: Vet | None) -> list[Location]:
    if vet:
        vet(path)
    if Path(path).is_dir():
        return _data_files(list(_walk(Path(path), root, vet, frozenset())), path)
    return [_local(Path(path), Path(path).stat().st_size if Path(path).is_file() else -1, root)]


def _local(path: Path, size: int, root: str, is_zarr: bool = False) -> Location:
    """The path is made absolute because workers start in other folders."""
    return Location(str(path.absolute()), size, root, is_zarr, title=str(path))


def _walk(folder: Path, root: str, vet: Vet | None, above: frozenset[Path]) -> Iterator[Location]:
    if vet:
        vet(str(folder))
    if folder.resolve() in above:
        return
    if any((folder / mark).exists() for mark in _ZARR_MARKS):
        if vet:
            _vet_tree(folder, vet)
        yield _local(folder, 0, root, is_zarr=True)
        return
    for entry in sorted(folder.iterdir()):
        if _is_marker(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry, root, vet, above | {folder.resolve()})
        elif entry.is_file() or not entry.exists():  # A broken link is an error; a pipe would hang.
            yield _local(entry, entry.stat().st_size, root)


def _vet_tree(folder: Path, vet: Vet) -> None:
    for parent, folders, files in os.walk(folder, followlinks=True):
        for name in (*folders, *files):
            vet(str(Path(parent, name)))


def _data_files(files: list[Location], folder: str) -> list[Location]:
    data = [each for each in files if each.is_zarr or format_named(each.path)]
    data = data or [each for each in files if suffix(each.path) in _MAYBE_DATA]
    if data and len(data) < len(files):
        example = min({each.name for each in files} - {each.name for each in data})
        warnings.warn(
            f"Left out {len(files) - len(data):,} file(s) in {folder} that do not look like its "
            f"data, such as {example}. To read them, name them or use a glob.",
            SketchWarning,
            stacklevel=2,
        )
    return data


def _expand_url(url: str) -> list[Location]:
    if is_web(url):
        return [Location(url, web_size(url))]
    if _WILDCARD.search(url):
        root = _fixed_part(url)
        pattern = _glob_pattern(url.removeprefix(root))
        return [
            Location(path, size, root)
            for path, size in list_objects(root)
            if pattern.fullmatch(path.removeprefix(root))
            and not _is_marker(path.removeprefix(root), url.removeprefix(root))
        ]
    size = None if url.endswith("/") else object_size(url)
    if size:
        return [Location(url, size, url)]
    root = url.rstrip("/") + "/"
    if any(object_size(root + mark) for mark in _ZARR_MARKS):
        return [Location(url, 0, url, is_zarr=True)]
    files = [
        Location(path, size, root)
        for path, size in list_objects(root)
        if not _is_marker(path.removeprefix(root))
    ]
    return _data_files(files, url)


def _glob_pattern(pattern: str) -> re.Pattern[str]:
    """Translate a glob. A match also takes all that is under it, as a local folder does."""
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = []
    for index, token in enumerate(
        re.split(r"(\*\*/|\*+|\?|\[!?[^\]/\\[]+\])", pattern.rstrip("/"))
    ):
        if index % 2 == 0:
            parts.append(re.escape(token))
        elif token.startswith("["):
            parts.append(token.replace("[!", "[^"))
        else:
            parts.append(wildcards.get(token, ".*"))
    try:
        return re.compile("".join(parts) + "(/.*)?")
    except re.error as error:
        raise DataError(f"{pattern} is not a valid glob: {error}.") from error


def is_url(path: str) -> bool:
    """Return whether a path names a scheme, as in s3://bucket/key."""
    return bool(_URL.match(path))


def is_web(path: str) -> bool:
    """Return whether this is an HTTP URL, which cannot be listed."""
    return path.lower().startswith(("http://", "https://"))


def without_secrets(path: str) -> str:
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


def list_objects(folder: str) -> list[tuple[str, int]]:
    """Return the URL and size of every object under a prefix, sorted."""
    store, key = store_and_key(folder)
    bucket = folder.removesuffix(key).rstrip("/")
    with requesting():
        entries = [entry for page in store.list(key or None) for entry in page if entry["size"]]
    return sorted((f"{bucket}/{entry['path']}", entry["size"]) for entry in entries)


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
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = offset + origins[whence]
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

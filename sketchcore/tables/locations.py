"""The files, arrays and lake tables that a path, glob, folder or URL stands for."""

from __future__ import annotations

import glob
import hashlib
import io
import os
import re
import socket
import stat
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from sketchcore.errors import DataError
from sketchcore.files import PathLike
from sketchcore.tables.objects import (
    CHANGED,
    Stored,
    find_object,
    find_web_file,
    is_url,
    is_web,
    list_objects,
    open_object,
    without_secrets,
)
from sketchcore.tables.options import Format
from sketchcore.tables.sources import reading

Vet = Callable[[str], object]
"""Called with a path or URL before it is listed or read; raises to refuse it."""

Container = Literal["Zarr", "Delta", "Iceberg", "Hudi"]
"""A folder that is one table, whose files mean nothing apart."""

_COMPRESSED = (".gz", ".gzip", ".bz2", ".zst")
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".arrow", ".arrows", ".feather"), "arrow"),
    ".npy": "npy",
}
_WILDCARD = re.compile(r"[*?[]")

METADATA_FILE = re.compile(r"v?(\d+)(-[^/]+)?(\.gz)?\.metadata\.json(\.gz)?")
# What shows a container: a subfolder, and the name of a file that it holds.
_MARKS: dict[Container, tuple[str, str]] = {
    "Delta": ("_delta_log/", r".+"),
    "Hudi": (".hoodie/", r".+"),
    "Iceberg": ("metadata/", rf"{METADATA_FILE.pattern}|[-0-9a-f]{{36}}-m\d+\.avro"),
    "Zarr": ("", r"zarr\.json|\.zarray|\.zgroup"),
}
LAKES: tuple[Container, ...] = ("Delta", "Hudi", "Iceberg")
_MARKED = {
    kind: re.compile(rf"(.*)/{re.escape(folder)}({name})")
    for kind, (folder, name) in _MARKS.items()
}


class Stamp(NamedTuple):
    """A local file as one machine saw it. Others may see a copy, or number its inodes anew."""

    host: str
    device: int
    inode: int
    modified: int
    changed: int


@dataclass(frozen=True)
class Location:
    """One file, or one `container`. `root` is the part of its path that the user spelled out.

    Its `size` is -1 if it can be read only from start to end, as a named pipe can. An object's
    `version`, or a local file's `stamp`, shows whether it is still the one that was listed.
    """

    path: str
    size: int
    root: str = ""
    container: Container | None = None
    content: bytes | None = field(default=None, repr=False)
    title: str = ""
    version: str = ""
    stamp: Stamp | None = None
    is_named: bool = True  # Or else it was found in a folder, and may be no data.

    @property
    def name(self) -> str:
        """What messages call it. A URL's password and query may be secret, and are left out."""
        return self.title or without_secrets(self.path)

    @property
    def is_remote(self) -> bool:
        return self.content is None and is_url(self.path)

    @property
    def is_lake(self) -> bool:
        return self.container in LAKES

    @property
    def table_folder(self) -> str:
        """Its path or, if it is an Iceberg metadata file, that of its table."""
        folder, _, name = self.path.rpartition("/")
        return folder.removesuffix("/metadata") if METADATA_FILE.fullmatch(name) else self.path

    def change_mark(self) -> str:
        """Return text that changes whenever its content may have; none if there is no telling."""
        if self.container and self.is_remote:
            return digest(list_objects(f"{self.path}/"))
        if self.container:
            files = sorted(each for each in Path(self.path).rglob("*") if each.is_file())
            return digest([(str(each), _local_file(each).change_mark()) for each in files])
        if self.stamp:  # A copy can keep the time of modification, but not the time of change.
            return f"{self.size}:{self.stamp.modified}:{self.stamp.changed}"
        return self.version and f"{self.size}:{self.version}"

    @property
    def identity(self) -> Hashable:
        """What two names for one file have in common."""
        if self.stamp and self.stamp.inode:
            # Equal files of two partitions may have been hard-linked to save space.
            real = os.path.realpath(self.path) if "=" in self.path else ""
            return self.stamp, *(name for name in real.split("/")[:-1] if "=" in name)
        return self.path if self.is_remote else os.path.realpath(self.path)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the file's bytes, as stored."""
        if self.content is not None:
            yield io.BytesIO(self.content)
        elif self.is_remote:
            with open_object(Stored(self.path, self.size, self.version)) as file:
                yield file
        else:
            with Path(self.path).open("rb") as file:
                self._require_unchanged(file)
                yield file
                self._require_unchanged(file)

    def _require_unchanged(self, file: BinaryIO) -> None:
        """A file that has only grown, as a log does, still holds the rows that were listed."""
        if self.stamp and self.stamp.host == socket.gethostname():
            status = os.fstat(file.fileno())
            rewritten = status.st_mtime_ns != self.stamp.modified and status.st_size <= self.size
            if rewritten or status.st_ino != self.stamp.inode:
                raise OSError(CHANGED)


def digest(facts: object) -> str:
    """Return a short hash of plain values."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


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
    inside a local container. It must resolve symbolic links itself.
    """
    text = _plain_path(os.fspath(source))
    check = vet or (lambda _: None)
    with reading(without_secrets(text)):
        check(text)
        locations = _expand_url(text) if is_url(text) else _expand_path(text, vet)
        for location in locations:
            check(location.path)
    if len(locations) == 1 and METADATA_FILE.fullmatch(text.rpartition("/")[2]):
        return [replace(locations[0], container="Iceberg")]
    return locations


def _plain_path(text: str) -> str:
    if text.startswith("file://"):
        text = unquote(urlsplit(text).path)
    return os.path.expanduser(text)  # noqa: PTH111 (Path's raises for an unknown user)


def split_glob(path: str) -> tuple[str, str]:
    """Return the part of a path before its wildcards, and the rest, which may be empty."""
    text = _plain_path(path)
    if is_web(text) or not _WILDCARD.search(text) or os.path.lexists(text):
        return text, ""
    return _fixed_part(text), text.removeprefix(_fixed_part(text))


def _expand_path(text: str, vet: Vet | None) -> list[Location]:
    if Path(text).exists() and text:
        return _at_path(text, text, vet)
    if not _WILDCARD.search(text):
        raise DataError(f"There is no file or folder {text}. Check the path.")
    root = _fixed_part(text)
    paths = sorted(glob.glob(text, recursive=True))  # noqa: PTH207 (the pattern may be absolute)
    return [
        location
        for path in paths
        if not _is_marker(path.removeprefix(root), text.removeprefix(root))
        for location in _at_path(path, root, vet)
    ]


def _fixed_part(pattern: str) -> str:
    """Return the folders that come before a pattern's first wildcard."""
    before = _WILDCARD.split(pattern)[0]
    return before[: before.rfind("/") + 1]


def _is_marker(relative: str, pattern: str = "") -> bool:
    """Spark leaves _SUCCESS, _temporary/ and .crc files beside the data, and Excel ~$ files."""
    asked = any(part.startswith(("_", ".")) for part in pattern.split("/"))
    parts = relative.split("/")
    return not asked and any(p.startswith(("_", ".", "~$")) and "=" not in p for p in parts)


def _at_path(path: str, root: str, vet: Vet | None) -> list[Location]:
    if vet:
        vet(path)
    if Path(path).is_dir():
        return _in_folder(_walk(Path(path), root, vet, frozenset()))
    return [_local_file(Path(path), root)]


def _local_file(path: Path, root: str = "") -> Location:
    """Return a file's location, made absolute because workers start in other folders."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        return Location(str(path.absolute()), -1, root, title=str(path))
    times = status.st_mtime_ns, status.st_ctime_ns
    stamp = Stamp(socket.gethostname(), status.st_dev, status.st_ino, *times)
    return Location(str(path.absolute()), status.st_size, root, title=str(path), stamp=stamp)


def _walk(folder: Path, root: str, vet: Vet | None, above: frozenset[Path]) -> Iterator[Location]:
    if vet:
        vet(str(folder))
    if folder.resolve() in above:
        return
    if container := container_at(str(folder), _MARKS):
        if vet:
            _vet_tree(folder, vet)
        yield Location(str(folder.absolute()), 0, root, container, title=str(folder))
        return
    for entry in sorted(folder.iterdir()):
        if _is_marker(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry, root, vet, above | {folder.resolve()})
        elif entry.is_file() or not entry.exists():  # A broken link is an error; a pipe would hang.
            yield _local_file(entry, root)


def _vet_tree(folder: Path, vet: Vet) -> None:
    for parent, folders, files in os.walk(folder, followlinks=True):
        for name in (*folders, *files):
            vet(str(Path(parent, name)))


def names_in(folder: str, most: int | None = None) -> list[str]:
    """Return the names of what a folder or prefix holds; none if it cannot be listed."""
    with suppress(OSError):
        if is_url(folder):
            return [each.url.removeprefix(folder) for each in list_objects(folder, most)]
        return os.listdir(folder)  # noqa: PTH208 (only the names are wanted)
    return []


def container_at(folder: str, kinds: Iterable[Container]) -> Container | None:
    """Return which of these kinds of table a folder is, if any."""
    for kind in kinds:
        inner, name = _MARKS[kind]
        if any(re.fullmatch(name, each) for each in names_in(f"{folder}/{inner}", most=1000)):
            return kind
    return None


def inside_table_error(name: str, table: str, kind: Container) -> DataError:
    """Return the refusal of a file that is part of a lake table."""
    if kind == "Hudi":
        return hudi_error(table)
    return DataError(
        f"{name} is inside the {kind} table {table}, whose files also hold deleted and replaced "
        f"rows. Name the table's own folder, which needs: pip install 'sketchcore[{kind.lower()}]'"
    )


def hudi_error(table: str) -> DataError:
    """Return the refusal of a Hudi table."""
    return DataError(
        f"{table} is a Hudi table, whose files also hold deleted and replaced rows. Export its "
        "rows as Parquet, or install Hudi's reader (pip install hudi) and pass its Arrow batches."
    )


def _in_folder(locations: Iterable[Location]) -> list[Location]:
    return [replace(each, is_named=False) for each in locations]


def _remote_file(stored: Stored, root: str = "") -> Location:
    return Location(stored.url, stored.size, root, version=stored.version)


def locate(path: str) -> Location:
    """Return the one file at exactly this path or URL."""
    if not is_url(path):
        return _local_file(Path(path))
    if (stored := find_object(path)) is None:
        raise FileNotFoundError(f"there is no {without_secrets(path)}")
    return _remote_file(stored)


def _expand_url(url: str) -> list[Location]:
    if is_web(url):
        return [_remote_file(find_web_file(url))]
    if _WILDCARD.search(url):
        return _under_prefix(_fixed_part(url), url.removeprefix(_fixed_part(url)))
    root = url.rstrip("/") + "/"
    try:
        stored = None if url.endswith("/") else find_object(url)
        if stored and stored.size:
            return [_remote_file(stored, url)]
        if any(find_object(root + mark) for mark in ("zarr.json", ".zarray", ".zgroup")):
            return [Location(root[:-1], 0, url, "Zarr")]
    except PermissionError:  # A policy may allow a prefix to be listed, and deny names not in it.
        if not names_in(root, most=1):
            raise
    return _in_folder(_under_prefix(root, "**"))


def _under_prefix(root: str, pattern: str) -> list[Location]:
    """Return the objects that match a pattern, with each container in place of its objects."""
    objects = list_objects(root)
    containers = {
        marked[1]: kind
        for kind in reversed(_MARKS)
        for each in objects
        if (marked := _MARKED[kind].fullmatch(each.url)) and f"{marked[1]}/".startswith(root)
    }
    matching = glob_pattern(pattern).fullmatch
    locations: dict[str, Location] = {}
    for each in objects:
        relative = each.url.removeprefix(root)
        if not matching(relative) or _is_marker(relative, pattern):
            continue
        folders = (each.url[: slash.start()] for slash in re.finditer("/", each.url))
        folder = next((folder for folder in folders if folder in containers), None)
        if folder is None:
            locations[each.url] = _remote_file(each, root)
        elif pattern == "**" or (folder.startswith(root) and matching(folder.removeprefix(root))):
            locations[folder] = Location(folder, 0, root, containers[folder])
        elif containers[folder] in LAKES:
            raise inside_table_error(each.url, folder, containers[folder])
        else:
            locations[each.url] = _remote_file(each, root)
    return list(locations.values())


def glob_pattern(pattern: str) -> re.Pattern[str]:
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

"""Where files are: paths, globs, folders and URLs, expanded into concrete files."""

from __future__ import annotations

import glob
import io
import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

from sketchcore.errors import DataError, SketchWarning
from sketchcore.files import PathLike
from sketchcore.tables import remote
from sketchcore.tables.options import Format
from sketchcore.tables.sources import reading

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
        return self.title or remote.shown(self.path)

    @property
    def is_remote(self) -> bool:
        return self.content is None and remote.is_url(self.path)

    def open(self) -> BinaryIO:
        """Open the file's bytes, as stored."""
        if self.content is not None:
            return io.BytesIO(self.content)
        if self.is_remote:
            return remote.open_object(self.path, self.size)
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
    with reading(remote.shown(text)):
        if not remote.is_url(text) and text.startswith("~"):
            text = os.path.expanduser(text)  # noqa: PTH111 (Path's raises for an unknown user)
        check(text)
        found = _expand_url(text) if remote.is_url(text) else _expand_path(text, vet)
        for location in found:
            check(location.path)
    if not found:
        raise DataError(
            f"Found no data files at {remote.shown(text)}. Check the path; "
            "a folder is searched for Parquet, CSV, JSON Lines, Arrow, .npy and Zarr."
        )
    return found


def _expand_path(text: str, vet: Vet | None) -> list[Location]:
    if Path(text).exists() and text:
        return _at_path(text, text, vet)
    if not _WILDCARD.search(text):
        raise DataError(f"There is no file or folder {text}. Check the path.")
    root = _fixed_part(text)
    paths = sorted(glob.glob(text, recursive=True))  # noqa: PTH207 (the pattern may be absolute)
    found = [
        location
        for path in paths
        if not _is_marker(path.removeprefix(root), text.removeprefix(root))
        for location in _at_path(path, root, vet)
    ]
    return list(dict.fromkeys(found))  # ** matches both a folder and its files.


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


def _data_files(found: list[Location], folder: str) -> list[Location]:
    data = [each for each in found if each.is_zarr or format_named(each.path)]
    data = data or [each for each in found if suffix(each.path) in _MAYBE_DATA]
    if data and len(data) < len(found):
        example = min({each.name for each in found} - {each.name for each in data})
        warnings.warn(
            f"Left out {len(found) - len(data):,} file(s) in {folder} that do not look like its "
            f"data, such as {example}. To read them, name them or use a glob.",
            SketchWarning,
            stacklevel=2,
        )
    return data


def _expand_url(url: str) -> list[Location]:
    if remote.is_web(url):
        return [Location(url, remote.web_size(url))]
    if _WILDCARD.search(url):
        root = _fixed_part(url)
        pattern = _glob_pattern(url.removeprefix(root))
        return [
            Location(path, size, root)
            for path, size in remote.listing(root)
            if pattern.fullmatch(path.removeprefix(root))
            and not _is_marker(path.removeprefix(root), url.removeprefix(root))
        ]
    size = None if url.endswith("/") else remote.object_size(url)
    if size:
        return [Location(url, size, url)]
    root = url.rstrip("/") + "/"
    if any(remote.object_size(root + mark) for mark in _ZARR_MARKS):
        return [Location(url, 0, url, is_zarr=True)]
    found = [
        Location(path, size, root)
        for path, size in remote.listing(root)
        if not _is_marker(path.removeprefix(root))
    ]
    return _data_files(found, url)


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

"""Which of the files that some paths stand for hold the table's rows, each of them once."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath

from sketchcore.errors import DataError
from sketchcore.tables.blocks import matches
from sketchcore.tables.formats.files import FileSource
from sketchcore.tables.locations import (
    LAKES,
    Container,
    Location,
    Vet,
    container_at,
    expand,
    format_named,
    inside_table_error,
    suffix,
)
from sketchcore.tables.objects import is_web, without_secrets
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.values import ValueParser

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Such a file may as well be notes or a spec, so its columns decide.
_MAYBE_DATA = (".txt", ".dat", ".data", ".tab", ".psv", ".json", "")
_UNREAD = (
    ".zip",
    ".xz",
    ".7z",
    ".tar",
    ".tgz",
    ".orc",
    ".avro",
    ".h5",
    ".sav",
    ".dta",
    ".sas7bdat",
)


def data_files(paths: Sequence[str], options: ReadOptions, vet: Vet | None) -> list[Location]:
    """Return the files and containers to read, in order."""
    chosen = [_chosen(expand(path, vet), without_secrets(path), options) for path in paths]
    locations = _once([location for each in chosen for location in each])
    alone = [each[0] for each in chosen if each[0].name == each[0].root]
    _refuse_parts_of_tables(locations, alone, vet)
    return locations


def _chosen(files: list[Location], path: str, options: ReadOptions) -> list[Location]:
    """Leave out what a folder holds beside its data. Refuse it where that is in doubt."""
    files = _once([e for e in files if e.is_named or not _name(e).startswith(("readme", "licen"))])
    data = {e for e in files if e.is_named or e.container or _names_a_table(e.path)}
    # A rotated log or a backup has an extension in the middle of its name.
    maybe = [
        each
        for each in files
        if each not in data
        and (suffix(each.path) in _MAYBE_DATA or _names_a_table(_stem(each.path)))
        and suffix(each.path) not in _UNREAD
    ]
    if data and maybe:
        known = _columns(next(each for each in files if each in data), options)
        maybe = [each for each in maybe if _may_have(known, each, options)]
    data.update(maybe)
    if not data:
        raise DataError(
            f"Found no data files at {path}. Check the path; "
            "a folder is searched for Parquet, CSV, JSON Lines, Arrow, .npy, Zarr and workbooks."
        )
    stems: dict[str, Location] = {}
    for each in (each for each in files if not each.is_named):
        if suffix(each.path) in _UNREAD:
            raise _choose_error(
                f"{each.name} may hold rows, but in a format that is not read", data
            )
        if each in data and not each.container:
            if twin := stems.get(_stem(each.path)):
                raise _choose_error(f"{twin.name} and {each.name} may be copies of one table", data)
            stems[each.path] = stems[_stem(each.path)] = each
    return [each for each in files if each in data]


def _name(file: Location) -> str:
    return PurePosixPath(file.path).name.lower()


def _names_a_table(path: str) -> bool:
    return bool(format_named(path)) or suffix(path) in _WORKBOOKS


def _stem(path: str) -> str:
    """Return a path without its extension, and any of compression after that."""
    return path[: path.lower().rindex(extension)] if (extension := suffix(path)) else path


def _columns(file: Location, options: ReadOptions) -> list[str]:
    if file.container:
        return []
    return list(FileSource(file, ValueParser(options, options.decimal)).columns())


def _may_have(known: list[str], file: Location, options: ReadOptions) -> bool:
    """Return whether a file is a table with about these columns, or as many under other names."""
    try:
        own = _columns(file, options)
    except DataError as error:
        return bool(error.advice)  # An option would make a table of it.
    shared = sum(bool(matches(name, own)) for name in known)
    return 2 * shared >= len(known) > 0 or (len(own) == len(known) > 1 and "x0" in own)


def _choose_error(cause: str, data: set[Location]) -> DataError:
    example = PurePosixPath(min(each.name for each in data))
    pattern = min(each.name for each in data).removesuffix(example.name) + "*" + example.suffix
    return DataError(f"{cause}. Name the files to read, or give a glob such as '{pattern}'.")


def _once(locations: list[Location]) -> list[Location]:
    """Keep one name for each file, and its real one if that is among them."""
    kept: dict[Hashable, Location] = {}
    for location in locations:
        first = kept.setdefault(location.identity, location)
        if first is not location:
            names = first, location
            kept[first.identity] = min(names, key=lambda e: os.path.realpath(e.path) != e.path)
    return list(kept.values())


def _refuse_parts_of_tables(
    locations: list[Location], alone: list[Location], vet: Vet | None
) -> None:
    """Refuse Parquet files from inside a lake table, which keeps deleted rows in them.

    One of a table's files may be read if the user named it `alone`. A shell's glob names many.
    """

    @cache
    def table_around(folder: str) -> tuple[str, Container] | None:
        if folder.endswith(("/", ":")) or not folder or not _is_allowed(f"{folder}/", vet):
            return None
        kind = container_at(folder, LAKES)
        return (folder, kind) if kind else table_around(folder.rpartition("/")[0])

    @cache
    def real(folder: str) -> str:
        return os.path.realpath(folder)

    named = set(alone)
    parquet = [e for e in locations if format_named(e.path) == "parquet" and not is_web(e.path)]
    if len(parquet) == 1 and parquet[0] in named:
        return
    counts: Counter[object] = Counter()
    for location in parquet:
        # Below the root of an S3 listing, `_expand_url` has looked already.
        start = (location.root if location.is_remote else location.path).rpartition("/")[0]
        if table := table_around(start if location.is_remote else real(start)):
            counts[table] += 1
            if location not in named or counts[table] > 1:
                raise inside_table_error(location.name, *table)


def _is_allowed(path: str, vet: Vet | None) -> bool:
    with suppress(Exception):  # A refusal may be of any type.
        if vet:
            vet(path)
        return True
    return False

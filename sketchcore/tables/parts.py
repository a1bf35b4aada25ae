"""A table in files, listed as parts that can each be named, checked for change and read alone."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sketchcore.tables.folders import data_files
from sketchcore.tables.formats.lake_files import LakeFile
from sketchcore.tables.locations import Location, Vet, glob_pattern, split_glob
from sketchcore.tables.objects import is_url, is_web, without_secrets
from sketchcore.tables.opening import (
    chained,
    lake_location,
    lake_sources,
    no_versions_error,
    paths_in,
    sources_at,
)
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.queries import database_query
from sketchcore.tables.table import Table


@dataclass(frozen=True)
class TablePart:
    """One file or Zarr array, or one live data file of a Delta or Iceberg table.

    `name` is its resolved path or its URL. `stamp` changes whenever its rows may have, and is
    empty if only reading them can tell.
    """

    name: str
    stamp: str
    size: int
    address: Location | LakeFile = field(repr=False, compare=False)
    options: ReadOptions = field(repr=False, compare=False)

    def open(self) -> Table:
        """Return its rows, with the columns that its folders or its table's log give them."""
        return open_parts([self])


@dataclass(frozen=True)
class TableParts:
    """The parts of a table, in reading order.

    `root` is the deepest folder that holds all that was named. `lakes` are the Delta and Iceberg
    tables among that, even empty ones: their logs decide which files belong to them.
    """

    root: str
    parts: tuple[TablePart, ...]
    lakes: tuple[str, ...]
    patterns: tuple[tuple[str, str], ...] = field(repr=False)

    def covers(self, name: str) -> bool:
        """Return whether a file of this name lies in a folder or glob that was listed."""
        return any(
            name.startswith(folder) and glob_pattern(pattern).fullmatch(name.removeprefix(folder))
            for folder, pattern in self.patterns
        )


def table_parts(
    data: Any, read: ReadOptions | None = None, *, vet: Vet | None = None
) -> TableParts | None:
    """List a table's parts without reading their rows. Return None if it is not all in files."""
    options = read or ReadOptions()
    if lake := lake_location(data):
        paths, locations = [lake.path], [lake]
    else:
        paths = paths_in(data) or []
        if not paths or options.sql is not None:
            return None
        for url in filter(is_url, paths):
            database_query(url, None)  # This refuses a database's address, which has no query.
        locations = data_files(paths, options, vet)
    if options.version is not None and not any(each.is_lake for each in locations):
        raise no_versions_error(without_secrets(paths[0]))
    if any(each.size < 0 and not each.is_remote for each in locations):
        return None
    files = {each.path for each in locations if not each.container and not each.is_remote}
    files |= {each.path for each in locations if not each.container and each.path in paths}
    patterns = [_pattern(path, files) for path in paths]
    shared = os.path.commonprefix([folder for folder, _ in patterns])  # noqa: RUF071 (cut below)
    root = shared.rpartition("/")[0] or "/"
    lakes = tuple(_resolved(each.table_folder) for each in locations if each.is_lake)
    listed: list[tuple[Location, str, Location | LakeFile]] = []
    for location in locations:
        if location.is_lake:
            live = lake_sources(location, options, vet, data if lake else None)
            listed += [(file.location, file.stamp, file) for file in live]
        else:
            listed.append((location, location.change_mark(), location))
    parts = (
        TablePart(_resolved(location.path), stamp, max(0, location.size), address, options)
        for location, stamp, address in listed
    )
    return TableParts(root, tuple(parts), lakes, tuple(patterns))


def open_parts(parts: Iterable[TablePart]) -> Table:
    """Return one or more parts of a listing as one table."""
    parts = list(parts)
    options = parts[0].options
    opened = [
        (each.name, [each] if isinstance(each, LakeFile) else sources_at(each, options))
        for each in (part.address for part in parts)
    ]
    return Table(*chained(opened), options)


def _resolved(path: str) -> str:
    return without_secrets(path) if is_url(path) else os.path.realpath(path)


def _pattern(path: str, files: set[str]) -> tuple[str, str]:
    """Return the folder that a path is listed from, and the glob of what it takes there."""
    folder, pattern = split_glob(path)
    if not pattern:
        whole = folder if is_url(folder) else str(Path(folder).absolute())
        if whole in files or is_web(whole):
            return _resolved(whole).rpartition("/")[0] + "/", ""
        folder = Location(whole, 0).table_folder
    return _resolved(folder).rstrip("/") + "/", pattern or "**"

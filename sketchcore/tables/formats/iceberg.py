"""Iceberg tables. PyIceberg reads the metadata and the manifests."""

from __future__ import annotations

import gzip
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sketchcore.arrays import Integers
from sketchcore.errors import DataError
from sketchcore.tables.fields import FieldPath
from sketchcore.tables.formats.lake_files import (
    FIELD_ID,
    LakeFile,
    described,
    planning,
    vetted_path,
)
from sketchcore.tables.locations import METADATA_FILE, Location, Vet, digest, locate, names_in
from sketchcore.tables.sources import extra
from sketchcore.tables.values import ValueParser

_READ = {"PARQUET", "PUFFIN"}


def iceberg_sources(
    location: Location, parser: ValueParser, vet: Vet | None, table: Any = None
) -> list[LakeFile]:
    """Return the live files of the table at a folder or metadata file, or of one from a catalog."""
    extra("pyiceberg", "iceberg", f"{location.name} is an Iceberg table")
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.table import DataScan
    from pyiceberg.table.metadata import TableMetadataUtil

    version = parser.options.version
    with planning(location, vet) as vet:
        snapshot = None if version is None else int(version)
        if table is None:
            # A table's properties can name a class to do its reading, so they are not consulted.
            files: Any = _Files(location, vet)
            content = files.new_input(_current_metadata(files)).read()
            content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
            metadata = TableMetadataUtil.parse_raw(content.decode())
            scan = DataScan(metadata, files, snapshot_id=snapshot)
        else:
            metadata, scan = table.metadata, table.scan(snapshot_id=snapshot)
        projection = scan.projection()
        names = dict(_mapped_names(metadata.name_mapping() or ()))
        schema = pa.schema(_described(column, names) for column in schema_to_pyarrow(projection))
        paths = dict(_paths_by_id(schema, ()))
        added = {path: projection.find_field(at).initial_default for at, path in paths.items()}
        specs = metadata.specs()
        columns = schema.serialize().to_pybytes()

        def location_of(file: Any) -> Location:
            return Location(vetted_path(file.file_path, location, vet), file.file_size_in_bytes)

        def source_of(task: Any) -> LakeFile:
            if {task.file.file_format, *(each.file_format for each in task.delete_files)} - _READ:
                raise ValueError("it has files in a format other than Parquet")
            partition = {
                paths[part.source_id]: task.file.partition[position]
                for position, part in enumerate(specs[task.file.spec_id].fields)
                if str(part.transform) == "identity" and part.source_id in paths
            }
            deletes = [location_of(each) for each in task.delete_files]
            defaults = {path: v for path, v in (added | partition).items() if v is not None}
            facts = [task.file.file_size_in_bytes, sorted(each.path for each in deletes), defaults]
            return LakeFile(
                location_of(task.file),
                parser,
                table_schema=schema,
                defaults=defaults,
                deletions=partial(_deleted, deletes, task.file.file_path) if deletes else None,
                stamp=digest([facts, columns]),
            )

        return [
            source_of(task) for task in sorted(scan.plan_files(), key=lambda t: t.file.file_path)
        ]


@dataclass(frozen=True)
class _Files:
    """As much of PyIceberg's `FileIO` and `InputFile` as planning needs, with each path vetted."""

    table: Location
    vet: Vet | None
    location: str = ""

    def new_input(self, location: str) -> _Files:
        return _Files(self.table, self.vet, vetted_path(location, self.table, self.vet))

    def open(self, seekable: bool = True) -> Any:
        return locate(self.location).open()

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())


def _current_metadata(files: _Files) -> str:
    """Return the metadata file that was last committed, if the folder shows which that is."""
    table = files.table
    if METADATA_FILE.fullmatch(table.path.rpartition("/")[2]):
        return table.path
    folder = f"{table.path}/metadata/"
    names = names_in(folder)
    versions = {name: int(m[1]) for name in names if (m := METADATA_FILE.fullmatch(name))}
    newest = max(versions, key=versions.__getitem__)
    if "version-hint.text" in names:
        hint = files.new_input(f"{folder}version-hint.text").read().decode().strip()
        hinted = [n for n in versions if hint in (n, n.partition(".")[0], str(versions[n]))]
        if len(hinted) == 1:
            # With no catalog, to create vN is to commit, and the hint is written afterwards.
            return folder + (newest if hinted[0][0] == newest[0] == "v" else hinted[0])
    raise DataError(
        f"{table.name} is an Iceberg table, and only its catalog knows which metadata file is "
        "current, since a failed commit leaves one too. Pass the table from PyIceberg, or name the "
        f"current file, or put its name in version-hint.text. The newest is {folder}{newest}."
    )


def _mapped_names(mapping: Iterable[Any]) -> Iterator[tuple[int, list[str]]]:
    for each in mapping:
        yield each.field_id, each.names
        yield from _mapped_names(each.fields)


def _described(column: pa.Field, names: dict[int, list[str]]) -> pa.Field:
    field_id = int(column.metadata[FIELD_ID])
    if pa.types.is_struct(column.type):
        column = column.with_type(pa.struct(_described(child, names) for child in column.type))
    return described(column, field_id, names.get(field_id, [] if names else [column.name]))


def _paths_by_id(columns: Iterable[pa.Field], parent: FieldPath) -> Iterator[tuple[int, FieldPath]]:
    for column in columns:
        yield int(column.metadata[FIELD_ID]), (*parent, column.name)
        if pa.types.is_struct(column.type):
            yield from _paths_by_id(column.type, (*parent, column.name))


def _deleted(deletes: list[Location], data_file: str) -> Integers:
    """Return the rows of one data file that position-delete files and deletion vectors name."""
    positions = [np.arange(0)]
    for location in deletes:
        with location.open() as file:
            is_parquet = file.read(4) == b"PAR1"
            file.seek(0)
            if is_parquet:
                for batch in pq.ParquetFile(file).iter_batches(columns=["file_path", "pos"]):
                    named = batch["pos"].filter(pc.equal(batch["file_path"], data_file))
                    positions.append(named.to_numpy())
                continue
            from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
            from pyiceberg.table.puffin import PuffinFile

            positions += [
                vector.to_vector().to_numpy()
                for vector in deletion_vectors_from_puffin_file(PuffinFile(file.read()))
                if vector.referenced_data_file == data_file
            ]
    return np.unique(np.concatenate(positions))

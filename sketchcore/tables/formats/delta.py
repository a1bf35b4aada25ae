"""Delta tables. The `deltalake` library reads the log."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sketchcore.errors import DataError
from sketchcore.tables.formats.lake_files import (
    LakeFile,
    described,
    planning,
    positions_of,
    vetted_path,
)
from sketchcore.tables.locations import Location, Vet, digest, locate, names_in
from sketchcore.tables.sources import extra
from sketchcore.tables.values import ValueParser

# The protocol lets a reader open a table only if it knows each of the table's features.
_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_ABSOLUTE = re.compile(r"/|[a-z][a-z0-9+]*:/", re.I)
_UUID_LENGTH = 20
_FILE_FACTS = {"path", "size_bytes", "modification_time", "partition", "deletion_vector"}


def delta_sources(
    location: Location, parser: ValueParser, vet: Vet | None, table: Any = None
) -> list[LakeFile]:
    """Return the live files of the table at a location, or of a `DeltaTable` that is open."""
    deltalake = extra("deltalake", "delta", f"{location.name} is a Delta table")
    version = parser.options.version
    with planning(location, vet) as vet:
        if vet:
            _require_plain_sidecars(location)
        if table is None or version is not None:
            uri = location.path if location.is_remote else Path(location.path).as_uri()
            table = deltalake.DeltaTable(uri, None if version is None else int(version))
        protocol = table.protocol()
        features = set(protocol.reader_features or ())
        if unknown := features - _FEATURES:
            raise ValueError(f"it uses the feature {min(unknown)}")
        mapping = "none"  # The setting counts only under a protocol that has the feature.
        if protocol.min_reader_version == 2 or "columnMapping" in features:
            mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        schema = pa.schema(
            _described(each, mapping) for each in pa.schema(table.schema().to_arrow())
        )
        actions = pa.table(table.get_add_actions())
        needed = _FILE_FACTS & set(actions.column_names)
        files = sorted(actions.select(sorted(needed)).to_pylist(), key=lambda file: file["path"])
        masks = _deletion_masks(table, files, location, vet)
        sources: list[LakeFile] = []
        columns = schema.serialize().to_pybytes()
        for file in files:
            path = _full_path(unquote(file["path"]), location, vet)
            source = LakeFile(
                Location(path, file["size_bytes"]),
                parser,
                table_schema=schema,
                constants={(name,): value for name, value in (file.get("partition") or {}).items()},
                deletions=(
                    partial(positions_of, masks[os.path.realpath(path)])
                    if file.get("deletion_vector")
                    else None
                ),
                stamp=digest([file, columns]),
            )
            sources.append(source)
    return sources


def _described(column: pa.Field, mapping: str) -> pa.Field:
    metadata = column.metadata or {}
    if pa.types.is_struct(column.type):
        column = column.with_type(pa.struct(_described(child, mapping) for child in column.type))
    if mapping == "none":
        return described(column, None, [column.name])
    field_id = int(metadata[b"delta.columnMapping.id"]) if mapping == "id" else None
    return described(column, field_id, [metadata[b"delta.columnMapping.physicalName"].decode()])


def _full_path(path: str, table: Location, vet: Vet | None) -> str:
    return vetted_path(path if _ABSOLUTE.match(path) else f"{table.path}/{path}", table, vet)


def _deletion_masks(
    table: Any, files: list[dict[str, Any]], location: Location, vet: Vet | None
) -> dict[str, bytes]:
    """Return a bit for each row of the files that have deletion vectors, by their real paths."""
    vectors = [file["deletion_vector"] for file in files if file.get("deletion_vector")]
    for vector in vectors:
        if vector["storageType"] == "p":
            _full_path(unquote(vector["pathOrInlineDv"]), location, vet)
        elif vector["storageType"] == "u":
            _full_path(unquote(vector["pathOrInlineDv"][:-_UUID_LENGTH]), location, vet)
    masks = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()) if vectors else ():
        for uri, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            path = os.path.realpath(_full_path(unquote(uri), location, None))
            deleted = pc.invert(kept.values).to_numpy(zero_copy_only=False)
            masks[path] = np.packbits(deleted).tobytes()
    return masks


def _require_plain_sidecars(table: Location) -> None:
    """A checkpoint can send the library to files anywhere, where no `vet` would see them."""
    log = f"{table.path}/_delta_log/"
    for name in names_in(log):
        if "checkpoint" not in name or "/" in name:
            continue
        with locate(log + name).open() as file:
            if name.endswith(".parquet"):
                rows = pq.ParquetFile(file).read(["sidecar.path"])
                paths = rows.flatten().drop_null().column(0).to_pylist() if rows.num_columns else []
            else:
                paths = list(_sidecars([json.loads(line) for line in file if line.strip()]))
        if not all(re.fullmatch(r"\w[\w.-]*", path) for path in paths):
            raise DataError(f"{table.name} has a checkpoint that refers to files outside its log.")


def _sidecars(value: object, key: str = "") -> Iterator[str]:
    """Yield the paths in a JSON checkpoint, but for those of data files."""
    if isinstance(value, dict) and key not in ("add", "remove", "metaData"):
        for name, inner in value.items():
            yield from _sidecars(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _sidecars(inner, key)
    elif key == "path":
        yield str(value)

"""A flat Zarr v3 group in an uncompressed zip, ending in a SHA-256 of everything before it.

Only this one layout is written and read. That keeps a hostile file from choosing codecs or
shapes, gives the same bytes for the same content, and is many times faster than a general reader.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import zipfile
from collections import deque
from collections.abc import Mapping
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

_SEAL = b"sha256:"
_DIGEST_LENGTH = 64


def _describe(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": [0.0, 0.0] if dtype.kind == "c" else 0.0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
    }


def _chunk_key(name: str, shape: tuple[int, ...]) -> str:
    return f"{name}/c" + "/0" * len(shape)


def _json(content: object) -> bytes:
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def write_group(attributes: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    entries = {"zarr.json": _json(group)}
    for name, array in arrays.items():
        chunk = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        checksum = google_crc32c.value(chunk).to_bytes(4, "little")
        entries[f"{name}/zarr.json"] = _json(_describe(array.shape, array.dtype))
        entries[_chunk_key(name, array.shape)] = chunk + checksum
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = _SEAL + bytes(_DIGEST_LENGTH)
        for key in sorted(entries):
            archive.writestr(zipfile.ZipInfo(key), entries[key])
    body = buffer.getvalue()[:-_DIGEST_LENGTH]
    return body + _digest(body)


class GroupReader:
    """Reads what `write_group` wrote, and raises ValueError with the cause for anything else."""

    def __init__(self, content: bytes) -> None:
        body, digest = content[:-_DIGEST_LENGTH], content[-_DIGEST_LENGTH:]
        if not body.endswith(_SEAL):
            raise ValueError("its closing checksum is missing, so it was cut short or rewritten")
        if _digest(body) != digest:
            raise ValueError("its checksum is wrong, so it was altered or damaged")
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                listed = archive.infolist()
                if len(listed) > 64 or any(entry.compress_type for entry in listed):
                    raise ValueError("it has compressed or unknown entries")
                self._entries = {entry.filename: archive.read(entry) for entry in listed}
        except (zipfile.BadZipFile, RuntimeError, EOFError, OverflowError) as error:
            raise ValueError(f"its zip structure is damaged ({error})") from None
        if len(self._entries) != len(listed):
            raise ValueError("it has duplicate entries")
        self._rows: dict[str, deque[NDArray[Any]]] = {}
        group = json.loads(self._pop("zarr.json"))
        self.attributes: Any = group.get("attributes") if isinstance(group, dict) else None

    def _pop(self, key: str) -> bytes:
        if key not in self._entries:
            raise ValueError(f"it lacks the entry {key}")
        return self._entries.pop(key)

    def next_row(self, name: str, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
        """Return an array's next row, which must have exactly this shape and type."""
        if name not in self._rows:
            self._rows[name] = deque(self._array(name, shape, np.dtype(dtype).newbyteorder("<")))
        if not self._rows[name]:
            raise ValueError(f'its array "{name}" does not have the form that its spec implies')
        return self._rows[name].popleft()

    def _array(self, name: str, row: tuple[int, ...], kind: np.dtype[Any]) -> NDArray[Any]:
        described = json.loads(self._pop(f"{name}/zarr.json"))
        chunk = self._pop(_chunk_key(name, (1, *row)))
        count, spare = divmod(len(chunk) - 4, math.prod(row) * kind.itemsize)
        if spare or described != _describe((count, *row), kind):
            raise ValueError(f'its array "{name}" does not have the form that its spec implies')
        if google_crc32c.value(chunk[:-4]) != int.from_bytes(chunk[-4:], "little"):
            raise ValueError(f'the checksum of its array "{name}" is wrong')
        values = np.frombuffer(chunk[:-4], kind).reshape(count, *row)
        if not np.isfinite(values).all():
            raise ValueError(f'its array "{name}" is not finite')
        return values

    def require_nothing_else(self) -> None:
        if self._entries or any(self._rows.values()):
            raise ValueError("it has entries or rows that its spec does not imply")

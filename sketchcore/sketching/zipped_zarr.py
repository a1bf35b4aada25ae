"""A flat Zarr v3 group in an uncompressed zip, ending in a SHA-256 of everything before it.

Only this one layout is written and read. That keeps a hostile file from choosing codecs or
shapes, gives the same bytes for the same content, and is many times faster than a general reader.
Arrays may be compressed with zstd. Whole numbers are stored a byte plane at a time, to suit it.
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
import pyarrow as pa
from numpy.typing import NDArray

_SEAL = b"sha256:"
_DIGEST_LENGTH = 64
_MAX_ROWS = 2**12
_LEVEL = 3
_ZSTD = {"name": "zstd", "configuration": {"level": _LEVEL, "checksum": False}}
# What a file's arrays may come to when they are decompressed, beside a multiple of its own size.
MAX_INFLATED = 2**28


def _describe(shape: tuple[int, ...], dtype: np.dtype[Any], compressed: bool) -> dict[str, Any]:
    codecs = [{"name": "bytes", "configuration": {"endian": "little"}}, _ZSTD, {"name": "crc32c"}]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": {"c": [0.0, 0.0], "f": 0.0, "u": 0}[dtype.kind],
        "codecs": codecs if compressed else codecs[::2],
    }


def _chunk_key(name: str, shape: tuple[int, ...]) -> str:
    return f"{name}/c" + "/0" * len(shape)


def _json(content: object) -> bytes:
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _byte_planes(integers: NDArray[Any]) -> NDArray[np.uint8]:
    """Return rows x planes x entries: the bytes of 2n, or of −2n − 1 if n < 0, lowest first."""
    signed = integers.astype(integers.dtype.newbyteorder("<"))
    folded = ((signed << 1) ^ (signed >> (8 * signed.itemsize - 1))).view(f"<u{signed.itemsize}")
    planes = max(1, math.ceil(int(folded.max()).bit_length() / 8))
    return np.asarray(folded.view(np.uint8).reshape(*folded.shape, -1).swapaxes(1, 2)[:, :planes])


def write_group(
    attributes: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]], *, compressed: bool = False
) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    entries = {"zarr.json": _json(group)}
    for name, values in arrays.items():
        array = _byte_planes(values) if values.dtype.kind == "i" else values
        chunk = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        if compressed:
            chunk = pa.Codec("zstd", _LEVEL).compress(chunk, asbytes=True)
        checksum = google_crc32c.value(chunk).to_bytes(4, "little")
        entries[f"{name}/zarr.json"] = _json(_describe(array.shape, array.dtype, compressed))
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
        self._room = MAX_INFLATED + 16 * len(content)
        self._rows: dict[str, deque[NDArray[Any]]] = {}
        group = json.loads(self._pop("zarr.json"))
        self.attributes: Any = group.get("attributes") if isinstance(group, dict) else None

    def _pop(self, key: str) -> bytes:
        if key not in self._entries:
            raise ValueError(f"it lacks the entry {key}")
        return self._entries.pop(key)

    def next_row(self, name: str, shape: tuple[int | None, ...], dtype: type) -> NDArray[Any]:
        """Return an array's next row, which must have this type and shape. None is any length."""
        if 0 in shape:
            return np.empty([length or 0 for length in shape], dtype)
        if name not in self._rows:
            self._rows[name] = deque(self._array(name, shape, np.dtype(dtype).newbyteorder("<")))
        if not self._rows[name]:
            raise ValueError(f'its array "{name}" does not have the form that its spec implies')
        return self._rows[name].popleft()

    def next_integers(self, name: str, length: int) -> NDArray[np.int64]:
        """Return the next row of an array of whole numbers."""
        planes = self.next_row(name, (None, length), np.uint8)
        if len(planes) > 7:
            raise ValueError(f'its array "{name}" holds numbers that are too large')
        folded = np.zeros(length, np.int64)
        for plane in planes[::-1]:
            folded = folded << 8 | plane
        return folded >> 1 ^ -(folded & 1)

    def _array(self, name: str, row: tuple[int | None, ...], kind: np.dtype[Any]) -> NDArray[Any]:
        misshapen = ValueError(f'its array "{name}" does not have the form that its spec implies')
        described = json.loads(self._pop(f"{name}/zarr.json"))
        shape = described.get("shape") if isinstance(described, dict) else None
        if not isinstance(shape, list) or len(shape) != 1 + len(row):
            raise misshapen
        for length, wanted in zip(shape, (None, *row), strict=True):
            if type(length) is not int or length < 1 or wanted not in (None, length):
                raise misshapen
        stored, size = self._pop(_chunk_key(name, tuple(shape))), math.prod(shape) * kind.itemsize
        chunk = stored[:-4]
        if google_crc32c.value(chunk) != int.from_bytes(stored[-4:], "little"):
            raise ValueError(f'the checksum of its array "{name}" is wrong')
        if shape[0] > _MAX_ROWS:
            raise misshapen
        if described == _describe(tuple(shape), kind, compressed=True):
            chunk = self._inflated(chunk, size)
        elif described != _describe(tuple(shape), kind, compressed=False) or len(chunk) != size:
            raise misshapen
        values = np.frombuffer(chunk, kind).reshape(shape)
        if kind.kind != "u" and not np.isfinite(values).all():
            raise ValueError(f'its array "{name}" is not finite')
        return values

    def _inflated(self, chunk: bytes, size: int) -> bytes:
        self._room -= size
        if self._room < 0:
            raise ValueError(f"its arrays would inflate to more than {MAX_INFLATED >> 20} MB")
        try:
            return bytes(pa.Codec("zstd").decompress(chunk, size, asbytes=True))
        except OSError:
            raise ValueError("a compressed array is damaged") from None

    def require_nothing_else(self) -> None:
        if self._entries or any(self._rows.values()):
            raise ValueError("it has entries or rows that its spec does not imply")

"""A flat Zarr v3 group in an uncompressed zip, ending in a SHA-256 of everything before it.

Only this one layout is written and read. That keeps a hostile file from choosing codecs or
shapes, gives the same bytes for the same content, and is many times faster than a general reader.
Arrays may be compressed. Whole numbers are stored a byte plane at a time, to suit that.
"""

from __future__ import annotations

import hashlib
import json
import math
import struct
import zlib
from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic_core import from_json

_SEAL = b"sha256:"
_DIGEST_LENGTH = 64
_MAX_ROWS = 2**12
_MAX_ENTRIES, _MAX_DESCRIPTION = 64, 4096
_FOR_FLOATS, _FOR_TEXT, _FOR_INTEGERS = "floats", "text", "integers"
_CODECS: dict[str, Any] = {
    "": None,
    _FOR_FLOATS: {"name": "zstd", "configuration": {"level": 3, "checksum": False}},
    _FOR_TEXT: {"name": "zstd", "configuration": {"level": 15, "checksum": False}},
    _FOR_INTEGERS: {"name": "gzip", "configuration": {"level": 6}},
}
# A zip's records, from PKWARE's APPNOTE 4.3. `zipfile` writes the same bytes, in ten times as long.
_ENTRY, _LISTED, _END = map(struct.Struct, ("<5H3L2H", "<3H2L", "<4H2LH"))
_UNIX, _WINDOWS = b"\3", b"\0"
_GZIP = 16 + zlib.MAX_WBITS
# What a file's arrays may come to when they are decompressed, beside a multiple of its own size.
MAX_INFLATED = 2**28


def _describe(shape: tuple[int, ...], dtype: np.dtype[Any], codec: str) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shape)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": {"c": [0.0, 0.0], "f": 0.0, "u": 0}[dtype.kind],
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            *([_CODECS[codec]] if codec else []),
            {"name": "crc32c"},
        ],
    }


@lru_cache(maxsize=256)
def _description(shape: tuple[int, ...], dtype: np.dtype[Any], codec: str) -> bytes:
    return _json(_describe(shape, dtype, codec))


@lru_cache(maxsize=256)
def _form_of(description: bytes, dtype: np.dtype[Any]) -> tuple[tuple[int, ...], str] | None:
    """Return the shape and the codec, if this describes an array as `write_group` would."""
    described = json.loads(description)
    shape = described.get("shape") if isinstance(described, dict) else None
    if not isinstance(shape, list) or any(type(each) is not int or each < 1 for each in shape):
        return None
    forms = ((tuple(shape), codec) for codec in _CODECS)
    return next((form for form in forms if described == _describe(form[0], dtype, form[1])), None)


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


def _compress(chunk: bytes, codec: str) -> bytes:
    if codec == _FOR_INTEGERS:
        # Runs are their only repeats. A small buffer brings a new Huffman code every 2,048 bytes.
        deflate = zlib.compressobj(wbits=_GZIP, memLevel=5, strategy=zlib.Z_RLE)
        return deflate.compress(chunk) + deflate.flush()
    level = _CODECS[codec]["configuration"]["level"]
    return (_recent_zstd if codec == _FOR_TEXT else _zstd)(chunk, level)


def _zstd(chunk: bytes, level: int) -> bytes:
    return bytes(pa.Codec("zstd", level).compress(chunk, asbytes=True))


# The text is a spec, which many files share.
_recent_zstd = lru_cache(maxsize=4)(_zstd)


def write_group(
    attributes: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]], *, compressed: bool = False
) -> bytes:
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    entries = {"zarr.json": _json(group)}
    for name, values in arrays.items():
        array = _byte_planes(values) if values.dtype.kind == "i" else values
        chunk = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        by_kind = {"i": _FOR_INTEGERS, "u": _FOR_TEXT}
        codec = by_kind.get(values.dtype.kind, _FOR_FLOATS) if compressed else ""
        chunk = _compress(chunk, codec) if codec else chunk
        checksum = google_crc32c.value(chunk).to_bytes(4, "little")
        entries[f"{name}/zarr.json"] = _description(array.shape, array.dtype, codec)
        entries[_chunk_key(name, array.shape)] = chunk + checksum
    return _sealed_zip(entries)


def without_array(content: bytes, name: str) -> bytes:
    """Return a file that is known to be sound, less one array."""
    entries = _entries_of(content)
    kept = {key: entry for key, entry in entries.items() if not key.startswith(f"{name}/")}
    return content if len(kept) == len(entries) else _sealed_zip(kept)


def _sealed_zip(entries: Mapping[str, bytes]) -> bytes:
    body = _zip(entries, _UNIX)
    return body + _digest(body)


def _zip(entries: Mapping[str, bytes], system: bytes) -> bytes:
    """Return a zip of entries that are sorted, uncompressed and dated 1980, up to its digest."""
    stored, listed, offset = [], b"", 0
    for key, entry in sorted(entries.items()):
        name, size = key.encode(), len(entry)
        fields = _ENTRY.pack(20, 0, 0, 0, 33, zlib.crc32(entry), size, size, len(name), 0)
        stored += [head := b"PK\3\4" + fields + name, entry]
        listed += (
            b"PK\1\2\x14" + system + fields + _LISTED.pack(0, 0, 0, 0o600 << 16, offset) + name
        )
        offset += len(head) + size
    count, comment = len(entries), len(_SEAL) + _DIGEST_LENGTH
    end = _END.pack(0, 0, count, count, len(listed), offset, comment)
    return b"".join([*stored, listed, b"PK\5\6", end, _SEAL])


def _entries_of(content: bytes) -> dict[str, bytes]:
    entries, at = {}, 0
    for _ in range(_MAX_ENTRIES):
        start = at + 4 + _ENTRY.size
        if not content.startswith(b"PK\3\4", at) or start > len(content):
            break
        *_, size, length, _ = _ENTRY.unpack_from(content, at + 4)
        at = start + length + size
        key = content[start : start + min(length, 255)].decode(errors="replace")
        entries[key] = content[start + length : at]
    return entries


class GroupReader:
    """Reads what `write_group` wrote, and raises ValueError with the cause for anything else."""

    def __init__(self, content: bytes) -> None:
        body, digest = content[:-_DIGEST_LENGTH], content[-_DIGEST_LENGTH:]
        if not body.endswith(_SEAL):
            raise ValueError("its closing checksum is missing, so it was cut short or rewritten")
        if _digest(body) != digest:
            raise ValueError("its checksum is wrong, so it was altered or damaged")
        self._entries = _entries_of(content)
        if all(_zip(self._entries, system) != body for system in (_UNIX, _WINDOWS)):
            raise ValueError("its zip has a damaged structure, or compressed or repeated entries")
        self._room = MAX_INFLATED + 16 * len(content)
        self._rows: dict[str, deque[NDArray[Any]]] = {}
        group = from_json(self._pop("zarr.json"))  # Unlike `json`, it refuses a lone surrogate.
        self.attributes: Any = group.get("attributes") if isinstance(group, dict) else None

    def limit(self, size: int) -> None:
        """Refuse, before inflating it, any array that takes the rest past so many bytes."""
        self._room = min(self._room, size)

    def has(self, name: str) -> bool:
        """Say whether the file has an array that is still unread."""
        return f"{name}/zarr.json" in self._entries or bool(self._rows.get(name))

    def put(self, name: str, row: NDArray[Any]) -> None:
        """Supply an array of one row, which an older format keeps elsewhere."""
        self._rows[name] = deque([row])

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

    def next_integers(
        self, name: str, length: int | None, *, narrow: bool = False
    ) -> NDArray[np.int64]:
        """Return the next row of an array of whole numbers, if `narrow` in a smaller type."""
        planes = self.next_row(name, (None, length), np.uint8)
        if len(planes) > 7:
            raise ValueError(f'its array "{name}" holds numbers that are too large')
        # Most arrays have one or two planes, and narrow numbers are several times as quick.
        size = 1 << (len(planes) - 1).bit_length()
        folded = planes[-1].astype(f"u{size}")
        for plane in planes[-2::-1]:
            folded *= 256
            folded |= plane
        signed = (folded // 2 ^ -(folded & 1)).view(f"i{size}")
        return np.asarray(signed, None if narrow else np.int64)

    def _array(self, name: str, row: tuple[int | None, ...], kind: np.dtype[Any]) -> NDArray[Any]:
        misshapen = ValueError(f'its array "{name}" does not have the form that its spec implies')
        description = self._pop(f"{name}/zarr.json")
        if len(description) > _MAX_DESCRIPTION or not (form := _form_of(description, kind)):
            raise misshapen
        shape, codec = form
        if len(shape) != 1 + len(row) or shape[0] > _MAX_ROWS:
            raise misshapen
        if any(wanted not in (None, length) for length, wanted in zip(shape[1:], row, strict=True)):
            raise misshapen
        stored, size = self._pop(_chunk_key(name, shape)), math.prod(shape) * kind.itemsize
        chunk = stored[:-4]
        if google_crc32c.value(chunk) != int.from_bytes(stored[-4:], "little"):
            raise ValueError(f'the checksum of its array "{name}" is wrong')
        if codec:
            chunk = self._inflated(chunk, size, codec)
        if len(chunk) != size:
            raise misshapen
        values = np.frombuffer(chunk, kind).reshape(shape)
        if kind.kind != "u" and not np.isfinite(values).all():
            raise ValueError(f'its array "{name}" is not finite')
        return values

    def _inflated(self, chunk: bytes, size: int, codec: str) -> bytes:
        self._room -= size
        if self._room < 0:
            raise ValueError("its arrays would inflate to more than such a file can hold")
        try:
            if codec == _FOR_INTEGERS:
                return zlib.decompressobj(_GZIP).decompress(chunk, size + 1)
            return bytes(pa.Codec("zstd").decompress(chunk, size, asbytes=True))
        except (OSError, zlib.error):
            raise ValueError("a compressed array is damaged") from None

    def require_nothing_else(self) -> None:
        if self._entries or any(self._rows.values()):
            raise ValueError("it has entries or rows that its spec does not imply")

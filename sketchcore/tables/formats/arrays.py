"""Arrays in .npy files and Zarr stores. Each pickles as its address, and reads only on slicing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from sketchcore.errors import DataError
from sketchcore.tables.locations import Location
from sketchcore.tables.objects import requesting, store_at
from sketchcore.tables.sources import joined_error


@dataclass(frozen=True)
class NpyArray:
    """A .npy file. It is read, not mapped, so that the pages already passed take no memory."""

    location: Location
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    offset: int

    @classmethod
    def open(cls, location: Location) -> NpyArray:
        """Read the file's header."""
        with location.open() as file:
            first = npy.read_magic(file) == (1, 0)  # type: ignore[no-untyped-call, unused-ignore]
            read: Any = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            try:
                shape, by_column, dtype = read(file)
            except (TokenError, SyntaxError, TypeError) as error:
                raise OSError("its header is damaged") from error
            offset = file.tell()
        end = offset + math.prod(shape) * dtype.itemsize
        if not dtype.hasobject and end > location.size:
            raise OSError("it is shorter than its header says")
        if not dtype.hasobject and end < location.size:
            raise joined_error(location.name, "arrays")
        return cls(location, shape, by_column, dtype, offset)

    def __getitem__(self, rows: slice) -> Any:
        (height, width), count = self.shape, rows.stop - rows.start
        with self.location.open() as file:

            def cells(first: int, length: int) -> Any:
                file.seek(self.offset + first * self.dtype.itemsize)
                return np.frombuffer(file.read(length * self.dtype.itemsize), self.dtype, length)

            if self.by_column:
                return np.stack([cells(c * height + rows.start, count) for c in range(width)]).T
            return cells(rows.start * width, count * width).reshape(count, width)


class ZarrArray:
    """A Zarr array, or the only 2-D array of a Zarr group."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._array = _open_zarr(location)
        self.shape, self.dtype = self._array.shape, self._array.dtype
        self.chunks = self._array.chunks

    def __reduce__(self) -> tuple[type[ZarrArray], tuple[Location]]:
        return ZarrArray, (self._location,)

    def __getitem__(self, rows: slice) -> Any:
        with requesting():
            return self._array[rows]


def _open_zarr(location: Location) -> Any:
    import zarr
    from zarr.storage import LocalStore, ObjectStore

    store: Any = (
        ObjectStore(store_at(location.path), read_only=True)
        if location.is_remote
        else LocalStore(location.path, read_only=True)
    )
    try:
        with requesting():
            node = zarr.open(store, mode="r")
            if isinstance(node, zarr.Group):
                node = _only_table(dict(node.arrays()), location.name)
    except (KeyError, TypeError) as error:
        raise OSError(f"its Zarr metadata is damaged ({error})") from error
    metadata = node.metadata.to_dict()
    if "pickle" in str([metadata.get(key) for key in ("codecs", "filters", "compressor")]).lower():
        raise DataError(f"{location.name} is stored with pickle, which can run code. Save it anew.")
    return node


def _only_table(arrays: dict[str, Any], name: str) -> Any:
    tables = sorted(key for key, array in arrays.items() if array.ndim == 2)
    if len(tables) != 1:
        raise DataError(
            f"{name} is a Zarr group with {len(tables)} 2-D arrays. Give the path of one array"
            + (f", such as {name.rstrip('/')}/{tables[0]}." if tables else ".")
        )
    return arrays[tables[0]]

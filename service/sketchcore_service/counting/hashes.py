"""Hashes of rows as the spec reads them, so that a file's format and other columns do not matter.

Stores keep them, so they must never change.
"""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching import Column, CountedColumn, Spec, text_hashes
from sketchcore.sketching import mixed as mixed
from sketchcore.storage import Hashes, short_hash
from sketchcore.tables import Block, Labels

WINDOW_ROWS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PIECE_VALUES = 1 << 15  # They stay in the processor's cache.


def number_hashes(numbers: Floats) -> Hashes:
    """Return a hash of each row of a matrix."""
    hashes = np.empty(len(numbers), np.uint64)
    factors = mixed(np.arange(numbers.shape[1], dtype=np.uint64)) | np.uint64(1)
    step = max(1, _PIECE_VALUES // max(1, len(factors)))
    for start in range(0, len(numbers), step):
        # Adding zero makes a copy, in which -0.0 is 0.0. NaN too has several spellings.
        values = np.add(numbers[start : start + step], 0.0, dtype=np.float64)
        np.copyto(values, np.nan, where=np.isnan(values))
        bits = values.view(np.uint64)
        # Round numbers differ only in their high bits, which a product would mostly lose.
        bits ^= bits >> np.uint64(32)
        hashes[start : start + step] = np.einsum("ij,j->i", bits, factors)
    return mixed(hashes)


def row_hashes(block: Block, spec: Spec) -> Hashes:
    """Return two hashes of each row: of its values, and of those in single precision.

    A copy that was saved with fewer digits has the same second hashes. A row has the same ones
    under every version of the spec, unless it has a value in a column that was added.
    """
    first = sum(not column.added for column in spec.encoding.numbers)
    with np.errstate(over="ignore"):
        both = (block.numbers, block.numbers.astype(np.float32))
    hashes = np.stack([number_hashes(numbers[:, :first]) for numbers in both])
    columns: list[Column | CountedColumn] = [*spec.inputs, *spec.counted]
    first_names = {column.name: (*column.former_names, column.name)[0] for column in columns}
    added = {column.name for column in columns if column.added}
    for name in sorted(block.labels.keys() - added, key=lambda name: first_names.get(name, name)):
        hashes = mixed(hashes + _label_hashes(block.labels[name], name in spec.request.counted))
    for at, column in enumerate(spec.encoding.numbers[first:], first):
        own = np.stack([number_hashes(numbers[:, at : at + 1]) for numbers in both])
        hashes += mixed(own + _text_hash(first_names[column.name])) * ~np.isnan(both[0][:, at])
    for name in block.labels.keys() & added:
        own = _label_hashes(block.labels[name], many=True) + _text_hash(first_names[name])
        hashes += mixed(own) * (block.labels[name].codes >= 0)
    return hashes


def _text_hash(text: str) -> np.uint64:
    return np.uint64(int(short_hash(text, 16), 16))


def _label_hashes(labels: Labels, many: bool) -> Hashes:
    names = text_hashes(labels.names) if many else list(map(_text_hash, labels.names))
    return np.asarray(np.append(np.array(names, np.uint64), np.uint64(0))[labels.codes])


def digest(rows: int, total: int) -> str:
    """Return the digest of some rows, from the sum of their hashes."""
    return short_hash(f"{rows} {int(total) % 2**64}", 24)


def windows(hashes: Hashes) -> Hashes:
    """Return a hash of every `WINDOW_ROWS` rows in a run, which is a power of two."""
    width = 1
    while width < WINDOW_ROWS:
        hashes = mixed(hashes[:-width] * _GOLDEN + hashes[width:])
        width *= 2
    return hashes

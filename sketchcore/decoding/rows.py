"""Both coresets as rows of the table, which is how queries read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.decoding.caches import pack, unpack
from sketchcore.decoding.verdict import Verdict
from sketchcore.sketching import OTHER, Binning
from sketchcore.tables import Block, Labels

_OF_ROWS = "numbers", "codes", "groups", "weights", "is_second"


@dataclass(frozen=True, eq=False)
class DecodedRows:
    """Each coreset's weights sum to the count of the sketch that it was decoded from."""

    numbers: Floats  # Numbers x rows.
    codes: Integers  # The fine bins, as columns x rows.
    groups: Integers
    weights: Floats
    is_second: Flags
    cells: Integers  # That sketch's cross-tabs, if it has any, as groups x cells.
    labels: Sequence[str]
    verdict: Verdict
    borrowed: float = 0.0  # How unlike the rows asked about that sketch's are, from 0 to 1.

    def take(self, chosen: Flags) -> DecodedRows:
        return replace(self, **{name: getattr(self, name)[..., chosen] for name in _OF_ROWS})

    def to_bytes(self) -> bytes:
        facts = [list(self.labels), self.verdict.model_dump()]
        return pack(facts, *(getattr(self, name) for name in (*_OF_ROWS, "cells")))

    @classmethod
    def from_bytes(cls, content: bytes) -> DecodedRows:
        (labels, verdict), arrays = unpack(content)
        named = dict(zip((*_OF_ROWS, "cells"), arrays, strict=True))
        return cls(**named, labels=labels, verdict=Verdict.model_validate(verdict))


def block_of(binning: Binning, numbers: Floats, codes: Integers) -> Block:
    """Return rows from their numbers, as rows x numbers, and their fine bins."""
    labels = {}
    for column, own in zip(binning.columns, codes, strict=True):
        if column.levels is not None:
            names = (*column.levels, OTHER)
            labels[column.name] = Labels(np.where(own < len(names), own, -1), names)
    return Block(numbers, labels)

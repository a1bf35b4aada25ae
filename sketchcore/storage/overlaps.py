"""Whether two tables share more rows than chance explains, judged from a sample of each."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

SAMPLE_SIZE = 256
# The chance that a push of unrelated rows is refused.
FALSE_ALARM = 1e-4
_FEWEST_SHARED = 3
_CLOSEST = 4


@dataclass(frozen=True, eq=False)
class RowSample:
    """A table's smallest row hashes, and how often each occurs (Beyer et al., 2007)."""

    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))

    @classmethod
    def from_text(cls, text: str) -> RowSample:
        entries = np.frombuffer(base64.b64decode(text, validate=True), "<u8,u1")
        return cls(entries["f0"], entries["f1"])

    def to_text(self) -> str:
        entries = np.rec.fromarrays([self.hashes, self.counts], "<u8,u1")
        return base64.b64encode(entries.tobytes()).decode()

    @property
    def limit(self) -> np.uint64:
        """Every row whose hash is at most this is in the sample."""
        return self.hashes[-1] if len(self.hashes) == SAMPLE_SIZE else ~np.uint64(0)

    def with_rows(self, hashes: Hashes) -> RowSample:
        hashes = hashes[hashes <= self.limit]
        return self.joined(RowSample(hashes, np.ones(len(hashes), np.uint8)))

    def joined(self, other: RowSample, combine: np.ufunc = np.add) -> RowSample:
        """Return the sample of both tables. `np.maximum` takes the rows that they share once."""
        hashes, places = np.unique(np.append(self.hashes, other.hashes), return_inverse=True)
        counts = np.zeros(len(hashes), np.int64)
        combine.at(counts, places, np.append(self.counts, other.counts).astype(np.int64))
        return RowSample(hashes[:SAMPLE_SIZE], counts[:SAMPLE_SIZE].clip(0, 255).astype(np.uint8))


def chance_of_overlap(new: RowSample, old: RowSample) -> float:
    """Return the chance that unrelated rows share this many with `old`, given their repeats.

    Where f₁ values occur once in a table and f₂ twice, a further row is one of the f₁ rather than
    a new value with odds of 2f₂ to f₁ (Good, 1953). The rate is uncertain, hence the beta.
    """
    from scipy.stats import betabinom

    limit = min(new.limit, old.limit)
    tried = np.setdiff1d(new.hashes[new.hashes <= limit], old.hashes[old.counts > 1])
    shared = len(np.intersect1d(tried, old.hashes))
    repeating = [old, new] if (new.counts > 1).any() else [old]
    odds = [((one.counts == 2).sum() + 0.5, (one.counts == 1).sum() / 2 + 0.5) for one in repeating]
    return float(max(betabinom.sf(shared - 1, len(tried), *each) for each in odds))


def overlaps(new: Sequence[RowSample], old: Sequence[RowSample]) -> Iterator[tuple[int, int]]:
    """Yield the positions in `new` and in `old + new` of tables that clearly share rows."""
    every = [*old, *new]
    singles = [one.hashes[one.counts == 1] for one in every]
    hashes, owners = np.concatenate(singles), np.repeat(range(len(every)), list(map(len, singles)))
    wanted = np.flatnonzero(np.isin(hashes, np.concatenate([one.hashes for one in new])))
    order = wanted[np.argsort(hashes[wanted])]
    hashes, owners = hashes[order], owners[order]
    for at, sample in enumerate(new):
        runs = zip(*(hashes.searchsorted(sample.hashes, s) for s in ("left", "right")), strict=True)
        shared = np.bincount(np.concatenate([owners[:0], *(owners[a:b] for a, b in runs)]))
        shared = shared[: len(old) + at]
        level = FALSE_ALARM / max(1, int(np.count_nonzero(shared))) / len(new)
        for other in np.argsort(-shared)[:_CLOSEST].tolist():
            if shared[other] >= _FEWEST_SHARED and chance_of_overlap(sample, every[other]) < level:
                yield at, other

"""A bounded sample from all over a table, which may well be sorted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.columns import join_blocks
from sketchcore.tables.sources import Source

_SCAN_BYTES = 48 << 20
_SCAN_SOURCES = 256
_PROBES = 48
_PIECES_PER_SOURCE = 1024
_PIECE_BYTES = 1 << 19
_WHOLE_EVERY = 8
_THREADS = 4

Weighted = tuple[Source, float]


def sample_sources(
    sources: Sequence[Source], request: ColumnSelection, rows: int, seed: int
) -> Block:
    """Draw about `rows` rows: uniformly from a small table, from spaced probes of a large one."""
    generator = np.random.default_rng(seed)
    if len(sources) <= _SCAN_SOURCES and sum(source.size for source in sources) <= _SCAN_BYTES:
        blocks = (block for source in sources for block in source.blocks(request))
        return thin(blocks, request, rows, generator)

    pieces = [
        (piece, weight * piece.size / max(1, source.size))
        for source, weight in _spread([(s, s.size) for s in sources], _SCAN_SOURCES, generator)
        for piece in _pieces(source)
    ]
    small = sum(piece.size for piece, _ in pieces) <= _SCAN_BYTES
    probes = _spread(pieces, len(pieces) if small else _PROBES, generator)

    def draw(index: int, own: np.random.Generator) -> Block:
        # Where there are many, most give only their head. The rest are read through, in case
        # each piece is sorted too.
        piece, weight = probes[index]
        whole = small or len(probes) <= 2 * _WHOLE_EVERY or index % _WHOLE_EVERY == 0
        found = islice(piece.blocks(request), None if whole else 1)
        return thin(found, request, int(np.ceil(rows * weight)), own)

    with ThreadPoolExecutor(_THREADS) as pool:
        drawn = list(pool.map(draw, range(len(probes)), generator.spawn(len(probes))))
    return thin(drawn, request, rows, generator)


def _pieces(source: Source) -> Iterable[Source]:
    size = max(_PIECE_BYTES, source.size // _PIECES_PER_SOURCE)
    return source.split(size) if source.size > size else [source]


def _spread(
    items: Sequence[Weighted], count: int, generator: np.random.Generator
) -> list[Weighted]:
    """Pick at most `count` items at even steps of weight, with the shares that they stand for."""
    weights = np.array([weight for _, weight in items], np.float64) + 1e-12
    shares = weights / weights.sum()
    if len(items) > count:
        marks = (np.arange(count) + generator.random()) / count
        hits = np.searchsorted(np.cumsum(shares)[:-1], marks)
        shares = np.bincount(hits, minlength=len(items)) / count
    return [(source, share) for (source, _), share in zip(items, shares, strict=True) if share]


def thin(
    blocks: Iterable[Block], request: ColumnSelection, rows: int, generator: np.random.Generator
) -> Block:
    """Keep the `rows` rows with the smallest random keys, in order: a uniform sample.

    The result does not depend on how the rows are cut into blocks.
    """
    kept: list[Block] = []
    keys = np.empty(0)
    limit = 1.0

    def smallest() -> tuple[Block, np.ndarray]:
        best = np.sort(np.argsort(keys)[:rows])
        return join_blocks(kept, request).take(best), keys[best]

    for block in blocks:
        drawn = generator.random(len(block))
        passed = np.flatnonzero(drawn < limit)
        kept.append(block.take(passed))
        keys = np.concatenate([keys, drawn[passed]])
        if len(keys) > 2 * rows:
            joined, keys = smallest()
            kept, limit = [joined], float(keys.max(initial=0))
    return join_blocks([smallest()[0]], request)

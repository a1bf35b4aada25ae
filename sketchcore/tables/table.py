"""A table: sources in order, which can be read through, sampled or handed out in partitions."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from sketchcore.errors import DataError
from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.cells import Kind
from sketchcore.tables.columns import block_rows, join_blocks
from sketchcore.tables.names import resolve
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.remote import is_url
from sketchcore.tables.sampling import sample_sources, thin
from sketchcore.tables.sources import Source

PARTITION_BYTES = 64 << 20
_PARTITION_SOURCES = 128
_KIND_SOURCES = 8
_READ_AHEAD = 3
_READ_AHEAD_BYTES = 4 << 20
_STREAM_HEAD_BYTES = 256 << 20


@dataclass(frozen=True)
class Partition:
    """Consecutive rows that one worker reads by itself: part of a large file, or many small."""

    sources: tuple[Source, ...]

    @property
    def name(self) -> str:
        """What messages call it."""
        return name_of_many([source.name for source in self.sources])

    @property
    def in_files(self) -> bool:
        return all(source.is_file for source in self.sources)

    @property
    def is_remote(self) -> bool:
        return any(is_url(source.name) for source in self.sources)

    def blocks(self, request: ColumnSelection) -> Iterator[Block]:
        """Yield its rows, in order."""
        return _coalesced(_blocks(self.sources, request), request)


class Table:
    """Rows from anywhere. Made by `open_table`. One made from a stream can be read only once."""

    def __init__(
        self, name: str, sources: Sequence[Source] | Iterator[Source], options: ReadOptions
    ) -> None:
        self.name = name
        self.options = options
        self._stream = sources if isinstance(sources, Iterator) else None
        self._held = [] if isinstance(sources, Iterator) else list(sources)
        self._spent = False

    @property
    def size(self) -> int | None:
        """Roughly its bytes, or None for a stream."""
        return sum(source.size for source in self._held) if self._stream is None else None

    @property
    def in_files(self) -> bool:
        """Whether its partitions are addresses, from which workers can read for themselves."""
        return self._stream is None and all(source.is_file for source in self._held)

    @cached_property
    def columns(self) -> dict[str, Kind]:
        """Each column's kind, by its name in the first source that has any."""
        kinds: dict[str, Kind] = {}
        seen = 0
        for source in self._peek():
            found = source.columns()
            # A column that is empty at first takes its kind from a later file.
            kinds = {
                name: found.get(name, kind) if kind == "other" else kind
                for name, kind in (kinds or found).items()
            }
            seen += bool(found)
            settled = self._stream is not None or "other" not in kinds.values()
            if kinds and (settled or seen == _KIND_SOURCES):
                break
        if not kinds:
            raise DataError(f"{self.name} is empty: it has no rows. Check the source.")
        texts = {resolve(name, kinds, self.name) for name in self.options.text}
        return {name: "text" if name in texts else kind for name, kind in kinds.items()}

    def resolve(self, name: str) -> str:
        """Return the table's own spelling of a column name, ignoring case and spacing."""
        return resolve(name, self.columns, self.name)

    def blocks(self, request: ColumnSelection) -> Iterator[Block]:
        """Yield all rows, in order, in bounded memory. Large files are read ahead on a thread."""
        if self._stream is not None:
            return _blocks(self._consume(), request)
        blocks = self.whole().blocks(request)
        ahead = self.in_files and (self.size or 0) > _READ_AHEAD_BYTES
        return read_ahead(blocks) if ahead else blocks

    def whole(self) -> Partition:
        """Return all rows as one partition."""
        return Partition(tuple(self._consume()))

    def partitions(self, size: int = PARTITION_BYTES) -> Iterator[Partition]:
        """Yield all rows, in order, as picklable partitions of about `size` bytes."""
        bundle: list[Source] = []
        held = 0
        for source in self._consume():
            for piece in source.split(size) if source.size > size else [source]:
                bundle.append(piece)
                held += piece.size
                if 2 * held >= size or len(bundle) == _PARTITION_SOURCES:
                    yield Partition(tuple(bundle))
                    bundle, held = [], 0
        if bundle:
            yield Partition(tuple(bundle))

    def first_block(self, request: ColumnSelection) -> Block:
        """Return the first rows, if any, and leave a stream to be read from its start."""
        return next(_blocks(self._peek(), request), None) or join_blocks([], request)

    def sample(self, request: ColumnSelection, rows: int, seed: int = 0) -> Block:
        """Return at most `rows` rows from all over the table, or the first rows of a stream."""
        if self._stream is None:
            return sample_sources(self._held, request, rows, seed)
        head: list[Block] = []
        wanted, room = rows, _STREAM_HEAD_BYTES
        for source in self._peek():
            for block in source.blocks(request):
                head.append(block.take(np.arange(min(wanted, len(block)))))
                wanted -= len(head[-1])
                if not wanted:
                    break
            room -= source.size
            if not wanted or room < 0:
                break
        return thin(head, request, rows, np.random.default_rng(seed))

    def _peek(self) -> Iterator[Source]:
        """Yield the sources, keeping those of a stream to be read again."""
        self._require_unspent()
        yield from list(self._held)
        for source in self._stream or ():
            self._held.append(source)
            yield source

    def _consume(self) -> Iterable[Source]:
        if self._stream is None:
            return self._held
        self._require_unspent()
        self._spent = True
        held, self._held = deque(self._held), []
        return chain((held.popleft() for _ in range(len(held))), self._stream)

    def _require_unspent(self) -> None:
        if self._spent:
            raise DataError(f"{self.name} can be read only once. Save it to a file first.")


def name_of_many(names: Sequence[str]) -> str:
    """Name several sources by the first."""
    distinct = list(dict.fromkeys(names)) or ["the list"]
    return distinct[0] + (f" (and {len(distinct) - 1:,} more)" if len(distinct) > 1 else "")


def _blocks(sources: Iterable[Source], request: ColumnSelection) -> Iterator[Block]:
    return (block for source in sources for block in source.blocks(request) if len(block))


def _coalesced(blocks: Iterator[Block], request: ColumnSelection) -> Iterator[Block]:
    """Join the blocks of tiny files, since whoever takes a block pays a fixed cost for it."""
    enough = 0 if request.raw else block_rows(len(request.numbers)) // 4
    held: list[Block] = []
    rows = 0
    for block in blocks:
        if len(block) < enough:
            held.append(block)
            rows += len(block)
        if held and max(rows, len(block)) >= enough:
            yield join_blocks(held, request)
            held, rows = [], 0
        if len(block) >= enough:
            yield block
    if held:
        yield join_blocks(held, request)


def read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Yield the same blocks, read a few in advance on another thread."""
    with ThreadPoolExecutor(1, "sketchcore-read") as reader:
        pending = deque(reader.submit(next, blocks, None) for _ in range(_READ_AHEAD))
        while (block := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, blocks, None))
            yield block

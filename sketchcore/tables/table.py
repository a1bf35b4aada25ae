"""A table: sources in order, which can be read through, sampled or handed out in partitions."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow.compute as pc

from sketchcore.errors import DataError, Option
from sketchcore.tables.blocks import (
    Block,
    ColumnSelection,
    block_rows,
    join_blocks,
    matches,
    resolve,
)
from sketchcore.tables.lists import MAX_LIST_LENGTH, holds_number_lists
from sketchcore.tables.objects import is_url
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.selecting import read_blocks
from sketchcore.tables.sources import Source
from sketchcore.tables.values import Kind, ValueParser, kind_of, printed

PARTITION_BYTES = 64 << 20
_PARTITION_SOURCES = 128
_KIND_SOURCES = 8
_READ_AHEAD = 3
_READ_AHEAD_BYTES = 4 << 20
_STREAM_HEAD_BYTES = 256 << 20

_BLANK_ROWS = 20_000
_LIST_ROWS = 2000
_MOST_LATE_KEYS = 100
_ROW_KEYS = ("rows", "data", "records", "results")

_SCAN_BYTES = 48 << 20
_SCAN_SOURCES = 256
_PROBES = 48
_PIECES_PER_SOURCE = 1024
_PIECE_BYTES = 1 << 19
_WHOLE_EVERY = 8
_THREADS = 4

Weighted = tuple[Source, float]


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

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        """Yield its rows, in order."""
        return _coalesced(_blocks(self.sources, selection), selection)


class Table:
    """Rows from anywhere. Made by `open_table`. One made from a stream can be read only once.

    The stream of a query comes with `rerun`, which starts it anew. A query ends, so its sample
    reads it through, and no later pass can begin in the middle of it. `on_pass` is called when a
    pass over any other stream begins.
    """

    def __init__(
        self,
        name: str,
        sources: Sequence[Source] | Iterator[Source],
        options: ReadOptions,
        rerun: Callable[[], Iterator[Source]] | None = None,
        on_pass: Callable[[], object] = lambda: None,
    ) -> None:
        self.name = name
        self.options = options
        self._stream = sources if isinstance(sources, Iterator) else None
        self._sources = [] if isinstance(sources, Iterator) else list(sources)
        self._rerun = rerun
        self._on_pass = on_pass
        self._spent = False
        self._kinds: dict[str, Kind] = {}
        self.digits: set[str] = set()  # The numbers among `columns` whose type is text.

    @property
    def size(self) -> int | None:
        """Roughly its bytes, or None for a stream."""
        return sum(source.size for source in self._sources) if self._stream is None else None

    @property
    def in_files(self) -> bool:
        """Whether its partitions are addresses, from which workers can read for themselves."""
        return self._stream is None and all(source.is_file for source in self._sources)

    @property
    def columns(self) -> dict[str, Kind]:
        """Each column's kind, by its name in the first source that has any."""
        # In Python 3.11, `cached_property` would make every table wait for one slow source.
        self._kinds = self._kinds or self._find_kinds()
        return self._kinds

    def _find_kinds(self) -> dict[str, Kind]:
        kinds: dict[str, Kind] = {}
        seen = 0
        for source in self._peek():
            source_kinds = source.columns()
            # A column that is empty at first takes its kind from a later file.
            kinds = {
                name: source_kinds.get(name, kind) if kind == "blank" else kind
                for name, kind in (kinds or source_kinds).items()
            }
            if source_kinds:
                seen += 1
            settled = self._stream is not None or "blank" not in kinds.values()
            if kinds and (settled or seen == _KIND_SOURCES):
                break
        if not kinds:
            raise DataError(f"{self.name} is empty: it has no rows. Check the source.")
        texts = {resolve(name, kinds, self.name) for name in self.options.text}
        kinds |= {name: "other" for name in kinds if name.startswith("__index_level_")}
        kinds |= dict.fromkeys(texts, "text")
        self.digits = {name for name, kind in kinds.items() if kind == "digits"}
        return kinds | dict.fromkeys(self.digits, "number")

    def numeric_columns(self) -> list[str]:
        """Return the columns of numbers, for when the user names none.

        A sample settles the kind of each blank column, in `columns` too.
        """
        kinds = self._with_late_keys()
        if pages := [name for name in _ROW_KEYS if kinds.get(name) == "records"]:
            raise DataError(
                f'{self.name}: column "{pages[0]}" holds lists of rows. If they are the table, '
                "write them one a line. If not, name the columns to read with ",
                Option("columns"),
                ".",
            )
        if blank := tuple(name for name, kind in kinds.items() if kind == "blank"):
            parser = ValueParser(self.options, self.options.decimal, typed=False)
            # Later files may lack such a column. An error in a stream ends it, and must be seen.
            with suppress(DataError) if self._stream is None else nullcontext():
                later = self.preview(ColumnSelection(raw=blank), _BLANK_ROWS).raw
                kinds.update({name: kind_of(later[name].drop_null(), parser) for name in blank})
        return [name for name, kind in kinds.items() if kind == "number"]

    def _with_late_keys(self) -> dict[str, Kind]:
        """Add the keys of JSON that are in none of its first rows to `columns`."""
        kinds = self.columns
        known = {*kinds, *(name.rpartition(".")[2] for name in kinds)}
        late = {key for source in self._sources[:1] for key in source.file_keys()} - known
        # In a list or a map, a key is no column.
        if "records" not in kinds.values() and len(late) <= _MOST_LATE_KEYS:
            kinds.update(dict.fromkeys(sorted(late), "blank"))
        return kinds

    def list_length(self, name: str) -> int | None:
        """Return the usual length of a column's lists of numbers, or None if it has none."""
        if self.columns[name] not in ("other", "blank"):
            return None
        selection = ColumnSelection(raw=(name,), listed_values=MAX_LIST_LENGTH)
        cells = self.first_block(selection).raw[name].drop_null()
        if not len(cells):
            cells = self.preview(selection, _LIST_ROWS).raw[name].drop_null()
        if not len(cells) or not holds_number_lists(cells):
            return None
        return int(pc.mode(pc.list_value_length(cells))[0]["mode"].as_py())

    def resolve(self, name: str) -> str:
        """Return the table's own spelling of a column name, ignoring case and spacing."""
        known = self.columns if matches(name, self.columns) else self._with_late_keys()
        return resolve(name, known, self.name)

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        """Yield all rows, in order, in bounded memory. Large files are read ahead on a thread."""
        if self._stream is not None:
            return _blocks(self._consume(), selection)
        blocks = self.whole().blocks(selection)
        ahead = self.in_files and (self.size or 0) > _READ_AHEAD_BYTES
        return read_ahead(blocks) if ahead else blocks

    def whole(self) -> Partition:
        """Return all rows as one partition."""
        return Partition(tuple(self._consume()))

    def partitions(self, size: int = PARTITION_BYTES) -> Iterator[Partition]:
        """Yield all rows, in order, as picklable partitions of about `size` bytes."""
        bundle: list[Source] = []
        bundle_bytes = 0
        for source in self._consume():
            for piece in source.split(size) if source.size > size else [source]:
                bundle.append(piece)
                bundle_bytes += piece.size
                if 2 * bundle_bytes >= size or len(bundle) == _PARTITION_SOURCES:
                    yield Partition(tuple(bundle))
                    bundle, bundle_bytes = [], 0
        if bundle:
            yield Partition(tuple(bundle))

    def first_block(self, selection: ColumnSelection) -> Block:
        """Return the first rows, if any, and leave a stream to be read from its start."""
        return next(_blocks(self._peek(), selection), None) or join_blocks([], selection)

    def scan(self, selection: ColumnSelection) -> Iterator[Block]:
        """Yield all rows if they can be read again, and else a stream's first, using none up."""
        if self._stream is None or self._rerun:
            yield from self.blocks(selection)
            return
        room = _SCAN_BYTES
        for source in self._peek():
            yield from _blocks([source], selection)
            if (room := room - source.size) < 0:
                return

    def sample(self, selection: ColumnSelection, rows: int, seed: int = 0) -> Block:
        """Return at most `rows` rows from all over a table or a query, or the first of a stream."""
        if self._rerun:
            return thin(self.blocks(selection), selection, rows, np.random.default_rng(seed))
        return self.preview(selection, rows, seed)

    def preview(self, selection: ColumnSelection, rows: int, seed: int = 0) -> Block:
        """Return a sample that uses nothing up: of a query, too, it is the first rows."""
        if self._stream is None:
            return sample_sources(self._sources, selection, rows, seed)
        head: list[Block] = []
        wanted, room = rows, _STREAM_HEAD_BYTES
        for source in self._peek():
            for block in read_blocks(source, selection):
                head.append(block.take(np.arange(min(wanted, len(block)))))
                wanted -= len(head[-1])
                if not wanted:
                    break
            room -= source.size
            if not wanted or room < 0:
                break
        return thin(head, selection, rows, np.random.default_rng(seed))

    def _peek(self) -> Iterator[Source]:
        """Yield the sources, keeping those of a stream to be read again."""
        self._require_unspent()
        yield from list(self._sources)
        for source in self._stream or ():
            self._sources.append(source)
            yield source

    def _consume(self) -> Iterable[Source]:
        if self._stream is None:
            return self._sources
        self._require_unspent()
        self._spent = True
        self._on_pass()
        peeked, self._sources = deque(self._sources), []
        return chain((peeked.popleft() for _ in range(len(peeked))), self._stream)

    def _require_unspent(self) -> None:
        if self._spent and self._rerun:
            self._stream, self._spent = self._rerun(), False
        if self._spent:
            raise DataError(f"{self.name} can be read only once. Save it to a file first.")


def name_of_many(names: Sequence[str]) -> str:
    """Name several sources by the first."""
    distinct = list(dict.fromkeys(names)) or ["the list"]
    return distinct[0] + (f" (and {len(distinct) - 1:,} more)" if len(distinct) > 1 else "")


def _blocks(sources: Iterable[Source], selection: ColumnSelection) -> Iterator[Block]:
    return (block for source in sources for block in read_blocks(source, selection) if len(block))


def _coalesced(blocks: Iterator[Block], selection: ColumnSelection) -> Iterator[Block]:
    """Join the blocks of tiny files, since whoever takes a block pays a fixed cost for it."""
    enough = 0 if selection.raw else block_rows(len(selection.numbers)) // 4
    small: list[Block] = []
    rows = 0
    for block in blocks:
        if len(block) < enough:
            small.append(block)
            rows += len(block)
        if small and max(rows, len(block)) >= enough:
            yield join_blocks(small, selection)
            small, rows = [], 0
        if len(block) >= enough:
            yield block
    if small:
        yield join_blocks(small, selection)


def read_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Yield the same blocks, read a few in advance on another thread."""
    with ThreadPoolExecutor(1, "sketchcore-read") as reader:
        pending = deque(reader.submit(next, blocks, None) for _ in range(_READ_AHEAD))
        while (block := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, blocks, None))
            yield block


def sample_sources(
    sources: Sequence[Source], selection: ColumnSelection, rows: int, seed: int
) -> Block:
    """Draw about `rows` rows: uniformly from a small table, from spaced probes of a large one."""
    generator = np.random.default_rng(seed)
    # Decimals are slow to find, so `thin` finds them for the rows that it keeps.
    stored = {name: replace(each, as_printed=False) for name, each in selection.expected.items()}
    as_stored = replace(selection, expected=stored)
    if len(sources) <= _SCAN_SOURCES and sum(source.size for source in sources) <= _SCAN_BYTES:
        blocks = (block for source in sources for block in read_blocks(source, as_stored))
        return thin(blocks, selection, rows, generator)

    pieces = [
        (piece, weight * piece.size / max(1, source.size))
        for source, weight in _spread([(s, s.size) for s in sources], _SCAN_SOURCES, generator)
        for piece in _pieces(source)
    ]
    small = sum(piece.size for piece, _ in pieces) <= _SCAN_BYTES
    probes = _spread(pieces, len(pieces) if small else _PROBES, generator)

    def draw(index: int, probe_generator: np.random.Generator) -> Block:
        # Where there are many, most give only their head. The rest are read through, in case
        # each piece is sorted too.
        piece, weight = probes[index]
        whole = small or len(probes) <= 2 * _WHOLE_EVERY or index % _WHOLE_EVERY == 0
        probed = islice(read_blocks(piece, as_stored), None if whole else 1)
        return thin(probed, selection, int(np.ceil(rows * weight)), probe_generator)

    with ThreadPoolExecutor(_THREADS) as pool:
        drawn = list(pool.map(draw, range(len(probes)), generator.spawn(len(probes))))
    return thin(drawn, selection, rows, generator)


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
    blocks: Iterable[Block], selection: ColumnSelection, rows: int, generator: np.random.Generator
) -> Block:
    """Keep the `rows` rows with the smallest random keys, in order: a uniform sample.

    The result does not depend on how the rows are cut into blocks.
    """
    # Rows that were themselves drawn with this seed would otherwise be kept by their values.
    (generator,) = generator.spawn(1)
    kept: list[Block] = []
    keys = np.empty(0)
    limit = 1.0

    def smallest() -> tuple[Block, np.ndarray]:
        best = np.sort(np.argsort(keys)[:rows])
        return join_blocks(kept, selection).take(best), keys[best]

    for block in blocks:
        drawn = generator.random(len(block))
        if limit == 1 and len(drawn) > rows:
            limit = float(np.partition(drawn, rows)[rows])
        passed = np.flatnonzero(drawn < limit)
        taken = block.take(passed).detached()
        kept.append(replace(taken, numbers=printed(taken.numbers, block.singles, selection)))
        keys = np.concatenate([keys, drawn[passed]])
        if len(keys) > 2 * rows:
            joined, keys = smallest()
            kept, limit = [joined], float(keys.max(initial=0))
    return join_blocks([smallest()[0]], selection)

"""What a collection holds: its contributions in time order, and the roll-ups that cover them.

Halving a run at the highest bit in which its times differ makes a binary trie that depends only
on what is in it, so every process finds the same one. A run is rolled up where its length first
reaches a power of 16, which gives about 16 children each and logarithmic covers.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from operator import itemgetter

from sketchcore.errors import Option
from sketchcore.storage.entries import (
    Change,
    Charge,
    ContributionRecord,
    Job,
    Policy,
    Selection,
    SiteSplit,
)
from sketchcore.storage.errors import ConflictError, NotFoundError
from sketchcore.storage.ledger import now
from sketchcore.storage.rules import is_kept
from sketchcore.storage.sources import CountedSource, Split, is_under, period_of

Run = list[tuple[int, ContributionRecord]]

FINISHED_JOBS_KEPT = 1000
_FANOUT_BITS = 4
_FEW_RUNS = 256
_TIE_BITS = 64
_EARLIEST = datetime.min.replace(tzinfo=UTC)
_place = itemgetter(0)


def _place_of(moment: datetime) -> int:
    return ((moment - _EARLIEST) // timedelta(microseconds=1)) << _TIE_BITS


def _placed(record: ContributionRecord) -> tuple[int, ContributionRecord]:
    # The random end of the blob's name breaks ties.
    return _place_of(record.start) | int(record.blob[-_TIE_BITS // 4 :], 16), record


class Timeline:
    """Contributions in time order."""

    def __init__(self) -> None:
        self._run: Run = []

    def __len__(self) -> int:
        return len(self._run)

    def add(self, record: ContributionRecord) -> None:
        insort(self._run, _placed(record), key=_place)

    def remove(self, record: ContributionRecord) -> None:
        del self._run[bisect_left(self._run, _placed(record)[0], key=_place)]

    def between(
        self, start: datetime | None = None, end: datetime | None = None
    ) -> list[ContributionRecord]:
        """Return the contributions that start in [start, end), earliest first."""
        low, high = self._bounds(start, end)
        return [record for _, record in self._run[low:high]]

    def cover(self, start: datetime | None = None, end: datetime | None = None) -> list[Run]:
        """Return roll-ups and single contributions that together are `between(start, end)`."""
        return list(_cover(self._run[:], *self._bounds(start, end)))

    def _bounds(self, start: datetime | None, end: datetime | None) -> tuple[int, int]:
        low = bisect_left(self._run, _place_of(start), key=_place) if start else 0
        high = bisect_left(self._run, _place_of(end), key=_place) if end else len(self._run)
        return low, high


def children(run: Run) -> list[Run]:
    """Return the parts whose sum is this roll-up."""
    return [part for half in _halves(run) for part in _cover(half, 0, len(half))]


def rollups(runs: Iterable[Run]) -> Iterator[Run]:
    """Yield every roll-up in or under `runs`, each after those that it is made of."""
    for run in runs:
        if len(run) > 1:
            yield from rollups(children(run))
            yield run


def name_of(run: Run) -> str:
    """Name a run by its members, so that a stored sum can never be out of date."""
    return hashlib.sha256("".join([record.blob for _, record in run]).encode()).hexdigest()[:32]


def _spans(selection: Selection) -> Iterator[tuple[datetime | None, datetime | None]]:
    """Yield the times that a selection takes, none of them twice."""
    start, end = selection.start, selection.end
    if (windows := getattr(selection, "windows", None)) is None:
        yield start, end
    for first, last in sorted(windows or ()):
        start = max(first, start or first)
        yield start, min(last, end or last)
        start = max(start, last)


def _has_time(record: ContributionRecord) -> bool:
    """A stream's rows are from when they arrive, and a table's could be from any time."""
    return bool(record.period or record.stream)


def _timed(runs: Iterable[Run]) -> Iterator[Run]:
    for run in runs:
        if all(_has_time(record) for _, record in run):
            yield run
        elif len(run) > 1:
            yield from _timed(children(run))


def _cover(run: Run, low: int, high: int) -> Iterator[Run]:
    """Yield the parts that make up run[low:high]."""
    low, high = max(low, 0), min(high, len(run))
    if low >= high:
        return
    if _rank(run) == 0:
        yield from ([member] for member in run[low:high])
        return
    left, right = _halves(run)
    if high - low == len(run) and _rank(run) > max(_rank(left), _rank(right)):
        yield run
    else:
        yield from _cover(left, low, high)
        yield from _cover(right, low - len(left), high - len(left))


def _rank(run: Run) -> int:
    return (len(run).bit_length() - 1) // _FANOUT_BITS


def _halves(run: Run) -> tuple[Run, Run]:
    first, last = run[0][0], run[-1][0]
    bit = (first ^ last).bit_length() - 1
    middle = bisect_left(run, last >> bit << bit, key=_place)
    return run[:middle], run[middle:]


class CollectionState:
    """What a collection holds at one position of its ledger."""

    def __init__(self) -> None:
        self.policy = Policy()
        self.specs = [""]  # The names of the versions' files.
        self.pool = Timeline()
        self.sites: dict[str, Timeline] = {}
        self.live: dict[tuple[str, str], ContributionRecord] = {}
        # What each id held before it was retracted or replaced: a replay must not revive it.
        self.former: dict[tuple[str, str], list[ContributionRecord]] = {}
        # A source stays when its rows are retracted or expire, so that they do not come back.
        self._sources: dict[str, dict[str, CountedSource]] = {}
        self.split: Split | None = None
        self.splits: dict[str, Split] = {}
        self.jobs: dict[str, Job] = {}
        self.spent: dict[str, dict[datetime | None, float]] = {}
        self.groups: Counter[str] = Counter()
        self.rows = self._dated = 0
        self.additions = 0
        # The nonce of the last entry that may have removed anything; a checkpoint is one.
        self.last_removal = ""
        self._members: dict[tuple[str, str], dict[str, ContributionRecord]] = defaultdict(dict)
        self._tags: dict[tuple[str, str], dict[str, ContributionRecord]] = defaultdict(dict)
        self._longest = timedelta()

    def apply(self, entry: Change) -> None:
        self.policy = entry.policy or self.policy
        self.specs += entry.specs
        if entry.expired_before or entry.retracted or entry.policy:
            self.last_removal = entry.nonce
        if entry.expired_before:
            self._expire(entry.expired_before)
        for record in entry.retracted:
            if (record.site, record.id) in self.live:
                self._remove(record)
            self.former.setdefault((record.site, record.id), []).append(record)
            self._tags[record.site, record.tag][record.blob] = record
        for record in entry.added:
            self.live[record.site, record.id] = record
            self._tags[record.site, record.tag][record.blob] = record
            for name in record.members:
                self._members[record.site, name][record.id] = record
            self._longest = max(self._longest, record.end - record.start)
            self.sites.setdefault(record.site, Timeline()).add(record)
            self.pool.add(record)
            self.additions += 1
            self.groups.update(record.groups)
            self.rows += record.count + record.skipped
            self._dated += bool(record.period)
        for source in entry.sources:
            known = self._sources.setdefault(source.site, {})
            known[source.name] = source.after(known.get(source.name))
        for site, name in entry.forgotten:
            self.sources_of(site).pop(name, None)
        for usage in entry.splits:
            if not self.split or (usage.split.column and not self.split.column):
                self.split = usage.split
            if usage.site is not None:
                self.splits[usage.site] = usage.split
        for charge in entry.charges:
            spent = self.spent.setdefault(charge.site, {})
            spent[charge.period] = spent.get(charge.period, 0.0) + charge.rho
        if entry.jobs:
            self.jobs.update({job.id: job for job in entry.jobs})
            finished = [job.id for job in self.jobs.values() if job.state != "running"]
            for id in finished[:-FINISHED_JOBS_KEPT]:
                del self.jobs[id]

    def as_entry(self) -> Change:
        splits = [(None, self.split), *self.splits.items()]
        return Change(
            policy=self.policy,
            specs=tuple(self.specs[1:]),
            retracted=tuple(self.retracted()),
            added=tuple(self.pool.between()),
            sources=tuple(one for site in self._sources.values() for one in site.values()),
            splits=tuple(SiteSplit(site=site, split=split) for site, split in splits if split),
            charges=tuple(
                Charge(site=site, period=period, rho=rho)
                for site, spent in self.spent.items()
                for period, rho in spent.items()
            ),
            jobs=tuple(self.jobs.values()),
        )

    def retracted(self) -> Iterator[ContributionRecord]:
        return (record for versions in self.former.values() for record in versions)

    def missed(self, selection: Selection) -> list[ContributionRecord]:
        """Return the retracted contributions that have not been sent again, earliest first."""
        sources = (source for site in self._sources.values() for source in site.values())
        ids = {(source.site, id) for source in sources for id in source.retracted}
        taken = sorted(
            (self.former[id][-1] for id in ids & self.former.keys()), key=lambda r: r.blob
        )
        # Sums that were sent and retracted under two names are missed once, under the later.
        names = {(record.site, record.tag): record.members for record in taken}
        records = (
            record
            for record in taken
            if record.members == names[record.site, record.tag]
            and not any(map(self.is_live, self.tagged(record.site, [record.tag])))
            and record.site in (selection.sites or [record.site])
            and record.site not in (selection.exclude_sites or ())
            and (selection.start or record.start) <= record.start
            and (selection.end is None or record.start < selection.end)
        )
        return sorted(records, key=lambda record: (record.start, record.site, record.id))

    def sources_of(self, site: str) -> dict[str, CountedSource]:
        return self._sources.get(site, {})

    def counted_sources(self, site: str) -> list[CountedSource]:
        """Return the sources that have any rows in the collection."""
        return [
            one for one in self.sources_of(site).values() if self._members.get((site, one.name))
        ]

    def of(self, source: CountedSource) -> list[ContributionRecord]:
        """Return the live contributions that hold rows of a source."""
        return list(self._members.get((source.site, source.name), {}).values())

    def records(self, site: str) -> tuple[list[ContributionRecord], list[ContributionRecord]]:
        live = self.sites[site].between() if site in self.sites else []
        return live, [one for one in self.retracted() if one.site == site]

    def knows(self, site: str, id: str) -> bool:
        return (site, id) in self.live or (site, id) in self.former

    def is_live(self, record: ContributionRecord) -> bool:
        return self.live.get((record.site, record.id)) is record

    def tagged(self, site: str, tags: Iterable[str]) -> list[ContributionRecord]:
        """Return the contributions, live or not, whose sums have one of these tags."""
        return [one for tag in tags for one in self._tags.get((site, tag), {}).values()]

    def named(self, site: str, name: str | None) -> list[ContributionRecord]:
        """Return the live contributions that a name stands for, or all of a site's.

        It is that of a source, folder or stream, or the end of one's path, or else an id.
        """
        records = list(chain(*self.records(site)))
        names = {each for one in records for each in (one.batch, one.stream, *one.members)}
        if name is not None:
            name = name.rstrip("/") or name
            is_known = self.knows(site, name) or any(is_under(each, name) for each in names)
            ends = [] if is_known else sorted(one for one in names if one.endswith(f"/{name}"))
            if len(ends) > 1:
                raise ConflictError(f'"{name}" could be "{ends[0]}" or "{ends[1]}". Give its path.')
            name = ends[0] if ends else name
            records = [one for one in records if _is_named(one, name, self.is_live(one))]
        if not records:
            what = "no contributions" if name is None else f'no contribution "{name}"'
            raise NotFoundError(f'Site "{site}" has {what} here. Check the spelling.')
        return [record for record in records if self.is_live(record)]

    def across(self, selection: Selection, moment: datetime) -> list[ContributionRecord]:
        """Return the selected sites' contributions that start before a moment and end after it."""
        earliest = moment - min(self._longest, moment - _EARLIEST)
        lines = self._timelines(selection)
        return [one for line in lines for one in line.between(earliest, moment) if one.end > moment]

    def horizon(self) -> datetime | None:
        """Return the time before which retention keeps nothing."""
        days = self.policy.retention_days
        return None if days is None else now() - timedelta(days=days)

    def selected(self, selection: Selection) -> list[ContributionRecord]:
        """Return the contributions of the selected sites and times, earliest first."""
        lines = self._timelines(selection)
        records = [
            record for line in lines for span in _spans(selection) for record in line.between(*span)
        ]
        if self._needs_times(selection):
            records = list(filter(_has_time, records))
        return sorted(records, key=lambda record: (record.start, record.site, record.id))

    def cover(self, selection: Selection) -> list[Run]:
        """Return the runs whose sum is a selection.

        A push reshapes the pool's tree wherever its times fall, and leaves the other sites' trees
        alone. So the pool's is used only where theirs would give many runs.
        """

        def cover_of(lines: Iterable[Timeline]) -> Iterator[Run]:
            return (run for one in lines for span in _spans(selection) for run in one.cover(*span))

        lines, runs = self._timelines(selection), None
        if lines == [self.pool] and len(self.sites) < _FEW_RUNS:
            runs = list(
                islice(cover_of(self.sites[site] for site in sorted(self.sites)), _FEW_RUNS)
            )
        if runs is None or len(runs) == _FEW_RUNS:
            runs = list(cover_of(lines))
        return list(_timed(runs)) if self._needs_times(selection) else runs

    def _needs_times(self, selection: Selection) -> bool:
        return self._dated > 0 and getattr(selection, "windows", None) is not None

    def covers(self) -> list[Run]:
        """Return the tops of the pool's tree of roll-ups and of every site's."""
        return [run for line in (*self.sites.values(), self.pool) for run in line.cover()]

    def _timelines(self, selection: Selection) -> list[Timeline]:
        sites = sorted(set(selection.sites or self.sites))
        # Leaving out a misspelt site would give a plausible, wrong answer.
        for site in sites:
            if site not in self.sites:
                raise NotFoundError(
                    f'The site "{site}" has no contributions here. Check its spelling.'
                )
        excluded = set(selection.exclude_sites or ())
        sites = [site for site in sites if site not in excluded]
        return [self.pool] if len(sites) == len(self.sites) else [self.sites[s] for s in sites]

    def _remove(self, record: ContributionRecord) -> None:
        del self.live[record.site, record.id]
        for name in record.members:
            del self._members[record.site, name][record.id]
        self.pool.remove(record)
        self.sites[record.site].remove(record)
        if not self.sites[record.site]:
            del self.sites[record.site]
        self.groups -= Counter(record.groups)
        self.rows -= record.count + record.skipped
        self._dated -= bool(record.period)

    def _expire(self, horizon: datetime) -> None:
        for record in self.pool.between(end=horizon):
            if record.end < horizon:
                self._remove(record)
        kept = [record for record in self.retracted() if record.end >= horizon]
        self.former, self._tags = {}, defaultdict(dict)
        for record in kept:
            self.former.setdefault((record.site, record.id), []).append(record)
        for record in (*kept, *self.live.values()):
            self._tags[record.site, record.tag][record.blob] = record
        for sources in self._sources.values():
            for name, source in sources.items():
                marks = {c: m for c, m in source.marks.items() if is_kept(period_of(c), horizon)}
                retracted = {i: p for i, p in source.retracted.items() if is_kept(p, horizon)}
                sample = source.sample if self.of(source) else ""
                sources[name] = source.copy_with(marks=marks, retracted=retracted, sample=sample)


def _is_named(record: ContributionRecord, name: str, is_live: bool) -> bool:
    if name in (record.id, record.batch, record.stream):
        return True
    within = [is_under(member, name) for member in record.members]
    if is_live and any(within) and not all(within):
        raise ConflictError(
            f'The rows of "{name}" are in one sum with those of other files of "{record.batch}". '
            f'Retract all of "{record.batch}", or take the file out of it and push the rest with ',
            Option("replace", True),
            ".",
        )
    return any(within)

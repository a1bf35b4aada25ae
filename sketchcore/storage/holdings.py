"""What a collection holds at one position of its ledger."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from sketchcore.storage.entries import Change, Charge, Job, Policy, Selection, Stored
from sketchcore.storage.errors import NotFoundError
from sketchcore.storage.ledger import now
from sketchcore.storage.timeline import Run, Timeline

FINISHED_JOBS_KEPT = 1000


class Holdings:
    def __init__(self) -> None:
        self.policy = Policy()
        self.pool = Timeline()
        self.sites: dict[str, Timeline] = {}
        self.live: dict[tuple[str, str], Stored] = {}
        # What each id held before it was retracted or replaced: a replay must not revive it.
        self.former: dict[tuple[str, str], list[Stored]] = {}
        self.jobs: dict[str, Job] = {}
        self.spent: dict[str, dict[datetime | None, float]] = {}
        self.groups: Counter[str] = Counter()
        self.rows = 0
        self.additions = 0
        # The nonce of the last entry that may have removed anything; a checkpoint is one.
        self.last_removal = ""
        self._batches: dict[tuple[str, str], set[str]] = defaultdict(set)

    def apply(self, entry: Change) -> None:
        self.policy = entry.policy or self.policy
        if entry.expired_before or entry.retracted or entry.policy:
            self.last_removal = entry.nonce
        if entry.expired_before:
            self._expire(entry.expired_before)
        for held in entry.retracted:
            if (held.site, held.id) in self.live:
                self._remove(held)
            self.former.setdefault((held.site, held.id), []).append(held)
            self._batches[held.site, held.batch].add(held.id)
        for held in entry.added:
            self.live[held.site, held.id] = held
            self._batches[held.site, held.batch].add(held.id)
            self.sites.setdefault(held.site, Timeline()).add(held)
            self.pool.add(held)
            self.additions += 1
            self.groups.update(held.groups)
            self.rows += held.count + held.skipped
        for charge in entry.charges:
            spent = self.spent.setdefault(charge.site, {})
            spent[charge.period] = spent.get(charge.period, 0.0) + charge.rho
        if entry.jobs:
            self.jobs.update({job.id: job for job in entry.jobs})
            finished = [job.id for job in self.jobs.values() if job.state != "running"]
            for id in finished[:-FINISHED_JOBS_KEPT]:
                del self.jobs[id]

    def as_entry(self) -> Change:
        return Change(
            policy=self.policy,
            retracted=tuple(self.retracted()),
            added=tuple(self.pool.between()),
            charges=tuple(
                Charge(site=site, period=period, rho=rho)
                for site, spent in self.spent.items()
                for period, rho in spent.items()
            ),
            jobs=tuple(self.jobs.values()),
        )

    def retracted(self) -> Iterator[Stored]:
        return (held for versions in self.former.values() for held in versions)

    def ids_under(self, site: str, id: str) -> list[str]:
        """Return the ids, live or retracted, that are `id` or were sent in a batch of that id."""
        known = (site, id) in self.live or (site, id) in self.former
        return sorted(self._batches.get((site, id), set()) | ({id} if known else set()))

    def horizon(self) -> datetime | None:
        """Return the time before which retention keeps nothing."""
        days = self.policy.retention_days
        return None if days is None else now() - timedelta(days=days)

    def selected(self, selection: Selection) -> list[Stored]:
        """Return the contributions of the selected sites and times, earliest first."""
        lines = self._timelines(selection)
        found = [held for line in lines for held in line.between(selection.start, selection.end)]
        return sorted(found, key=lambda held: (held.start, held.site, held.id))

    def cover(self, selection: Selection) -> list[Run]:
        lines = self._timelines(selection)
        return [run for line in lines for run in line.cover(selection.start, selection.end)]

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
        return [self.pool] if len(sites) == len(self.sites) else [self.sites[s] for s in sites]

    def _remove(self, held: Stored) -> None:
        del self.live[held.site, held.id]
        self.pool.remove(held)
        self.sites[held.site].remove(held)
        if not self.sites[held.site]:
            del self.sites[held.site]
        self.groups -= Counter(held.groups)
        self.rows -= held.count + held.skipped

    def _expire(self, horizon: datetime) -> None:
        for held in self.pool.between(end=horizon):
            if held.end < horizon:
                self._remove(held)
        kept = [held for held in self.retracted() if held.end >= horizon]
        self.former, self._batches = {}, defaultdict(set)
        for held in kept:
            self.former.setdefault((held.site, held.id), []).append(held)
        for held in (*kept, *self.live.values()):
            self._batches[held.site, held.batch].add(held.id)

"""Telling a reader which of a site's sources its rows may repeat.

Whatever was sent as sums alone has no marks in the ledger, so they are made here from its tags.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from sketchcore.storage.drafts import short_hash
from sketchcore.storage.entries import ContributionRecord
from sketchcore.storage.sources import Bookmark, SourceRecord, Sources, Split
from sketchcore.storage.state import CollectionState

# A table is checked against this many of its namesakes, and as many of the site's latest sources.
RECENT = 32
# Checking a tag costs a sketch, where checking a digest costs next to nothing.
_RECENT_SUMS = 8

# Clients that keep no marks name a stream's batch by a chain of hashes and its range of rows.
_CHAINED_ID = re.compile(r"(?:(?P<name>.*)-)?(?P<chain>[0-9a-f]{20})-(?P<since>\d+)-(?P<rows>\d+)")


def recall(state: CollectionState, site: str, name: str, *, stream: bool) -> Sources:
    """Return the sources to check against a table of this file name, or a stream of this id."""
    known = state.sources_of(site)
    namesakes, latest = (
        known.named(name, stream=stream),
        islice(reversed(known.by_id.values()), RECENT),
    )
    if stream:
        tables = [one.copy_with(files=()) for one in latest if not one.is_stream and not name]
        sources = [*namesakes, *_chained_streams(state, site, name), *tables]
    else:
        distinct = {one.id: one for one in [*islice(namesakes, RECENT), *latest]}
        sources = [
            one.copy_with(marks=one.marks[-1:], held=())
            if one.is_stream
            else one.copy_with(files=())
            for one in distinct.values()
        ]
        sources += islice(_tables_sent_as_sums(state, site), _RECENT_SUMS)
    return Sources(
        sources=sources,
        split=usual_split(state, site),
        min_rows=state.policy.min_rows,
        private=state.policy.private,
    )


def usual_split(state: CollectionState, site: str) -> Split:
    """Return the site's own latest split or, for a newcomer, the collection's."""
    if site in state.splits:
        return state.splits[site]
    # Periods of unknown origin were cut by default, and another zone would move their rows.
    if site in state.sites and any(one.start < one.end for one in state.sites[site].latest(RECENT)):
        return Split()
    return state.split or Split()


def is_streamed(record: ContributionRecord) -> bool:
    return bool(record.stream or _CHAINED_ID.fullmatch(record.batch))


def _tables_sent_as_sums(state: CollectionState, site: str) -> Iterator[SourceRecord]:
    latest = state.sites[site].latest(RECENT) if site in state.sites else []
    for batch in dict.fromkeys(record.batch for record in latest if record.is_named_by_content):
        if batch not in state.sources_of(site).by_id:
            rows = sum(record.count + record.skipped for record in state.live_under(site, batch))
            yield SourceRecord(site=site, id=batch, marks=(Bookmark(rows=rows, tag=batch[:20]),))


def _chained_streams(state: CollectionState, site: str, name: str) -> Iterator[SourceRecord]:
    """Yield each stream whose place is written only in the ids of its batches."""
    batches: dict[str, list[ContributionRecord]] = defaultdict(list)
    for record in (*state.live.values(), *state.retracted()):
        if record.site == site and not record.stream:
            batches[record.batch].append(record)
    parts = [part for part in map(_CHAINED_ID.fullmatch, batches) if part]
    parts = [part for part in parts if (part["name"] or "") == name]

    ending: dict[int, list[re.Match[str]]] = defaultdict(list)
    marks: dict[str, Bookmark] = {}
    parents: dict[str, str] = {}
    for part in sorted(parts, key=lambda part: int(part["since"])):
        records = sorted(batches[part[0]], key=lambda record: record.start)
        mark = Bookmark(rows=int(part["rows"]), since=int(part["since"]), tag=records[-1].tag)
        tags, before = "".join(record.tag for record in records), ending[mark.since]
        linked = [one for one in before if short_hash(one["chain"] + tags, 20) == part["chain"]]
        # A batch that has lost some of its periods no longer proves its link.
        if mark.since < mark.rows and (linked or len(before) == 1):
            parents[part[0]] = (linked or before)[0][0]
        marks[part[0]] = mark
        ending[mark.rows].append(part)
    for last in sorted(marks.keys() - parents.values()):
        if (id := short_hash(last, 12)) not in state.sources_of(site).by_id:
            chain = [last]
            while chain[-1] in parents:
                chain.append(parents[chain[-1]])
            ordered = tuple(marks[batch] for batch in reversed(chain))
            yield SourceRecord(site=site, id=id, name=name, marks=ordered, is_stream=True)

"""Noticing that rows sent without an id may already be counted, cut up in another way."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import timedelta

from sketchcore.storage.entries import Stored
from sketchcore.storage.holdings import Holdings


def in_same_periods(
    added: Sequence[Stored], wanted: Collection[str], holdings: Holdings
) -> list[Stored]:
    """Return what the site sent earlier, also without an id, for the very same spans of time."""
    return [
        held
        for new in added
        if new.start < new.end and new.site in holdings.sites
        for held in holdings.sites[new.site].between(new.start, new.start + timedelta.resolution)
        if held.end == new.end and held.id.startswith(held.tag) and held.id not in wanted
    ]


def split_otherwise(
    added: Sequence[Stored], wanted: Collection[str], tags: Sequence[str], holdings: Holdings
) -> list[Stored]:
    """Return the contributions that a table with one of these tags was sent as before."""
    site, first, last = added[0].site, added[0].start, added[-1].end
    ids = {id for tag in tags for id in holdings.ids_under(site, tag)}.difference(wanted)
    found = [holdings.live[site, id] for id in sorted(ids) if (site, id) in holdings.live]
    if first == last:  # Unsplit. Another unsplit table with its tag is told apart by its sums.
        return [held for held in found if held.start < held.end]
    # Equal values at other times are other rows.
    return [h for h in found if h.start == h.end or (h.start < last and first < h.end)]

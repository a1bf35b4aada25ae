"""What a collection holds, told from its ledger alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pydantic import AwareDatetime, Field

from sketchcore.records import Record
from sketchcore.sketching import FEW_ROWS, Spec
from sketchcore.storage.catalogue import Listing
from sketchcore.storage.entries import Contribution, Policy


class SiteSummary(Record):
    count: int
    skipped: int
    contributions: int
    start: AwareDatetime
    end: AwareDatetime
    exposed: int = Field(description=f"Contributions with a group or shell under {FEW_ROWS} rows.")


class CollectionSummary(Record):
    name: str
    created: AwareDatetime
    columns: list[str]
    by: str | None
    size: int
    fingerprint: str
    policy: Policy
    position: int = Field(description="The number of commits so far.")
    count: int
    skipped: int
    contributions: int
    sites: dict[str, SiteSummary]
    warnings: list[str]


def summarize(
    listing: Listing,
    spec: Spec,
    policy: Policy,
    position: int,
    held: Mapping[str, Sequence[Contribution]],
) -> CollectionSummary:
    sites = {
        site: SiteSummary(
            count=sum(one.count for one in own),
            skipped=sum(one.skipped for one in own),
            contributions=len(own),
            start=own[0].start,
            end=max(one.end for one in own),
            exposed=sum(0 < one.smallest_part < FEW_ROWS for one in own),
        )
        for site, own in held.items()
    }
    exposed = sum(site.exposed for site in sites.values())
    warning = (
        f"{exposed:,} contribution(s) hold a group or tail shell of fewer than {FEW_ROWS} rows, "
        "which can be read back. A minimum row count and a spec with extremes=False prevent this."
    )
    return CollectionSummary(
        name=listing.name,
        created=listing.created,
        columns=spec.columns,
        by=spec.by,
        size=spec.size,
        fingerprint=spec.fingerprint,
        policy=policy,
        position=position,
        count=sum(site.count for site in sites.values()),
        skipped=sum(site.skipped for site in sites.values()),
        contributions=sum(site.contributions for site in sites.values()),
        sites=sites,
        warnings=[warning] if exposed else [],
    )

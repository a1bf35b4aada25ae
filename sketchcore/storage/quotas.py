"""Limits on a collection's groups: how many it has, how many one site brings, and their labels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sketchcore.errors import DataError, Option
from sketchcore.sketching import MAX_GROUPS, Spec
from sketchcore.storage.drafts import short_hash
from sketchcore.storage.entries import ContributionRecord, Policy
from sketchcore.storage.errors import PolicyError
from sketchcore.storage.state import CollectionState

MAX_LABEL = 1000


def require_short_labels(spec: Spec, labels: Iterable[str]) -> None:
    if len(longest := max(labels, key=len, default="")) > MAX_LABEL:
        raise DataError(
            f'Column "{spec.by}" has a value of {len(longest):,} characters, and a group\'s label '
            f"has at most {MAX_LABEL:,}. Shorten it, or check that this is the right column."
        )


def require_enough_rows(smallest_part: int, policy: Policy, what: str) -> None:
    if 0 < smallest_part < policy.min_rows:
        raise PolicyError(
            f"{what} has a group, or a set of far-out rows, of fewer than the {policy.min_rows:,} "
            "rows that the collection requires. Take more rows at a time, or use a spec made with ",
            Option("extremes", False),
            ", which sets no far-out rows apart.",
        )


@dataclass(frozen=True)
class GroupQuota:
    """The most groups in a collection. A site's own token is also held to the policy's share.

    The `declared` groups count toward no site's share, and a site leaves room for them.
    """

    most: int = MAX_GROUPS
    by_site_token: bool = False
    declared: Sequence[str] = ()

    def require_room(
        self,
        added: Sequence[ContributionRecord],
        removed: Sequence[ContributionRecord],
        state: CollectionState,
    ) -> None:
        if not (new := _labels(added)):
            return
        counts = state.groups.copy()
        for record in removed:
            counts.subtract(record.groups)
        labels = {*(+counts), *new}
        declared = {short_hash(label, 10) for label in self.declared if self.by_site_token}
        if len(labels | declared if new - declared else labels) > self.most:
            raise PolicyError(
                f"With this contribution the collection would have more than {self.most} groups. "
                "Check that it spells the values of `by` as the other sites do."
            )
        share = state.policy.max_site_groups
        if self.by_site_token and len(labels - declared) > share:
            timeline, gone = state.sites.get(added[0].site), {record.id for record in removed}
            earlier = timeline.between() if timeline else []
            kept = _labels(record for record in earlier if record.id not in gone)
            if len((kept | new) - declared) > max(share, len(_labels(earlier) - declared)):
                raise PolicyError(
                    f'With this contribution site "{added[0].site}" would have more than {share} '
                    "groups, which would leave too few for the others. Check the values of `by`, "
                    "or have an admin raise the collection's ",
                    Option("max_site_groups"),
                    ".",
                )


def _labels(records: Iterable[ContributionRecord]) -> set[str]:
    return {label for record in records for label in record.groups}

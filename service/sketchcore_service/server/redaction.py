"""A summary as a site is shown it."""

from sketchcore.storage import CollectionSummary


def summary_for_a_site(summary: CollectionSummary, site: str) -> CollectionSummary:
    own = summary.sites.get(site)
    totals = {name: getattr(own, name, 0) for name in ("count", "skipped", "contributions")}
    return summary.copy_with(sites={site: own} if own else {}, warnings=[], **totals)

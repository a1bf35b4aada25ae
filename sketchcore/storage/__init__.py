"""Collections and their ledger, on a local disk or on S3.

`store` opens a store, and `collection` is what can be done with one collection in it. Below them:

- `backends` keeps bytes under keys, and `ledger` makes a shared log of them.
- `catalogue` is the store's own log, of collections and tokens.
- `entries` is what a collection's log records, and `state` is what those entries add up to.
- `sources` says how much of a file, table or stream counts, and `rules` what a new version adds.
- `admission` turns a submission of `drafts`, or one of an outbox's `deliveries`, into an entry.
  `guard` refuses copies by their `overlaps`, and `budgets` charges releases.
- `monitors` keeps a collection's saved monitors, their alarms and the notices of them.
  `models` keeps its named models.
- `quotas` limits the groups that a collection, and one site, may have.
- `sums` keeps the sketch files, their roll-ups and the cache. `jobs` records the service's jobs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

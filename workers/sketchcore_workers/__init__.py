"""Passes over a table on Dask: a task per partition, and only sums come back.

`sketching`, `scoring` and `refining` hold the public passes. `passes` coordinates one, `worker` is
what runs on each worker, and `cluster` reaches or starts the cluster.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

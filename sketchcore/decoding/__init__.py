"""From a sketch to a mixture, and from the mixture to a coreset.

`points` is the way in, and `caches` keeps its results. It splits each group into `layers`, restates
each layer as a `target`, fits a `mixture` to it with `lbfgs` and the compiled `misfit`, and draws
points by `sampling`. `crosstabs` makes those reproduce the counts, by a `search` with compiled
`moves`. Queries read `rows`, and `borrowing` says when another sketch's will do. `verdict` holds
the checks on the result, and `transport` the distance between two samples.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

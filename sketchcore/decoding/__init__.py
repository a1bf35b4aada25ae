"""From a sketch to a mixture, and from the mixture to a coreset.

`points` is the way in. It splits each group into `layers`, restates each layer as a `target`, fits
a `mixture` to it with `lbfgs`, and gets weighted points by `sampling`. `verdict` holds the checks
on the result, and `transport` measures the distance between two samples of points.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Reading what earlier releases stored. A module here is imported only when an old file is met.

`sketches` and `residuals` read sketch files of formats 1 and 2, `models` their models, and `stores`
brings a store up to date. `pickles` converts the pickles of release 0.1.0, and `paths` chooses
between those last two for `sketchcore migrate`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Differentially private releases.

`plans` sums the rows as whole numbers of known sensitivity, the moments on `grids`. `mechanism`
adds OpenDP's noise, and `releases` runs both over a table or its periods. `accounting` converts
between guarantees.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

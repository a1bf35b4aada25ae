"""Results laid out for the eye. What a model shows of itself is in its task's file.

- `pictures`: a decoded density under a model's marks, as data for the page.
- `plots`: Matplotlib figures of pictures, sweeps and comparisons.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""One pass turns a table into a small sketch; models, risks and drift come from the sketch."""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

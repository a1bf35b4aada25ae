"""Results laid out for the eye: pictures, plots, tables and notebook displays."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

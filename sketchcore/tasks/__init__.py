"""Tasks: each file holds one task's options, fit, loss and Wasserstein constant."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

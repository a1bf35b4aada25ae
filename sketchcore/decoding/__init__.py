"""From a sketch to a mixture, and from the mixture to a coreset."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

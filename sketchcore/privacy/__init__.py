"""Differentially private releases: exact integer sums, and noise from OpenDP."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

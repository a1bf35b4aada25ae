"""How sketches differ: a test, Wasserstein distances, and where the change lies.

`pairs` compares two sketches and `many` several, into the records of `results`. They draw on
`discrepancy` (the MMD), `significance` (its p-value), `columns` (each on its own), `bounds` (what
is proved), `explanation` (what is estimated from decoded points) and `locality` (local moments).
`snapshots` reads each column's figures, here and for `sketchcore.monitoring`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

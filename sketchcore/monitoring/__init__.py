"""Alarms on a stream of sketches.

`references` says what each window is held against. `column_checks`, `pair_checks`, `table_checks`
and `quality` measure the windows, `limits` learns from the reference how far each measure may go,
and `runs` turns what goes further into `reasons`, as `records`. `history` is the way in.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

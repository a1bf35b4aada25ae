"""Any source of rows, as partitions and numeric blocks.

`opening` turns what a user passes into a `table`, which is a run of `sources` that yield `blocks`.
`locations` finds files, and `folders` those of them that are data.
`objects` fetches remote ones, `formats` and `csv` read them, and `text`
cuts line-based files into chunks. `queries` runs lazy frames, cursors and SQL. `fields`, `values`
and `times` say what a column or a cell means, `options` holds the user's choices, and `writing`
saves a table. `parts` lists a table's files, each to be read alone. `untrusted` reads an upload
within limits.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

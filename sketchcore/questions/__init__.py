"""Questions about a sketch's table: `describe`, and `query` in SQL.

- `sql` turns text into `conditions` and aggregates. Nothing is executed.
- `counts` and `limits`: what the sums prove about a count, and about any other figure.
- `cubes`: the same for a cube's cells. `planning` finds the cubes that some queries need.
- `held_out`: from the sketched rows to the whole table, where a spec holds some out.
- `estimates`: what the coreset adds where the limits do not meet, with its interval.
- `figures` chooses between those two for each group.
- `answers` and `descriptions`: the two public functions, and their results. `first_tables` is
  what `describe` gives by group.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

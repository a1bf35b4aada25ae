"""From a table to a sketch.

`pilot` designs a `spec`, which holds an `encoding` of the columns and the `frequencies`. The
`accumulator` passes over the rows, with the compiled `kernel`, and keeps each of the `statistics`.
The result is in `sketches`, and its stored form in `file`. `periods` splits a pass by time.
A target's sums are of its residual from a `baseline`. `holdout` says which rows stay out, by their
`hashes`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

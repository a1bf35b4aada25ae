"""Reading a site's rows so that each counts once. Pushes, uploads and jobs all come through here.

`readings` sums a source and `hashes` its rows, in one pass. `batches` gathers the result into one
commit to a `Destination`. `tables` does that for files, folders and lakes, and `streams` again and
again for a stream, or for one of the `logs` that is rotated.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

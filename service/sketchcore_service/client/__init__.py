"""The Python client of the service.

`service` has `Client`, and `collection` has `RemoteCollection`, whose methods are in `pushes` and
`analysis` too. They send their requests through `endpoint` and `connection`. A private push is
carried out by `releases`, and kept in the `outbox`. `streams` follows a stream: `replay` finds its
place, `batches` holds its sums, and `logs` reads a file that is rotated.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

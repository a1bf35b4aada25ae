"""The Python client of the service.

`service` has `Client`, and `collection` has `RemoteCollection`. They send their requests through
`connection`. A private push is carried out by `releases`, and a stream is cut up by `streams`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

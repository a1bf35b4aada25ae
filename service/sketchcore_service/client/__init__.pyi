from .collection import RemoteCollection
from .connection import ServiceError
from .service import Client, split_collection_url

__all__ = ["Client", "RemoteCollection", "ServiceError", "split_collection_url"]

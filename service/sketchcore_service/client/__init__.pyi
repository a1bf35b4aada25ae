from .collection import RemoteCollection
from .connection import ServiceError
from .outbox import Outbox
from .releases import PrivatePush
from .service import Client, split_collection_url
from .streams import Follower

__all__ = [
    "Client",
    "Follower",
    "Outbox",
    "PrivatePush",
    "RemoteCollection",
    "ServiceError",
    "split_collection_url",
]

from .client import Client, RemoteCollection, ServiceError
from .schemas import Selection
from .server import Settings, create_app

__all__ = ["Client", "RemoteCollection", "Selection", "ServiceError", "Settings", "create_app"]

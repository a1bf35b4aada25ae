"""The HTTP service, its Python client, and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sketchcore.storage import Selection
    from sketchcore_service.app import create_app
    from sketchcore_service.client import Client
    from sketchcore_service.connection import ServiceError
    from sketchcore_service.remote import RemoteCollection
    from sketchcore_service.settings import Settings

__all__ = ["Client", "RemoteCollection", "Selection", "ServiceError", "Settings", "create_app"]

# Each name is imported when first used, so that the command line starts quickly.
_HOMES = {
    "Client": ".client",
    "RemoteCollection": ".remote",
    "Selection": "sketchcore.storage",
    "ServiceError": ".connection",
    "Settings": ".settings",
    "create_app": ".app",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

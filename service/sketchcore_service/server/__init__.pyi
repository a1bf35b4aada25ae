from .app import Addresses, create_app, serve, serving
from .first_token import find_first_token
from .monitoring import log_as_json
from .settings import Settings

__all__ = [
    "Addresses",
    "Settings",
    "create_app",
    "find_first_token",
    "log_as_json",
    "serve",
    "serving",
]

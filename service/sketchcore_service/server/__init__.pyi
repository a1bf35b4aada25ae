from .app import create_app, serve, serving
from .monitoring import log_as_json
from .settings import Settings

__all__ = ["Settings", "create_app", "log_as_json", "serve", "serving"]

from .app import create_app
from .monitoring import log_as_json
from .process import serve, serving
from .settings import Settings

__all__ = ["Settings", "create_app", "log_as_json", "serve", "serving"]

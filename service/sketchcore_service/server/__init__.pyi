from .app import create_app
from .monitoring import log_as_json
from .process import serve, serving
from .settings import Settings, is_loopback

__all__ = ["Settings", "create_app", "is_loopback", "log_as_json", "serve", "serving"]

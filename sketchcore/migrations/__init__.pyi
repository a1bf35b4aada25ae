from .paths import migrate

__all__ = ["migrate"]

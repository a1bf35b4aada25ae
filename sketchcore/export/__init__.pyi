from .formats import SUFFIXES, ExportFormat, exported, format_of

__all__ = ["SUFFIXES", "ExportFormat", "exported", "format_of"]

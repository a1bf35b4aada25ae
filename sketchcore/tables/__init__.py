"""Any source of rows, as partitions and numeric blocks."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sketchcore.tables.blocks import Block, Labels, Request
from sketchcore.tables.options import ReadOptions

if TYPE_CHECKING:
    from sketchcore.tables.cells import label_text
    from sketchcore.tables.locations import Location, expand
    from sketchcore.tables.opening import open_table
    from sketchcore.tables.table import Partition, Table

__all__ = [
    "Block",
    "Labels",
    "Location",
    "Partition",
    "ReadOptions",
    "Request",
    "Table",
    "expand",
    "label_text",
    "open_table",
]

# These load pyarrow, which the command line's help does without.
_LAZY = {
    "Location": "locations",
    "Partition": "table",
    "Table": "table",
    "expand": "locations",
    "label_text": "cells",
    "open_table": "opening",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

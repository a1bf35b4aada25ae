"""From a file or a stream of bytes to the source that reads its format."""

from __future__ import annotations

from sketchcore.tables.cells import Spelling
from sketchcore.tables.locations import Location
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.parquet import ParquetSource
from sketchcore.tables.sources import Source


def file_source(location: Location, options: ReadOptions) -> Source:
    """Return the source for a file."""
    return ParquetSource(location, Spelling(options, options.decimal))

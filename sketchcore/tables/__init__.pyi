from .blocks import Block, ColumnSelection, Labels
from .cells import label_text
from .data_checks import warn_of_filled_blanks, warn_of_lookalikes, warn_of_sentinels
from .formats import file_source
from .locations import Location, expand
from .opening import dask_parts, is_dask, open_table
from .options import ReadOptions
from .table import Partition, Table, read_ahead
from .times import TimeParser
from .writing import names_a_table, require_table_name, write_tables, writing

__all__ = [
    "Block",
    "ColumnSelection",
    "Labels",
    "Location",
    "Partition",
    "ReadOptions",
    "Table",
    "TimeParser",
    "dask_parts",
    "expand",
    "file_source",
    "is_dask",
    "label_text",
    "names_a_table",
    "open_table",
    "read_ahead",
    "require_table_name",
    "warn_of_filled_blanks",
    "warn_of_lookalikes",
    "warn_of_sentinels",
    "write_tables",
    "writing",
]

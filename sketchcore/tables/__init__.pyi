from .blocks import (
    Block,
    ColumnSelection,
    Labels,
    LabelType,
    ListColumn,
    join_blocks,
    matches,
    resolve,
)
from .formats.files import file_source
from .lists import MAX_LIST_LENGTH
from .locations import Location, expand
from .objects import is_url, requesting, store_at
from .opening import dask_parts, is_dask, open_table
from .options import ReadOptions
from .parts import TablePart, TableParts, open_parts, table_parts
from .table import Partition, Table, read_ahead, thin
from .times import TimeParser
from .untrusted import Allowance, TooLargeError, UntrustedTables
from .values import (
    ValueParser,
    label_text,
    warn_of_filled_blanks,
    warn_of_lookalikes,
    warn_of_sentinels,
)
from .writing import names_a_table, require_table_name, write_tables, writing_to

__all__ = [
    "MAX_LIST_LENGTH",
    "Allowance",
    "Block",
    "ColumnSelection",
    "LabelType",
    "Labels",
    "ListColumn",
    "Location",
    "Partition",
    "ReadOptions",
    "Table",
    "TablePart",
    "TableParts",
    "TimeParser",
    "TooLargeError",
    "UntrustedTables",
    "ValueParser",
    "dask_parts",
    "expand",
    "file_source",
    "is_dask",
    "is_url",
    "join_blocks",
    "label_text",
    "matches",
    "names_a_table",
    "open_parts",
    "open_table",
    "read_ahead",
    "requesting",
    "require_table_name",
    "resolve",
    "store_at",
    "table_parts",
    "thin",
    "warn_of_filled_blanks",
    "warn_of_lookalikes",
    "warn_of_sentinels",
    "write_tables",
    "writing_to",
]

from .blocks import (
    Block,
    ColumnSelection,
    Expected,
    Labels,
    LabelType,
    ListColumn,
    join_blocks,
    matches,
    resolve,
)
from .calendar import (
    DAY,
    TIME_PARTS,
    TimeForm,
    TimePart,
    calendar_marks,
    form_of,
    part_of,
    zone_named,
)
from .formats.files import file_source
from .labels import (
    Value,
    label_text,
    label_value,
    relabelled,
    respelled,
    spelled,
    type_of_texts,
    typed,
    typed_array,
    warn_of_lookalikes,
)
from .lists import MAX_LIST_LENGTH
from .locations import Location, expand
from .objects import is_url, requesting, store_at
from .opening import dask_parts, is_dask, open_table
from .options import ReadOptions
from .parts import TablePart, TableParts, open_parts, table_parts
from .sentinels import refuse_sentinels
from .table import Partition, Table, read_ahead, thin
from .times import TimeParser
from .untrusted import Allowance, TooLargeError, UntrustedTables
from .values import ValueParser, numbers_among
from .writing import names_a_table, require_table_name, write_tables, writing_to

__all__ = [
    "DAY",
    "MAX_LIST_LENGTH",
    "TIME_PARTS",
    "Allowance",
    "Block",
    "ColumnSelection",
    "Expected",
    "LabelType",
    "Labels",
    "ListColumn",
    "Location",
    "Partition",
    "ReadOptions",
    "Table",
    "TablePart",
    "TableParts",
    "TimeForm",
    "TimeParser",
    "TimePart",
    "TooLargeError",
    "UntrustedTables",
    "Value",
    "ValueParser",
    "calendar_marks",
    "dask_parts",
    "expand",
    "file_source",
    "form_of",
    "is_dask",
    "is_url",
    "join_blocks",
    "label_text",
    "label_value",
    "matches",
    "names_a_table",
    "numbers_among",
    "open_parts",
    "open_table",
    "part_of",
    "read_ahead",
    "refuse_sentinels",
    "relabelled",
    "requesting",
    "require_table_name",
    "resolve",
    "respelled",
    "spelled",
    "store_at",
    "table_parts",
    "thin",
    "type_of_texts",
    "typed",
    "typed_array",
    "warn_of_lookalikes",
    "write_tables",
    "writing_to",
    "zone_named",
]

from .answers import Answer, query
from .descriptions import ColumnDescription, Description, describe
from .reporting import MAX_SQL_LENGTH

__all__ = [
    "MAX_SQL_LENGTH",
    "Answer",
    "ColumnDescription",
    "Description",
    "describe",
    "query",
]

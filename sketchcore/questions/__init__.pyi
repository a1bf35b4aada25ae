from .answers import Answer, query
from .counts import Counts, binning_of
from .descriptions import ColumnDescription, Description, describe, exact_moments
from .expressions import columns_of
from .planning import cubes_for
from .reporting import MAX_SQL_LENGTH
from .row_conditions import RowCondition
from .row_expressions import RowExpression
from .strata import Strata, Stratum

__all__ = [
    "MAX_SQL_LENGTH",
    "Answer",
    "ColumnDescription",
    "Counts",
    "Description",
    "RowCondition",
    "RowExpression",
    "Strata",
    "Stratum",
    "binning_of",
    "columns_of",
    "cubes_for",
    "describe",
    "exact_moments",
    "query",
]

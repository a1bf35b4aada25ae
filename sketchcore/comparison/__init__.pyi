from .discrepancy import Kind, Stack, Variances, effect_size, kind_of, without_cells
from .locality import SymbolSums, Truncation, local_moments, truncate_symbol
from .many import compare_many, require_few_members
from .pairs import comparable, compare, of_groups, warn
from .results import Comparison, ComparisonMatrix, LocalMoments, comparison_lines, format_p_value
from .significance import NullLaw
from .snapshots import (
    Snapshot,
    chosen_columns,
    effective_rows,
    within_groups,
)
from .wording import against, number, percent, usually

__all__ = [
    "Comparison",
    "ComparisonMatrix",
    "Kind",
    "LocalMoments",
    "NullLaw",
    "Snapshot",
    "Stack",
    "SymbolSums",
    "Truncation",
    "Variances",
    "against",
    "chosen_columns",
    "comparable",
    "compare",
    "compare_many",
    "comparison_lines",
    "effect_size",
    "effective_rows",
    "format_p_value",
    "kind_of",
    "local_moments",
    "number",
    "of_groups",
    "percent",
    "require_few_members",
    "truncate_symbol",
    "usually",
    "warn",
    "within_groups",
    "without_cells",
]

from .locality import SymbolSums, Truncation, local_moments, truncate_symbol
from .many import compare_many, drift_over_time, require_few_members
from .pairs import compare, of_groups, require_comparable
from .results import (
    Comparison,
    ComparisonMatrix,
    DriftHistory,
    LocalMoments,
    Window,
    comparison_lines,
    format_p_value,
)

__all__ = [
    "Comparison",
    "ComparisonMatrix",
    "DriftHistory",
    "LocalMoments",
    "SymbolSums",
    "Truncation",
    "Window",
    "compare",
    "compare_many",
    "comparison_lines",
    "drift_over_time",
    "format_p_value",
    "local_moments",
    "of_groups",
    "require_comparable",
    "require_few_members",
    "truncate_symbol",
]

from .drift.history import check_windows, drift_over_time, require_checkable, windows_needed
from .drift.records import MIN_REFERENCE_WINDOWS, DriftHistory, DriftOptions, Reason, Window
from .drift.references import expected_spans
from .drift.runs import Streams
from .locality import SymbolSums, Truncation, local_moments, truncate_symbol
from .many import compare_many, require_few_members
from .pairs import compare, of_groups, require_comparable
from .results import (
    Comparison,
    ComparisonMatrix,
    LocalMoments,
    comparison_lines,
    format_p_value,
)
from .snapshots import chosen_columns, within_groups

__all__ = [
    "MIN_REFERENCE_WINDOWS",
    "Comparison",
    "ComparisonMatrix",
    "DriftHistory",
    "DriftOptions",
    "LocalMoments",
    "Reason",
    "Streams",
    "SymbolSums",
    "Truncation",
    "Window",
    "check_windows",
    "chosen_columns",
    "compare",
    "compare_many",
    "comparison_lines",
    "drift_over_time",
    "expected_spans",
    "format_p_value",
    "local_moments",
    "of_groups",
    "require_checkable",
    "require_comparable",
    "require_few_members",
    "truncate_symbol",
    "windows_needed",
    "within_groups",
]

from .discrepancy import effect_size, without_cells
from .locality import SymbolSums, Truncation, local_moments, truncate_symbol
from .many import compare_many, require_few_members
from .moved import DriftHistory, Streams, Window, drift_over_time, expected_spans
from .pairs import compare, of_groups, require_comparable, warn
from .results import Comparison, ComparisonMatrix, LocalMoments, comparison_lines, format_p_value
from .significance import NullLaw
from .snapshots import (
    CUMULATIVE_NOISE,
    Snapshot,
    binning_of,
    chosen_columns,
    effective_rows,
    within_groups,
)
from .wording import against, number, percent, usually

__all__ = [
    "CUMULATIVE_NOISE",
    "Comparison",
    "ComparisonMatrix",
    "DriftHistory",
    "LocalMoments",
    "NullLaw",
    "Snapshot",
    "Streams",
    "SymbolSums",
    "Truncation",
    "Window",
    "against",
    "binning_of",
    "chosen_columns",
    "compare",
    "compare_many",
    "comparison_lines",
    "drift_over_time",
    "effect_size",
    "effective_rows",
    "expected_spans",
    "format_p_value",
    "local_moments",
    "number",
    "of_groups",
    "percent",
    "require_comparable",
    "require_few_members",
    "truncate_symbol",
    "usually",
    "warn",
    "within_groups",
    "without_cells",
]

from .changes import of_groups
from .locality import local_moments
from .matrix import compare_many, require_few_members
from .monitoring import DriftHistory, drift_over_time
from .pairs import compare, require_comparable
from .results import Comparison, ComparisonMatrix
from .symbols import truncate_symbol
from .wording import chance, comparison_lines

__all__ = [
    "Comparison",
    "ComparisonMatrix",
    "DriftHistory",
    "chance",
    "compare",
    "compare_many",
    "comparison_lines",
    "drift_over_time",
    "local_moments",
    "of_groups",
    "require_comparable",
    "require_few_members",
    "truncate_symbol",
]

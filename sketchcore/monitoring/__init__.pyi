from .history import check_windows, drift_over_time, require_checkable, windows_needed
from .records import MIN_REFERENCE_WINDOWS, DriftHistory, DriftOptions, Reason, Window
from .references import expected_spans
from .runs import Streams

__all__ = [
    "MIN_REFERENCE_WINDOWS",
    "DriftHistory",
    "DriftOptions",
    "Reason",
    "Streams",
    "Window",
    "check_windows",
    "drift_over_time",
    "expected_spans",
    "require_checkable",
    "windows_needed",
]

"""Names that callers have yet to import from `sketchcore.monitoring`."""

from sketchcore.monitoring import DriftHistory, Streams, Window, drift_over_time, expected_spans

__all__ = ["DriftHistory", "Streams", "Window", "drift_over_time", "expected_spans"]

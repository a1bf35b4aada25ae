"""What can go wrong with a pass, apart from its data."""

from sketchcore.errors import SketchError


class ClusterError(SketchError):
    """The Dask cluster cannot be reached, or cannot do the work."""


class CancelledError(SketchError):
    """The pass was cancelled, and has no result."""

"""Exact optimal transport between two small sets of equally weighted points, by POT."""

from __future__ import annotations

from sketchcore.arrays import Floats

MAX_POINTS = 2000


def transport_distance(first: Floats, second: Floats, order: int) -> float:
    """Return W_order for the Euclidean distance."""
    import ot
    from scipy.spatial.distance import cdist

    return float(ot.emd2([], [], cdist(first, second) ** order, numItermax=10**7) ** (1 / order))

from .caches import CoresetFolder, cached_on, keeping_coresets
from .layers import noise_warnings
from .lbfgs import minimise
from .mixture import grow_mixture, pursue
from .points import WeightedPoints, decode_both, decode_points
from .sampling import Support, calibrate, draw_points
from .target import FeatureSet, FourierOperator, Frame, Target, held_coordinates
from .transport import MAX_POINTS, transport_distance
from .verdict import Verdict

__all__ = [
    "MAX_POINTS",
    "CoresetFolder",
    "FeatureSet",
    "FourierOperator",
    "Frame",
    "Support",
    "Target",
    "Verdict",
    "WeightedPoints",
    "cached_on",
    "calibrate",
    "decode_both",
    "decode_points",
    "draw_points",
    "grow_mixture",
    "held_coordinates",
    "keeping_coresets",
    "minimise",
    "noise_warnings",
    "pursue",
    "transport_distance",
]

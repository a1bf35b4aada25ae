from .calibration import calibrate
from .diagnostics import noise_warnings
from .fourier import FourierOperator
from .growth import grow_mixture
from .lbfgs import minimise
from .matching import pursue
from .points import WeightedPoints, decode_both, decode_points, kept_with
from .sampling import Support, draw_points
from .target import Frame, Target, View
from .transport import MAX_POINTS, transport_distance
from .verdict import Verdict

__all__ = [
    "MAX_POINTS",
    "FourierOperator",
    "Frame",
    "Support",
    "Target",
    "Verdict",
    "View",
    "WeightedPoints",
    "calibrate",
    "decode_both",
    "decode_points",
    "draw_points",
    "grow_mixture",
    "kept_with",
    "minimise",
    "noise_warnings",
    "pursue",
    "transport_distance",
]

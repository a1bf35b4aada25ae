from .borrowing import decode_rows
from .caches import CoresetFolder, borrowing_coresets, cached_on, keeping_coresets
from .error_model import Z_90, QueryErrors, coefficient_covariance, risk_deviation
from .layers import noise_warnings
from .lbfgs import minimise
from .mixture import grow_mixture, pursue
from .points import WeightedPoints, decode_both, decode_points, has_numeric_levels
from .sampling import Support, calibrate, draw_points
from .target import FeatureSet, FourierOperator, Frame, Target, held_coordinates, indicator_counts
from .transport import MAX_POINTS, transport_distance
from .verdict import Verdict

__all__ = [
    "MAX_POINTS",
    "Z_90",
    "CoresetFolder",
    "FeatureSet",
    "FourierOperator",
    "Frame",
    "QueryErrors",
    "Support",
    "Target",
    "Verdict",
    "WeightedPoints",
    "borrowing_coresets",
    "cached_on",
    "calibrate",
    "coefficient_covariance",
    "decode_both",
    "decode_points",
    "decode_rows",
    "draw_points",
    "grow_mixture",
    "has_numeric_levels",
    "held_coordinates",
    "indicator_counts",
    "keeping_coresets",
    "minimise",
    "noise_warnings",
    "pursue",
    "risk_deviation",
    "transport_distance",
]

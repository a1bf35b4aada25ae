from .accounting import DEFAULT_DELTA, Delta, Epsilon, epsilon_of, rho_of
from .mechanism import missing_count_variance
from .plans import Plan, require_releasable
from .releases import MAX_SETS, Release, ReleaseByTime, periods_over, release

__all__ = [
    "DEFAULT_DELTA",
    "MAX_SETS",
    "Delta",
    "Epsilon",
    "Plan",
    "Release",
    "ReleaseByTime",
    "epsilon_of",
    "missing_count_variance",
    "periods_over",
    "release",
    "require_releasable",
    "rho_of",
]

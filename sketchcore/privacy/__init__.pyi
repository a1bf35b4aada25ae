from .accounting import DEFAULT_DELTA, Delta, Epsilon, epsilon_of, rho_of
from .calendar import ReleaseByTime, periods_over
from .mechanism import CREDIBLE
from .plans import SHARES, Plan, require_releasable
from .releases import Release, release

__all__ = [
    "CREDIBLE",
    "DEFAULT_DELTA",
    "SHARES",
    "Delta",
    "Epsilon",
    "Plan",
    "Release",
    "ReleaseByTime",
    "epsilon_of",
    "periods_over",
    "release",
    "require_releasable",
    "rho_of",
]

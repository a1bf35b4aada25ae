from .estimation import assess
from .external import ExternalScorer
from .risks import Confusion, Constant, Risk, Scorer, mean_loss, tally
from .transport_risk import transport_risk

__all__ = [
    "Confusion",
    "Constant",
    "ExternalScorer",
    "Risk",
    "Scorer",
    "assess",
    "mean_loss",
    "tally",
    "transport_risk",
]

from .external import column_names, external_scorer
from .intervals import assess, blur
from .marginals import Marginal, ModelEncoding, encoding_for, marginal_of, sketched_columns
from .metrics import POSITIVES, ROWS, SCORE, TOTAL, Predicted, Tally, joined, run_starts
from .risks import (
    LIKELIHOOD,
    Confusion,
    Constant,
    LossTraits,
    Risk,
    block_risk,
    blocks_of,
    confusion_matrix,
    finished_risk,
    too_small,
)
from .scoring import MAX_SCORED_GROUPS, PERIOD_LABELS, Scoring

__all__ = [
    "LIKELIHOOD",
    "MAX_SCORED_GROUPS",
    "PERIOD_LABELS",
    "POSITIVES",
    "ROWS",
    "SCORE",
    "TOTAL",
    "Confusion",
    "Constant",
    "LossTraits",
    "Marginal",
    "ModelEncoding",
    "Predicted",
    "Risk",
    "Scoring",
    "Tally",
    "assess",
    "block_risk",
    "blocks_of",
    "blur",
    "column_names",
    "confusion_matrix",
    "encoding_for",
    "external_scorer",
    "finished_risk",
    "joined",
    "marginal_of",
    "run_starts",
    "sketched_columns",
    "too_small",
]

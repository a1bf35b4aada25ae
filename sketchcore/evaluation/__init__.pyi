from .external import column_names, external_scorer
from .intervals import Marginal, assess, sketched_columns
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
    risk_on_table,
)

__all__ = [
    "LIKELIHOOD",
    "Confusion",
    "Constant",
    "LossTraits",
    "Marginal",
    "Risk",
    "assess",
    "block_risk",
    "blocks_of",
    "column_names",
    "confusion_matrix",
    "external_scorer",
    "finished_risk",
    "risk_on_table",
    "sketched_columns",
]

from .external import column_names, external_scorer
from .intervals import assess
from .marginals import Marginal, ModelEncoding, encoding_for, marginal_of, sketched_columns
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
    "ModelEncoding",
    "Risk",
    "assess",
    "block_risk",
    "blocks_of",
    "column_names",
    "confusion_matrix",
    "encoding_for",
    "external_scorer",
    "finished_risk",
    "marginal_of",
    "risk_on_table",
    "sketched_columns",
]

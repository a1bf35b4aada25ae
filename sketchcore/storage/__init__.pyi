from .admission import content_tags, short_hash
from .budgets import Budget, charge, require_private, require_raw_rows_allowed
from .catalogue import Role, Token
from .collection import EVERYTHING, ByPeriod, Collection, CollectionSummary
from .entries import Contribution, Job, Message, Name, Policy, Receipt, Selection, Time, check_name
from .errors import (
    ConflictError,
    DamageError,
    NotFoundError,
    PolicyError,
    StoreError,
)
from .jobs import INTERRUPTED
from .store import Store

__all__ = [
    "EVERYTHING",
    "INTERRUPTED",
    "Budget",
    "ByPeriod",
    "Collection",
    "CollectionSummary",
    "ConflictError",
    "Contribution",
    "DamageError",
    "Job",
    "Message",
    "Name",
    "NotFoundError",
    "Policy",
    "PolicyError",
    "Receipt",
    "Role",
    "Selection",
    "Store",
    "StoreError",
    "Time",
    "Token",
    "charge",
    "check_name",
    "content_tags",
    "require_private",
    "require_raw_rows_allowed",
    "short_hash",
]

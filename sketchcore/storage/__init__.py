"""Collections and their ledger, on a local disk or on S3."""

from sketchcore.storage.catalogue import Role, Token
from sketchcore.storage.collection import Collection
from sketchcore.storage.entries import Contribution, Job, Policy, Receipt, Selection
from sketchcore.storage.errors import (
    ConflictError,
    DamageError,
    NotFoundError,
    PolicyError,
    StoreError,
)
from sketchcore.storage.stores import Store
from sketchcore.storage.summaries import CollectionSummary

__all__ = [
    "Collection",
    "CollectionSummary",
    "ConflictError",
    "Contribution",
    "DamageError",
    "Job",
    "NotFoundError",
    "Policy",
    "PolicyError",
    "Receipt",
    "Role",
    "Selection",
    "Store",
    "StoreError",
    "Token",
]

from .admission import held_back
from .budgets import Budget, charge, require_private, require_raw_rows_allowed
from .catalogue import Role, Token
from .collection import EVERYTHING, ByPeriod, Collection, CollectionSummary, exposure_warning
from .drafts import content_tags, short_hash
from .entries import Contribution, Job, Message, Name, Policy, Receipt, Selection, Time, check_name
from .errors import (
    ConflictError,
    DamageError,
    NotFoundError,
    PolicyError,
    StoreError,
)
from .jobs import INTERRUPTED
from .monitors import Alarm, AlarmState, DriftQuestion, Monitor, MonitorSettings, Notice, window_key
from .quotas import GroupQuota, require_short_labels
from .round_states import RoundsPlan, RoundsStatus
from .rounds import NO_NOISE, no_such_refinement
from .sources import (
    MAX_FILES,
    MAX_HELD_RANGES,
    MAX_MARKS,
    Advance,
    Bookmark,
    Label,
    Origin,
    SourceRecord,
    Sources,
    Split,
    thinned,
)
from .store import Store

__all__ = [
    "EVERYTHING",
    "INTERRUPTED",
    "MAX_FILES",
    "MAX_HELD_RANGES",
    "MAX_MARKS",
    "NO_NOISE",
    "Advance",
    "Alarm",
    "AlarmState",
    "Bookmark",
    "Budget",
    "ByPeriod",
    "Collection",
    "CollectionSummary",
    "ConflictError",
    "Contribution",
    "DamageError",
    "DriftQuestion",
    "GroupQuota",
    "Job",
    "Label",
    "Message",
    "Monitor",
    "MonitorSettings",
    "Name",
    "NotFoundError",
    "Notice",
    "Origin",
    "Policy",
    "PolicyError",
    "Receipt",
    "Role",
    "RoundsPlan",
    "RoundsStatus",
    "Selection",
    "SourceRecord",
    "Sources",
    "Split",
    "Store",
    "StoreError",
    "Time",
    "Token",
    "charge",
    "check_name",
    "content_tags",
    "exposure_warning",
    "held_back",
    "no_such_refinement",
    "require_private",
    "require_raw_rows_allowed",
    "require_short_labels",
    "short_hash",
    "thinned",
    "window_key",
]

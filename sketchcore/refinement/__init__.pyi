from .checks import add_files, require_sketch_of
from .holdout import pass_request
from .masks import KEY_BYTES, LONE_SITE, VALUE_BYTES, Masker, Phase, is_public_key, opened
from .method import Withheld
from .passes import PassSums, finished_update, pass_sums, update
from .pooled_scores import (
    ScoreLayout,
    bin_counts,
    joined_layout,
    pooled_risk,
    score_layout,
    score_sums,
)
from .pooling import (
    SitePass,
    SiteSums,
    answer_length,
    coarsened,
    pooled_update,
    rows_counted,
    screened,
)
from .registry import require_refinable, usual_passes
from .steps import MAX_PASSES, refine, run_passes, take_step
from .updates import Update

__all__ = [
    "KEY_BYTES",
    "LONE_SITE",
    "MAX_PASSES",
    "VALUE_BYTES",
    "Masker",
    "PassSums",
    "Phase",
    "ScoreLayout",
    "SitePass",
    "SiteSums",
    "Update",
    "Withheld",
    "add_files",
    "answer_length",
    "bin_counts",
    "coarsened",
    "finished_update",
    "is_public_key",
    "joined_layout",
    "opened",
    "pass_request",
    "pass_sums",
    "pooled_risk",
    "pooled_update",
    "refine",
    "require_refinable",
    "require_sketch_of",
    "rows_counted",
    "run_passes",
    "score_layout",
    "score_sums",
    "screened",
    "take_step",
    "update",
    "usual_passes",
]

from .checks import add_files, mismatch, require_sketch_of
from .passes import PassSums, finished_update, sums_of, update
from .registry import require_refinable
from .steps import MAX_PASSES, is_finished, refine, run_passes, take_step
from .updates import Update

__all__ = [
    "MAX_PASSES",
    "PassSums",
    "Update",
    "add_files",
    "finished_update",
    "is_finished",
    "mismatch",
    "refine",
    "require_refinable",
    "require_sketch_of",
    "run_passes",
    "sums_of",
    "take_step",
    "update",
]

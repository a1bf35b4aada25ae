"""One pass turns a table into a small sketch; models, risks and drift come from the sketch."""

from importlib import import_module
from typing import TYPE_CHECKING

from sketchcore.errors import (
    DataError,
    PrivacyError,
    SketchError,
    SketchFileError,
    SketchWarning,
    SpecError,
    SpecMismatchError,
    TaskError,
)

if TYPE_CHECKING:
    from sketchcore.comparison.locality import local_moments
    from sketchcore.comparison.matrix import compare_many
    from sketchcore.comparison.monitoring import drift_over_time
    from sketchcore.comparison.pairs import compare
    from sketchcore.comparison.results import Comparison
    from sketchcore.comparison.symbols import truncate_symbol
    from sketchcore.estimators import SketchGaussianMixture, SketchKMeans
    from sketchcore.privacy.releases import release
    from sketchcore.showing.plots import plot
    from sketchcore.sketching.accumulator import sketch
    from sketchcore.sketching.sketches import Sketch, load, merge
    from sketchcore.sketching.spec import Spec
    from sketchcore.sketching.summaries import Summary, summarize
    from sketchcore.tables import ReadOptions
    from sketchcore.tasks.coresets import Coreset, coreset
    from sketchcore.tasks.fitting import decode, sweep
    from sketchcore.tasks.model import Model
    from sketchcore.tasks.risks import Risk
    from sketchcore.tasks.scoring import risk

__version__ = "0.1.0"

# Each name is imported when first used, so that `import sketchcore` stays quick.
_HOMES = {
    "comparison.locality": ["local_moments"],
    "comparison.matrix": ["compare_many"],
    "comparison.monitoring": ["drift_over_time"],
    "comparison.pairs": ["compare"],
    "comparison.results": ["Comparison"],
    "comparison.symbols": ["truncate_symbol"],
    "estimators": ["SketchGaussianMixture", "SketchKMeans"],
    "privacy.releases": ["release"],
    "showing.plots": ["plot"],
    "sketching.accumulator": ["sketch"],
    "sketching.sketches": ["Sketch", "load", "merge"],
    "sketching.spec": ["Spec"],
    "sketching.summaries": ["Summary", "summarize"],
    "tables": ["ReadOptions"],
    "tasks.coresets": ["Coreset", "coreset"],
    "tasks.fitting": ["decode", "sweep"],
    "tasks.model": ["Model"],
    "tasks.risks": ["Risk"],
    "tasks.scoring": ["risk"],
}

__all__ = [
    "Comparison",
    "Coreset",
    "DataError",
    "Model",
    "PrivacyError",
    "ReadOptions",
    "Risk",
    "Sketch",
    "SketchError",
    "SketchFileError",
    "SketchGaussianMixture",
    "SketchKMeans",
    "SketchWarning",
    "Spec",
    "SpecError",
    "SpecMismatchError",
    "Summary",
    "TaskError",
    "compare",
    "compare_many",
    "coreset",
    "decode",
    "drift_over_time",
    "load",
    "local_moments",
    "merge",
    "plot",
    "release",
    "risk",
    "sketch",
    "summarize",
    "sweep",
    "truncate_symbol",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

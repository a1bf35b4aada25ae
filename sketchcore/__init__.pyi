from .comparison import (
    Comparison,
    compare,
    compare_many,
    drift_over_time,
    local_moments,
    truncate_symbol,
)
from .display import plot
from .errors import (
    DataError,
    Option,
    PrivacyError,
    SketchError,
    SketchFileError,
    SketchWarning,
    SpecError,
    SpecMismatchError,
    TaskError,
)
from .estimators import SketchGaussianMixture, SketchKMeans
from .evaluation import Risk
from .privacy import release
from .sketching import Sketch, Spec, Summary, load, merge, sketch, summarize
from .tables import ReadOptions
from .tasks import Coreset, Model, coreset, decode, risk, sweep

__version__: str

__all__ = [
    "Comparison",
    "Coreset",
    "DataError",
    "Model",
    "Option",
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

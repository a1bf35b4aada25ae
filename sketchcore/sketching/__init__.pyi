from .accumulator import Accumulator, finished, sketch
from .bands import MAX_RANK
from .encoding import Column, Encoding, MissingPolicy, missing_value_error, recode
from .frequencies import Frequencies, features_of_products
from .kernel import compiled
from .local import LocalFeatures
from .moments import Moments
from .noise import Guarantee, Noise, standard_box
from .options import SpecOptions
from .periods import (
    MAX_PERIODS,
    Period,
    Periods,
    Span,
    TimeSplit,
    sketch_periods,
    span_of,
    zone_named,
)
from .sketches import (
    FEW_ROWS,
    UNGROUPED,
    Sketch,
    SketchSummary,
    load,
    merge,
    moment_table,
    require_sketch,
)
from .spec import MAX_GROUPS, Spec
from .summaries import Summary, summarize
from .sums import Sums, add_by_key

__all__ = [
    "FEW_ROWS",
    "MAX_GROUPS",
    "MAX_PERIODS",
    "MAX_RANK",
    "UNGROUPED",
    "Accumulator",
    "Column",
    "Encoding",
    "Frequencies",
    "Guarantee",
    "LocalFeatures",
    "MissingPolicy",
    "Moments",
    "Noise",
    "Period",
    "Periods",
    "Sketch",
    "SketchSummary",
    "Span",
    "Spec",
    "SpecOptions",
    "Summary",
    "Sums",
    "TimeSplit",
    "add_by_key",
    "compiled",
    "features_of_products",
    "finished",
    "load",
    "merge",
    "missing_value_error",
    "moment_table",
    "recode",
    "require_sketch",
    "sketch",
    "sketch_periods",
    "span_of",
    "standard_box",
    "summarize",
    "zone_named",
]

from .accumulator import Accumulator, finished, sketch
from .bins import Binning, Bins, CrossTabLayout
from .cubes import (
    CELL_BITS,
    HIGHEST,
    LOWEST,
    MAX_KEY_EDGES,
    ROWS,
    SCATTER,
    SUM,
    Cube,
    CubeKey,
    number_place,
)
from .embeddings import Embedding
from .encoding import (
    EXACT_INTEGERS,
    MISSING,
    OTHER,
    Column,
    CountedColumn,
    Encoding,
    MissingPolicy,
    missing_value_error,
    recode,
    with_missing_group,
)
from .extension import MAX_VERSIONS, additions, has_left_its_bins
from .file import without_spec
from .findings import lost_columns, unknown_columns
from .frequencies import MAX_RANK, Frequencies, LocalFeatures, features_of_products
from .hashes import mixed, text_hashes
from .holdout import Holdout
from .kernel import vectors
from .kernel.compiling import LEAN, compiled, inner
from .moments import Moments
from .noise import CREDIBLE, Clipping, Guarantee, Noise
from .options import SpecOptions
from .periods import (
    MAX_PERIODS,
    Period,
    Periods,
    Span,
    TimeSplit,
    sketch_periods,
    span_of,
    spans_in,
    zone_named,
)
from .pilot import is_pilot
from .sketches import (
    FEW_ROWS,
    Sketch,
    SketchSummary,
    aligned,
    load,
    merge,
    moment_table,
    require_sketch,
)
from .spec import EXTENDED_APART, MAX_GROUPS, UNGROUPED, Spec
from .statistics.base import ReleasedSum, Statistic, add_by_key
from .statistics.extremes import Shell
from .statistics.features import feature_error
from .statistics.profiles import Profile
from .statistics.sums import Sums, statistics_of
from .statistics.values import DISTINCT_ERROR, FEWEST_QUOTED, ValueCounts
from .statistics.wide_bins import WideBins
from .summaries import Summary, summarize
from .triples import departure
from .zipped_zarr import GroupReader, write_group

__all__ = [
    "CELL_BITS",
    "CREDIBLE",
    "DISTINCT_ERROR",
    "EXACT_INTEGERS",
    "EXTENDED_APART",
    "FEWEST_QUOTED",
    "FEW_ROWS",
    "HIGHEST",
    "LEAN",
    "LOWEST",
    "MAX_GROUPS",
    "MAX_KEY_EDGES",
    "MAX_PERIODS",
    "MAX_RANK",
    "MAX_VERSIONS",
    "MISSING",
    "OTHER",
    "ROWS",
    "SCATTER",
    "SUM",
    "UNGROUPED",
    "Accumulator",
    "Binning",
    "Bins",
    "Clipping",
    "Column",
    "CountedColumn",
    "CrossTabLayout",
    "Cube",
    "CubeKey",
    "Embedding",
    "Encoding",
    "Frequencies",
    "GroupReader",
    "Guarantee",
    "Holdout",
    "LocalFeatures",
    "MissingPolicy",
    "Moments",
    "Noise",
    "Period",
    "Periods",
    "Profile",
    "ReleasedSum",
    "Shell",
    "Sketch",
    "SketchSummary",
    "Span",
    "Spec",
    "SpecOptions",
    "Statistic",
    "Summary",
    "Sums",
    "TimeSplit",
    "ValueCounts",
    "WideBins",
    "add_by_key",
    "additions",
    "aligned",
    "compiled",
    "departure",
    "feature_error",
    "features_of_products",
    "finished",
    "has_left_its_bins",
    "inner",
    "is_pilot",
    "load",
    "lost_columns",
    "merge",
    "missing_value_error",
    "mixed",
    "moment_table",
    "number_place",
    "recode",
    "require_sketch",
    "sketch",
    "sketch_periods",
    "span_of",
    "spans_in",
    "statistics_of",
    "summarize",
    "text_hashes",
    "unknown_columns",
    "vectors",
    "with_missing_group",
    "without_spec",
    "write_group",
    "zone_named",
]

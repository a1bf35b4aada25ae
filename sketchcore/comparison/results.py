"""What a comparison reports. A pair of values is always (first, second)."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from sketchcore.evaluation import Risk
from sketchcore.notebook import Rows, html_card
from sketchcore.records import Record

DistanceName = Literal["w1", "w2", "sliced_w1"]
Both = tuple[float, float]


class Bound(Record):
    """A proved limit on a distance between the sketched rows, or the reason that there is none."""

    name: str
    distance: DistanceName
    side: Literal["lower", "upper"]
    value: float | None = None
    confidence: float = Field(default=1.0, description="Over the spec's draw of frequencies.")
    reason: str | None = None


class Distance(Record):
    """The tightest bounds on a distance and, if explained, its estimate. In the spec's scale."""

    lower: float | None = None
    lower_by: str | None = None
    upper: float | None = None
    upper_by: str | None = None
    confidence: float = Field(default=1.0, description="That of the upper bound.")
    too_wide: bool = Field(default=False, description="The upper bound is valid but of little use.")
    estimate: float | None = Field(default=None, description="Between the two decoded coresets.")
    noise_floor: float | None = Field(default=None, description="From the first side to itself.")


class Wasserstein(Record):
    w1: Distance
    w2: Distance
    sliced_w1: Distance


class Shift(Record):
    """A change in a mean, standard deviation or correlation, read from the moments."""

    statistic: Literal["mean", "deviation", "correlation"]
    coordinates: list[str]
    values: Both


class RateChange(Record):
    """The share of rows that lack a column's value, or that are in a group."""

    name: str
    shares: Both
    p_value: float = Field(description="Adjusted for the number of columns or groups.")
    changed: bool


class GroupChange(RateChange):
    effect_size: float | None = Field(description="Within the group, if both sides have it.")
    drift: bool = Field(description="Whether that is beyond chance, by a cautious test.")


class ColumnChange(Record):
    column: str
    share: float = Field(description="Its `own` share, and half that of each pair it is in.")
    own: float = Field(description="The share of the change that is in its own distribution.")


class PairChange(Record):
    columns: tuple[str, str]
    share: float = Field(description="The share of the change that is in how the two relate.")


class Region(Record):
    """A box around a peak of the witness function, in the table's units."""

    ranges: dict[str, Both] = Field(description="Low and high. Other coordinates are unlimited.")
    peak: dict[str, float]
    shares: Both = Field(description="The share of each side's rows that is inside.")
    change: float = Field(description="Positive where the second side has gained rows.")


class Explanation(Record):
    """Where the sides differ. All of it is estimated, from decoded coresets."""

    columns: list[ColumnChange]
    pairs: list[PairChange]
    regions: list[Region]


class ExcessRisk(Record):
    """How far risk^(1/p) can be above the best, for a model decoded from the first side."""

    bound: float | None = Field(description="On the first side's sketched rows.")
    too_wide: bool
    residual: float = Field(description="The MMD between the first sketch and its coreset.")
    sample_term: float = Field(description="A 95% limit on the MMD from rows to their population.")
    population_estimate: float | None = Field(description="The bound, taken at those two added.")
    reason: str | None = Field(description="Why a value is absent.")


class ModelImpact(Record):
    """A model's risk on each side, and how far risk^(1/order) can have moved."""

    risks: tuple[Risk, Risk]
    order: int | None = None
    constant: float | None = Field(default=None, description="For distances in the spec's scale.")
    within_classes: bool = Field(default=False, description="`limit` holds for each class's risk.")
    limit: float | None = Field(default=None, description="Proved.")
    too_wide: bool = False
    limit_estimate: float | None = Field(default=None, description="From the estimated distance.")
    reason: str | None = Field(default=None, description="Why there is no limit.")
    excess: ExcessRisk | None = None


class LocalMoments(Record):
    """The rows near one point. `mean` and `variance` are None where they are unknown."""

    density: float = Field(description="Per unit volume in the spec's scale.")
    density_error: float
    mean: dict[str, float] | None
    mean_error: dict[str, float] | None
    variance: dict[str, float] | None


class MomentTerm(Record):
    """One moment's part of the squared block MMD. Order 0 is the density."""

    order: int
    coordinate: str | None
    squared_mmd: float
    standard_error: float
    share: float


class LocalPoint(Record):
    point: dict[str, float]
    moments: tuple[LocalMoments, LocalMoments]
    witness: float = Field(description="Positive where the first side's moments are larger.")


class LocalComparison(Record):
    pdo_mmd: float
    block_mmd: float
    terms: list[MomentTerm] = Field(description="Largest first.")
    points: list[LocalPoint]


class Comparison(Record):
    """Whether two sketches differ, by how much, and where. `print` gives it in words."""

    verdict: str
    drift: bool = Field(description="Whether `p_value` is below `level`.")
    effect_size: float = Field(description="Relative MMD: 0 if alike, about 1 with no overlap.")
    effect_floor: float = Field(description="Chance alone exceeds this with probability `level`.")
    p_value: float = Field(description="Assumes independent rows, and none on both sides.")
    level: float
    counts: tuple[int, int]
    kind: Literal["exact", "noisy"]
    mmd: float = Field(description="Between the sketched rows, at the spec's frequencies.")
    mmd_standard_error: float | None = Field(description="Over frequencies; for a named kernel.")
    mmd_squared_unbiased: float = Field(description="Less sampling and noise; it can be negative.")
    wasserstein: Wasserstein
    bounds: list[Bound]
    shifts: list[Shift] = Field(description="The largest few that are beyond chance.")
    missing: list[RateChange]
    groups: list[GroupChange]
    local: LocalComparison | None = None
    explanation: Explanation | None = None
    model: ModelImpact | None = None
    warnings: list[str] = Field(default=[])

    def __str__(self) -> str:
        from sketchcore.comparison.wording import comparison_lines

        return "\n".join(comparison_lines(self))

    def _repr_html_(self) -> str:
        verdict, *lines = str(self).splitlines()
        return html_card(verdict, lines, [], self.warnings)

    def __repr__(self) -> str:
        return (
            f"Comparison(drift={self.drift}, effect_size={self.effect_size:.3g}, "
            f"p_value={self.p_value:.3g})"
        )


class Member(Record):
    """One sketch against all the others together."""

    name: str
    count: int
    effect_size: float
    p_value: float = Field(description="Adjusted for the number of sketches (Holm).")
    drift: bool


class ComparisonMatrix(Record):
    """Distances between every two sketches, indexed by `names`, and each against the rest."""

    names: list[str]
    effect_sizes: list[list[float]]
    mmd: list[list[float]]
    against_rest: list[Member]
    level: float
    kind: Literal["exact", "noisy"]
    warnings: list[str]

    def _repr_html_(self) -> str:
        pairs = zip(self.names, self.effect_sizes, strict=True)
        effects: Rows = [["effect size", *self.names], *([name, *row] for name, row in pairs)]
        rest: Rows = [["against the rest", "rows", "effect size", "p-value"]]
        rest += [[one.name, one.count, one.effect_size, one.p_value] for one in self.against_rest]
        return html_card("Comparison matrix", [], [effects, rest], self.warnings)

"""What a comparison reports, and the same in a few plain lines, verdict first.

A pair of values is always (first, second).
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from sketchcore.comparison.discrepancy import Kind
from sketchcore.comparison.wording import number
from sketchcore.evaluation import Risk
from sketchcore.notebook import Rows, html_card
from sketchcore.records import Record

if TYPE_CHECKING:
    import pandas as pd

DistanceName = Literal["w1", "w2", "sliced_w1"]
Both = tuple[float, float]
BothOrNone = tuple[float | None, float | None]

MAX_LISTED = 3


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
    """A change in a mean, standard deviation or correlation, in the table's units.

    A typical value is the mean on a column's log scale, where the sketch has no plain mean.
    """

    statistic: Literal["mean", "deviation", "correlation", "typical"]
    coordinates: list[str]
    values: Both
    subject: str = Field(default="", description='What changed, in words: "mean of price".')


class RateChange(Record):
    """The share of rows that lack a column's value, or that are in a group."""

    name: str
    shares: Both
    p_value: float = Field(description="Adjusted for the number of columns or groups.")
    changed: bool


class GroupChange(RateChange):
    effect_size: float | None = Field(description="Within the group, if both sides have it.")
    drift: bool = Field(description="Whether that is beyond chance, by a cautious test.")


class ColumnComparison(Record):
    """One column on both sides, in the table's units. A figure that is not known is null."""

    name: str
    kind: Literal["number", "category"]
    changed: bool = Field(description="Whether its values, or its share of missing ones, differ.")
    p_value: float = Field(description="Adjusted for the number of columns.")
    distance: float | None = Field(
        default=None, description="From 0 to 1: Kolmogorov's, or a category's total variation."
    )
    missing: Both = Field(description="The share of rows with no value.")
    mean: BothOrNone = (None, None)
    std: BothOrNone = (None, None)
    median: BothOrNone = Field(default=(None, None), description="Estimated from the bins.")
    level: str | None = Field(default=None, description="The level whose share changed most.")
    shares: BothOrNone = Field(default=(None, None), description="That level's.")
    message: str | None = Field(default=None, description="The change in words, if there is one.")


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
    where: str = Field(default="", description="The same in words.")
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
    """The rows near one point. `mean` and `variance` are None where they are unknown.

    Attributes
    ----------
    density, density_error : float
        Per unit volume in the spec's scale, and its standard error.
    mean, mean_error, variance : dict or None
        By coordinate.

    Examples
    --------
    >>> local = sc.sketch(rows, sc.Spec.from_data(rows, size=512, local_moments=[0.5, 0.5]))
    >>> print(sc.local_moments(local, {"x": 40, "y": 40})[0].mean)  # No row is near.
    None
    """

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
    """Whether two sketches differ, by how much, and where. `print` gives it in words.

    Attributes
    ----------
    verdict : str
        The finding, in one sentence.
    drift, p_value, level
        `drift` is whether `p_value` is below `level`. The test covers all columns together, each
        column, the missing values and the groups' shares. It assumes independent rows.
    effect_size, effect_floor : float
        The relative MMD (0 if alike, about 1 with no overlap), and what chance alone can give.
    counts : (int, int)
        The rows on each side.
    kind : {"exact", "estimate", "noisy"}
        "estimate" if the spec skipped rows, which the figures then leave out. "noisy" if a side is
        private; nothing is then exact or proved.
    mmd, mmd_standard_error, mmd_squared_unbiased
        The MMD at the spec's frequencies, its error for a named kernel, and its unbiased square.
    wasserstein, bounds
        The tightest `lower` and `upper` bounds on `w1`, `w2` and `sliced_w1`; and every bound.
    columns : list
        Each column's `name`, `changed`, `distance`, `missing`, `mean`, `std`, `median` and
        `message`, the most changed first.
    shifts, missing, groups : list
        Changes in the moments, in the rates of missing values, and in the groups.
    explanation, model, local
        What `compare` adds for `explain`, for a `model`, and for a spec with local moments.
    warnings : list of str

    Examples
    --------
    >>> print(sc.compare(sketch, sc.sketch(rows.assign(x=rows.x + 5), spec)))
    Drift: effect size ...
    The mean of x went from 3.264 to 8.264.
    W2, in the spec's scale: proved at least ...
    """

    verdict: str
    drift: bool = Field(description="Whether `p_value` is below `level`.")
    effect_size: float = Field(description="Relative MMD: 0 if alike, about 1 with no overlap.")
    effect_floor: float = Field(description="Chance alone exceeds this with probability `level`.")
    p_value: float = Field(description="Assumes independent rows, and none on both sides.")
    level: float
    counts: tuple[int, int]
    kind: Kind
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
    columns: list[ColumnComparison] = Field(default=[], description="The most changed first.")

    def table(self) -> Rows:
        """Return a header, and a row for each column: what `to_pandas` holds."""
        pairs = ("missing", "mean", "std", "median")
        header = [f"{name}_{side}" for name in pairs for side in ("first", "second")]
        rows: Rows = [["column", "changed", "p_value", "distance", *header]]
        for each in self.columns:
            figures = (value for name in pairs for value in getattr(each, name))
            rows.append([each.name, each.changed, each.p_value, each.distance, *figures])
        return rows

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each column, the most changed first.

        Examples
        --------
        >>> moved = sc.sketch(rows.assign(y=rows.y + 5), spec)
        >>> sc.compare(sketch, moved).to_pandas()[["changed", "mean_first", "mean_second"]].round(1)
                changed  mean_first  mean_second
        column
        y          True         3.3          8.3
        x         False         3.3          3.3
        """
        import pandas as pd

        header, *rows = self.table()
        frame = pd.DataFrame(rows, columns=header).set_index("column")
        return frame.astype(dict.fromkeys(header[2:], float))

    def __str__(self) -> str:
        return "\n".join(comparison_lines(self))

    def _repr_html_(self) -> str:
        verdict, *lines = str(self).splitlines()
        return html_card(verdict, lines, [self.table()], self.warnings)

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
    """Distances between every two sketches, indexed by `names`, and each against the rest.

    Attributes
    ----------
    names : list of str
    effect_sizes, mmd : list of list of float
        Symmetric matrices, in the order of `names`.
    against_rest : list
        Each sketch's `name`, `count`, `effect_size`, `p_value` and `drift` against all the others.
    level, kind, warnings
        As in a `Comparison`.

    Examples
    --------
    >>> halves = {"a": sc.sketch(rows[:300], spec), "b": sc.sketch(rows[300:], spec)}
    >>> matrix = sc.compare_many(halves)
    >>> matrix.names, matrix.effect_sizes[0][1] < 0.1
    (['a', 'b'], True)
    """

    names: list[str]
    effect_sizes: list[list[float]]
    mmd: list[list[float]]
    against_rest: list[Member]
    level: float
    kind: Kind
    warnings: list[str]

    def _repr_html_(self) -> str:
        pairs = zip(self.names, self.effect_sizes, strict=True)
        effects: Rows = [["effect size", *self.names], *([name, *row] for name, row in pairs)]
        rest: Rows = [["against the rest", "rows", "effect size", "p-value"]]
        rest += [[one.name, one.count, one.effect_size, one.p_value] for one in self.against_rest]
        return html_card("Comparison matrix", [], [effects, rest], self.warnings)


def format_p_value(p_value: float) -> str:
    return "p < 1e-9" if p_value < 1e-9 else f"p = {p_value:.2g}"


def verdict_sentence(result: Comparison, moved: Collection[str], is_joint: bool) -> str:
    """Name what changed, given the columns whose values `moved` and the joint test's finding."""
    names = [column.name for column in result.columns if column.name in moved]
    more = f" and {len(names) - MAX_LISTED:,} more" * (len(names) > MAX_LISTED)
    changed = {
        f"the values of {', '.join(names[:MAX_LISTED])}{more}": names and not is_joint,
        "the rate of missing values": any(change.changed for change in result.missing),
        "the mix of groups": any(change.changed for change in result.groups),
        "the rows within groups": not is_joint and any(group.drift for group in result.groups),
    }
    also = " and ".join(what for what in changed if changed[what])
    figures = f"effect size {result.effect_size:.3f}, {format_p_value(result.p_value)}"
    if is_joint:
        return f"Drift: {figures}." + (f" Also changed: {also}." if also else "")
    if result.drift:
        return f"Drift: {also} changed, {format_p_value(result.p_value)}."
    if also:
        return f"No drift found in the pooled values ({figures}), but {also} changed."
    return f"No drift found: {figures}."


def comparison_lines(result: Comparison) -> Iterator[str]:
    yield result.verdict
    noise = " and privacy noise" if result.kind == "noisy" else ""
    yield (
        f"{result.counts[0]:,} rows against {result.counts[1]:,}. The effect size is the relative "
        f"MMD (0 alike, 1 no overlap); chance{noise} can give {result.effect_floor:.3f}."
    )
    shifted = {shift.coordinates[0] for shift in result.shifts if len(shift.coordinates) == 1}
    others = [each for each in result.columns if each.message and each.name not in shifted]
    told = {each.name: each.message for each in others[:MAX_LISTED]}
    yield from (f"{message}." for message in told.values())
    for shift in result.shifts:
        before, after = (number(value, 4) for value in shift.values)
        yield f"The {shift.subject} went from {before} to {after}."
    yield from _rate_lines("Missing values in", [c for c in result.missing if c.name not in told])
    yield from _rate_lines("The share of group", list(result.groups))
    for group in [group for group in result.groups if group.drift][:MAX_LISTED]:
        yield f"Within group {group.name}, the effect size is {group.effect_size:.3f}."
    distances = result.wasserstein
    if result.kind == "noisy":
        yield "With privacy noise, no Wasserstein bound is proved."
    elif result.kind == "estimate":
        yield "The spec skipped some rows, so what is proved holds only for the others."
    if result.explanation:
        yield from _distance_line("W1", distances.w1)
    yield from _distance_line("W2", distances.w2)
    if result.explanation:
        yield from _distance_line("Sliced W1", distances.sliced_w1)
        yield from _explanation_lines(result.explanation)
    if result.local:
        yield from _local_lines(result.local)
    if result.model:
        yield from _model_lines(result.model)


def _rate_lines(subject: str, changes: list[RateChange]) -> Iterator[str]:
    for change in [change for change in changes if change.changed][:MAX_LISTED]:
        yield f"{subject} {change.name} went from {change.shares[0]:.2%} to {change.shares[1]:.2%}."


def _distance_line(name: str, distance: Distance) -> Iterator[str]:
    parts = []
    if distance.estimate is not None and distance.noise_floor is not None:
        floor = number(distance.noise_floor)
        parts.append(f"estimated at {number(distance.estimate)} (noise floor {floor})")
    if distance.lower is not None and distance.upper is not None:
        caveats = f", with {distance.confidence:.0%} confidence" if distance.confidence < 1 else ""
        caveats += ", too wide to use" if distance.too_wide else ""
        parts.append(
            f"proved at least {number(distance.lower)} ({distance.lower_by}) and at most "
            f"{number(distance.upper)} ({distance.upper_by}{caveats})"
        )
    if parts:
        yield f"{name}, in the spec's scale: {'; '.join(parts)}."


def _explanation_lines(explanation: Explanation) -> Iterator[str]:
    if not explanation.columns:
        yield "With no drift, there is nothing to locate."
        return
    columns = (
        f"{each.column} {each.share:.0%}" for each in explanation.columns[:5] if each.share > 0.01
    )
    yield f"Estimated share in the change, by column: {', '.join(columns)}."
    if pairs := [pair for pair in explanation.pairs[:MAX_LISTED] if pair.share > 0.01]:
        shown = (f"{' with '.join(pair.columns)} {pair.share:.0%}" for pair in pairs)
        yield f"In how columns relate: {', '.join(shown)}."
    yield from map(_region_line, explanation.regions[:MAX_LISTED])


def _region_line(region: Region) -> str:
    return (
        f"{'Gained' if region.change > 0 else 'Lost'} about {abs(region.change):.1%} of rows "
        f"({region.shares[0]:.1%} to {region.shares[1]:.1%}) where {region.where}."
    )


def _local_lines(local: LocalComparison) -> Iterator[str]:
    terms = (
        f"{['density', f'{term.coordinate}', f'{term.coordinate} squared'][term.order]} "
        f"{term.share:.0%}"
        for term in local.terms[:MAX_LISTED]
    )
    yield (
        f"Local moments: block MMD {number(local.block_mmd)} ({', '.join(terms)}); "
        f"PDO form {number(local.pdo_mmd)}."
    )
    for near in local.points:
        place = ", ".join(f"{name} = {number(value, 6)}" for name, value in near.point.items())
        for side, moments in zip(("first", "second"), near.moments, strict=True):
            yield f"Near {place}, {side} side: {_local_moments(moments)}."


def _local_moments(moments: LocalMoments) -> str:
    shown = [
        f"{label} of {name} {number(value, 4)}"
        for label, values in (("mean", moments.mean), ("variance", moments.variance))
        for name, value in (values or {}).items()
    ]
    return ", ".join(shown) or "unknown, for want of rows there"


def _model_lines(impact: ModelImpact) -> Iterator[str]:
    before, after = (f"{number(risk.estimate, 4)} ({risk.kind})" for risk in impact.risks)
    yield f"The model's risk ({impact.risks[0].loss}) went from {before} to {after}."
    root = "square root of the risk" if impact.order == 2 else "risk"
    wide = ", which is valid but too wide to use"
    if impact.limit is None:
        yield f"No limit on that change is proved. {impact.reason}"
    else:
        scope = " within each class" if impact.within_classes else ""
        scope += wide if impact.too_wide else ""
        yield f"Proved: the {root} moves by at most {number(impact.limit)}{scope}."
    if impact.limit_estimate is not None:
        yield f"From the estimated distance, that limit would be {number(impact.limit_estimate)}."
    if impact.excess and impact.excess.bound is not None:
        caveat = wide if impact.excess.too_wide else ""
        yield (
            f"If it was decoded from the first side, the {root} there is at most "
            f"{number(impact.excess.bound)} above the best{caveat}."
        )

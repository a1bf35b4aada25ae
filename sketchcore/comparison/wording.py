"""A comparison in a few plain lines, verdict first."""

from __future__ import annotations

from collections.abc import Iterator

from sketchcore.comparison.results import (
    Comparison,
    Distance,
    Explanation,
    LocalComparison,
    LocalMoments,
    ModelImpact,
    RateChange,
    Region,
)

SHOWN = 3
_STATISTICS = {"mean": "mean", "deviation": "standard deviation", "correlation": "correlation"}


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


def chance(p_value: float) -> str:
    return "p < 1e-9" if p_value < 1e-9 else f"p = {p_value:.2g}"


def verdict(result: Comparison) -> str:
    also = ["the rate of missing values"] * any(change.changed for change in result.missing)
    also += ["the mix of groups"] * any(change.changed for change in result.groups)
    also += ["the rows within groups"] * (not result.drift and any(g.drift for g in result.groups))
    figures = f"effect size {result.effect_size:.3f}, {chance(result.p_value)}"
    if result.drift:
        return f"Drift: {figures}." + (f" Also changed: {' and '.join(also)}." if also else "")
    if also:
        return f"No drift found in the pooled values ({figures}), but {' and '.join(also)} changed."
    return f"No drift found: {figures}."


def comparison_lines(result: Comparison) -> Iterator[str]:
    yield result.verdict
    noise = " and privacy noise" * (result.kind == "noisy")
    yield (
        f"{result.counts[0]:,} rows against {result.counts[1]:,}. The effect size is the relative "
        f"MMD (0 alike, 1 no overlap); chance{noise} can give {result.effect_floor:.3f}."
    )
    for shift in result.shifts:
        before, after = (number(value, 4) for value in shift.values)
        names = " and ".join(shift.coordinates)
        yield f"The {_STATISTICS[shift.statistic]} of {names} went from {before} to {after}."
    yield from _rate_lines("Missing values in", result.missing)
    yield from _rate_lines("The share of group", list(result.groups))
    for group in [group for group in result.groups if group.drift][:SHOWN]:
        yield f"Within group {group.name}, the effect size is {group.effect_size:.3f}."
    distances = result.wasserstein
    if result.kind == "noisy":
        yield "With privacy noise, no Wasserstein bound is proved."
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
    for change in [change for change in changes if change.changed][:SHOWN]:
        yield f"{subject} {change.name} went from {change.shares[0]:.2%} to {change.shares[1]:.2%}."


def _distance_line(name: str, distance: Distance) -> Iterator[str]:
    parts = []
    if distance.estimate is not None and distance.noise_floor is not None:
        parts.append(
            f"estimated at {number(distance.estimate)} (noise floor {number(distance.noise_floor)})"
        )
    if distance.lower is not None and distance.upper is not None:
        caveats = f", with {distance.confidence:.0%} confidence" * (distance.confidence < 1)
        caveats += ", too wide to use" * distance.too_wide
        parts.append(
            f"proved at least {number(distance.lower)} ({distance.lower_by}) and at most "
            f"{number(distance.upper)} ({distance.upper_by}{caveats})"
        )
    if parts:
        yield f"{name}, in the spec's scale: {'; '.join(parts)}."


def _explanation_lines(found: Explanation) -> Iterator[str]:
    if not found.columns:
        yield "With no drift found, there is nothing to locate."
        return
    columns = (f"{each.column} {each.share:.0%}" for each in found.columns[:5] if each.share > 0.01)
    yield f"Estimated share in the change, by column: {', '.join(columns)}."
    if pairs := [pair for pair in found.pairs[:SHOWN] if pair.share > 0.01]:
        shown = (f"{' with '.join(pair.columns)} {pair.share:.0%}" for pair in pairs)
        yield f"In how columns relate: {', '.join(shown)}."
    yield from map(_region_line, found.regions[:SHOWN])


def _region_line(region: Region) -> str:
    limits = (
        f"{name} is {number(low, 4)}" + (f" to {number(high, 4)}" if high > low else "")
        for name, (low, high) in region.ranges.items()
    )
    return (
        f"{'Gained' if region.change > 0 else 'Lost'} about {abs(region.change):.1%} of rows "
        f"({region.shares[0]:.1%} to {region.shares[1]:.1%}) where {', '.join(limits)}."
    )


def _local_lines(local: LocalComparison) -> Iterator[str]:
    terms = (
        f"{['density', f'{term.coordinate}', f'{term.coordinate} squared'][term.order]} "
        f"{term.share:.0%}"
        for term in local.terms[:SHOWN]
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
        scope = " within each class" * impact.within_classes
        scope += wide * impact.too_wide
        yield f"Proved: the {root} moves by at most {number(impact.limit)}{scope}."
    if impact.limit_estimate is not None:
        yield f"From the estimated distance, that limit would be {number(impact.limit_estimate)}."
    if impact.excess and impact.excess.bound is not None:
        yield (
            f"If it was decoded from the first side, the {root} there is at most "
            f"{number(impact.excess.bound)} above the best{wide * impact.excess.too_wide}."
        )

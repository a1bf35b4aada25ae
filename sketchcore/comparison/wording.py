"""Figures in sentences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from sketchcore.arrays import Floats
from sketchcore.sketching import MISSING, OTHER, Encoding


def number(value: float, digits: int = 3) -> str:
    if 10**digits <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def percent(share: float) -> str:
    share = min(1.0, max(0.0, share))
    if 0 < share < 0.0005:
        return f"{share * 100:.1g}%"
    return f"{share:.0%}" if 0.095 < share < 0.995 or not 0 < share < 0.9995 else f"{share:.1%}"


def against(value: float, usual: Iterable[float]) -> str:
    """Return "1,400, usually 820 to 890", with enough digits to tell the value from the others."""
    ends = list(usual)
    digits = next(
        (d for d in range(3, 16) if number(value, d) not in {number(end, d) for end in ends}), 3
    )
    return f"{number(value, digits)}, {usually(ends, lambda end: number(end, digits))}"


def apart(first: float, second: float) -> tuple[str, str]:
    """Write two numbers with enough digits to tell them apart."""
    digits = next((d for d in range(4, 16) if number(first, d) != number(second, d)), 4)
    return number(first, digits), number(second, digits)


def usually(usual: Iterable[float], write: Callable[[float], str] = percent) -> str:
    return "usually " + " to ".join(dict.fromkeys(map(write, usual)))


def _indicator(encoding: Encoding, at: int) -> tuple[str, str]:
    """Return the column that a coordinate is of, and what the column is where it is 1."""
    name = next(name for name, span in encoding.spans.items() if at < span.stop)
    level = encoding.names[at][len(name) + 1 :]
    return name, {MISSING: "missing", OTHER: "an unlisted value"}.get(level, level)


def statistic_text(encoding: Encoding, statistic: str, places: Sequence[int]) -> str:
    """Name a statistic of some coordinates, such as "share of rows where cut is Fair"."""
    tests = {
        at: " is ".join(_indicator(encoding, at)) for at in places if at not in encoding.measured
    }
    if statistic == "mean" and tests:
        return f"share of rows where {tests[places[0]]}"
    names = (f"whether {tests[at]}" if at in tests else encoding.names[at] for at in places)
    title = {"deviation": "standard deviation", "typical": "typical value"}
    return f"{title.get(statistic, statistic)} of {' and '.join(names)}"


def limits_text(encoding: Encoding, limits: Mapping[int, Floats]) -> str:
    """Word the limits of some coordinates, such as "carat is 1 to 2, cut is not Fair"."""
    told: dict[str, list[str]] = {}
    for at, (low, high) in limits.items():
        name, level = _indicator(encoding, at)
        if at in encoding.measured:
            told[name] = [" to ".join(dict.fromkeys([number(low, 4), number(high, 4)]))]
        elif low > 0.5:
            told[name] = [level]
        # A column that has one value, or lies in a range, is plainly not anything else.
        elif name not in told or told[name][0].startswith("not "):
            told.setdefault(name, []).append(f"not {level if high < 0.5 else 'missing'}")
    return ", ".join(f"{name} is {' and '.join(dict.fromkeys(told[name]))}" for name in told)

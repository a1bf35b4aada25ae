"""Figures in sentences."""

from __future__ import annotations

from collections.abc import Callable, Iterable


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

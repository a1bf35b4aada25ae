"""Figures in a reason's message."""

from __future__ import annotations

from collections.abc import Callable, Iterable


def number(value: float, digits: int = 3) -> str:
    if 10**digits <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def percent(share: float) -> str:
    share = min(1.0, max(0.0, share))
    return f"{share:.0%}" if 0.095 < share < 0.995 or share in (0, 1) else f"{share:.1%}"


def against(value: float, usual: Iterable[float]) -> str:
    """Return "1,400, usually 820 to 890", with enough digits to tell the value from the others."""
    ends = list(usual)
    digits = next(
        (d for d in range(3, 16) if number(value, d) not in {number(end, d) for end in ends}), 3
    )
    return f"{number(value, digits)}, {usually(ends, lambda end: number(end, digits))}"


def usually(usual: Iterable[float], write: Callable[[float], str] = percent) -> str:
    return "usually " + " to ".join(dict.fromkeys(map(write, usual)))

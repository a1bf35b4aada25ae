"""Between (ε, δ) and zCDP, in which budgets add.

The conversion is that of Canonne, Kamath & Steinke (2020). It is done here, since a service
that only keeps budgets should not wait for OpenDP to load.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.errors import PrivacyError
from sketchcore.records import Record
from sketchcore.sketching import Guarantee

DEFAULT_DELTA = 1e-6

Epsilon = Annotated[float, Field(ge=1e-3, le=1e6)]
Delta = Annotated[float, Field(ge=1e-30, le=0.1)]


class _Asked(Record):
    epsilon: Epsilon
    delta: Delta


def guarantee_of(epsilon: float, delta: float) -> Guarantee:
    """Return the guarantee of one release, or refuse values that give none."""
    values = {"epsilon": epsilon, "delta": delta}
    asked = _Asked.checked(values, PrivacyError, "Choose another epsilon or delta")
    rho = rho_of(asked.epsilon, asked.delta)
    return Guarantee(epsilon=asked.epsilon, delta=asked.delta, rho=rho, total_rho=rho)


@lru_cache(maxsize=256)
def rho_of(epsilon: float, delta: float) -> float:
    """Return a ρ, within a millionth of the largest, for which ρ-zCDP implies (ε, δ)-DP."""
    orders, surcharge = _orders(delta)
    return float(((epsilon - surcharge) / orders).max() * (1 - 1e-9))


def epsilon_of(rho: float, delta: float) -> float:
    """Return an ε for which ρ-zCDP implies (ε, δ)-DP."""
    orders, surcharge = _orders(delta)
    return max(0.0, float((orders * rho + surcharge).min()))


def _orders(delta: float) -> tuple[Floats, Floats]:
    """Return Rényi orders α, and what each adds to αρ to give ε. Any order gives a valid bound."""
    excess = np.geomspace(1e-4, 1e7, 20_000)
    orders = 1 + excess
    return orders, np.log(excess / orders) - np.log(delta * orders) / excess

"""The one optimiser behind every decoder."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.threads import stopping_point

Objective = Callable[[Floats], tuple[float, Floats]]


def minimise(objective: Objective, start: Floats, steps: int, first_step: float = 0.1) -> Floats:
    """Run L-BFGS (Liu & Nocedal, 1989) for a fixed number of evaluations.

    SciPy's L-BFGS-B is about as accurate, but takes a quarter longer to decode a wide table.
    """
    point = start
    value, gradient = objective(point)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=12)
    direction, length = -gradient * (first_step / (np.linalg.norm(gradient) + 1e-30)), 1.0
    for _ in range(steps):
        stopping_point()
        move = length * direction
        new_value, new_gradient = objective(point + move)
        if not new_value <= value + 1e-4 * float(gradient @ move):
            length *= 0.25
            if length < 1e-6:
                break
            continue
        change = new_gradient - gradient
        curvature = float(move @ change)
        point, value, gradient = point + move, new_value, new_gradient
        if curvature > 1e-6 * np.linalg.norm(move) * np.linalg.norm(change):
            history.append((move, change, curvature))
        direction, length = _newton_direction(gradient, history) if history else 2 * move, 1.0
    return point


def _newton_direction(gradient: Floats, history: deque[tuple[Floats, Floats, float]]) -> Floats:
    direction, shares = -gradient, []
    for move, change, curvature in reversed(history):
        shares.append(float(move @ direction) / curvature)
        direction -= shares[-1] * change
    _, change, curvature = history[-1]
    direction *= curvature / float(change @ change)
    for (move, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - float(change @ direction) / curvature) * move
    return direction

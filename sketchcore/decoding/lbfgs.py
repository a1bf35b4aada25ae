"""The one optimiser behind every decoder."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching import LEAN, compiled
from sketchcore.threads import stopping_point

MEMORY = 12

Objective = Callable[[Floats], tuple[float, Floats]]


def minimise(objective: Objective, start: Floats, steps: int, first_step: float = 0.1) -> Floats:
    """Run L-BFGS (Liu & Nocedal, 1989) for a fixed number of evaluations.

    SciPy's L-BFGS-B is about as accurate, but takes a quarter longer to decode a wide table.
    """
    point = start
    value, gradient = objective(point)
    history, steps_kept = np.empty((MEMORY, 2, len(start)), gradient.dtype), 0
    # For each step: move · change, change · change, and room for `_bend`.
    curvatures = np.empty((MEMORY, 3), gradient.dtype)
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
        curvature, square = float(move @ change), float(change @ change)
        point, value, gradient = point + move, new_value, new_gradient
        if curvature > 1e-6 * math.sqrt(float(move @ move) * square) > 0:
            at, steps_kept = steps_kept % MEMORY, steps_kept + 1
            history[at, 0], history[at, 1], curvatures[at, :2] = move, change, (curvature, square)
        direction, length = -gradient if steps_kept else 2 * move, 1.0
        if steps_kept:
            _bend(
                direction, history, curvatures, (steps_kept - 1) % MEMORY, min(steps_kept, MEMORY)
            )
    return point


@compiled("contract", "reassoc", **LEAN)
def _bend(direction: Floats, history: Floats, curvatures: Floats, newest: int, kept: int) -> None:
    """Multiply by the inverse Hessian that a ring of moves and changes in the gradient implies."""
    for turn in range(2 * kept):
        is_back = turn < kept
        at = (newest - (turn if is_back else 2 * kept - 1 - turn)) % MEMORY
        measured, added = history[at, 1 - is_back], history[at, 0 + is_back]
        share = curvatures[at, 0] * 0
        for i in range(len(direction)):
            share += measured[i] * direction[i]
        share /= curvatures[at, 0]
        if is_back:
            curvatures[at, 2], share = share, -share
        else:
            share = curvatures[at, 2] - share
        for i in range(len(direction)):
            direction[i] += share * added[i]
        if turn == kept - 1:
            scale = curvatures[newest, 0] / curvatures[newest, 1]
            for i in range(len(direction)):
                direction[i] *= scale

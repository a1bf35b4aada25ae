"""The best codes for points under fixed atoms, which NMF and dictionary learning both need."""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching import compiled


def best_codes(
    points: Floats,
    atoms: Floats,
    alpha: float = 0.0,
    *,
    positive: bool = False,
    start: Floats | None = None,
) -> Floats:
    """Minimise ‖x − a H‖² + 2·alpha·‖a‖₁ for each point. From a `start`, only improve on it."""
    codes = np.zeros((len(points), len(atoms))) if start is None else start
    gram = atoms @ atoms.T
    _descend(
        points @ atoms.T - codes @ gram, gram, codes, alpha, positive, 5000 if start is None else 8
    )
    return codes


@compiled("contract")
def _descend(
    pulls: Floats, gram: Floats, codes: Floats, alpha: float, positive: bool, sweeps: int
) -> None:
    for row in range(len(codes)):
        pull, code, gained = pulls[row], codes[row], 0.0
        for _ in range(sweeps):
            gain = 0.0
            for j in range(len(code)):
                wanted = pull[j] + gram[j, j] * code[j]
                shrunk = max(wanted - alpha, 0.0) + (0.0 if positive else min(wanted + alpha, 0.0))
                step = shrunk / (gram[j, j] + 1e-300) - code[j]
                if step:
                    code[j] += step
                    gain += step * step * gram[j, j]
                    for other in range(len(code)):
                        pull[other] -= step * gram[j, other]
            gained += gain
            if gain <= 1e-17 * gained:
                break

"""What needs both sides decoded: estimated distances, and where the change lies."""

from __future__ import annotations

from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.comparison.contrast import Contrast
from sketchcore.comparison.ranking import rank_columns
from sketchcore.comparison.regions import find_regions
from sketchcore.comparison.results import Comparison, Distance, Explanation, Wasserstein
from sketchcore.decoding import MAX_POINTS, WeightedPoints, decode_points, transport_distance
from sketchcore.sketching import Sketch

DIRECTIONS = 200
# W₂ between samples swings with the few far points drawn, so it takes the median of several.
DRAWS = {"w1": 1, "w2": 3, "sliced_w1": 3}
THREADS = 2


def explained(result: Comparison, first: Sketch, second: Sketch, seed: int) -> Comparison:
    spec, rng = first.spec, np.random.default_rng(seed)

    def decode(side: Sketch) -> WeightedPoints:
        return decode_points(side, grouped=False, seed=seed).scaled(spec.centre, spec.scale)

    # POT and the decoder's matrix products both release the interpreter's lock.
    with ThreadPoolExecutor(THREADS) as pool:
        ours, theirs = pool.map(decode, (first, second))
        pending = {name: _start(pool, name, ours, theirs, rng) for name in DRAWS}
        explanation = Explanation(columns=[], pairs=[], regions=[])
        if result.drift:
            contrast = Contrast.of(first, second, (ours, theirs), rng)
            columns, pairs, leading = rank_columns(contrast)
            regions = find_regions(contrast, leading)
            explanation = Explanation(columns=columns, pairs=pairs, regions=regions)
        distances = {
            name: _estimated(getattr(result.wasserstein, name), [job.result() for job in jobs])
            for name, jobs in pending.items()
        }
    return result.copy_with(
        explanation=explanation,
        wasserstein=Wasserstein(**distances),
        warnings=[*result.warnings, *ours.verdict.warnings, *theirs.verdict.warnings],
    )


def _start(
    pool: Executor,
    name: str,
    ours: WeightedPoints,
    theirs: WeightedPoints,
    rng: np.random.Generator,
) -> list[Future[float]]:
    """Measure between two draws from the first coreset, then between draws from each."""
    jobs = []
    for sides in ((ours, ours), *[(ours, theirs)] * DRAWS[name]):
        drawn = [rng.choice(cloud.points, MAX_POINTS, p=cloud.shares) for cloud in sides]
        jobs.append(pool.submit(_between, name, drawn[0], drawn[1]))
    return jobs


def _between(name: str, first: Floats, second: Floats) -> float:
    if name != "sliced_w1":
        return transport_distance(first, second, 1 if name == "w1" else 2)
    import ot

    directions = np.random.default_rng(0).standard_normal((first.shape[1], DIRECTIONS))
    directions /= np.linalg.norm(directions, axis=0)
    return float(ot.sliced_wasserstein_distance(first, second, p=1, projections=directions))


def _estimated(proved: Distance, measured: list[float]) -> Distance:
    estimate = float(np.median(measured[1:]))
    if proved.lower is not None and proved.upper is not None:
        estimate = min(max(estimate, proved.lower), proved.upper)
    return proved.copy_with(estimate=estimate, noise_floor=measured[0])

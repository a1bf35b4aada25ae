"""What needs both sides decoded: estimated distances, and where the change lies."""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.comparison.contrast import Contrast
from sketchcore.comparison.ranking import rank_columns
from sketchcore.comparison.regions import find_regions
from sketchcore.comparison.results import Comparison, Distance, Explanation, Wasserstein
from sketchcore.decoding.cloud import Cloud, decode_cloud
from sketchcore.decoding.transport import MAX_POINTS, transport_distance
from sketchcore.sketching.sketches import Sketch

DIRECTIONS = 200
# W₂ between samples swings with the few far points drawn, so it takes the median of several.
DRAWS = {"w1": 1, "w2": 5, "sliced_w1": 3}
FLOOR_DRAWS = {"w1": 1, "w2": 2, "sliced_w1": 2}


def explained(result: Comparison, first: Sketch, second: Sketch, seed: int) -> Comparison:
    spec, rng = first.spec, np.random.default_rng(seed)
    ours, theirs = (
        decode_cloud(side, grouped=False, seed=seed).scaled(spec.centre, spec.scale)
        for side in (first, second)
    )
    explanation = Explanation(columns=[], pairs=[], regions=[])
    if result.drift:
        contrast = Contrast.of(first, second, (ours, theirs), rng)
        columns, pairs, leading = rank_columns(contrast)
        regions = find_regions(contrast, leading)
        explanation = Explanation(columns=columns, pairs=pairs, regions=regions)
    distances = {
        name: _estimated(name, getattr(result.wasserstein, name), ours, theirs, rng)
        for name in DRAWS
    }
    return result._with(
        explanation=explanation,
        wasserstein=Wasserstein(**distances),
        warnings=[*result.warnings, *ours.verdict.warnings, *theirs.verdict.warnings],
    )


def _estimated(
    name: str, proved: Distance, ours: Cloud, theirs: Cloud, rng: np.random.Generator
) -> Distance:
    """Measure between random draws from the coresets, as one would between samples of rows."""

    def between(one: Cloud, other: Cloud) -> float:
        drawn = [rng.choice(cloud.points, MAX_POINTS, p=cloud.shares) for cloud in (one, other)]
        return sample_distance(name, drawn[0], drawn[1], rng)

    estimate = float(np.median([between(ours, theirs) for _ in range(DRAWS[name])]))
    floor = np.mean([between(cloud, cloud) for cloud in (ours, theirs)[: FLOOR_DRAWS[name]]])
    if proved.lower is not None and proved.upper is not None:
        estimate = min(max(estimate, proved.lower), proved.upper)
    return proved._with(estimate=estimate, noise_floor=float(floor))


def sample_distance(name: str, first: Floats, second: Floats, rng: np.random.Generator) -> float:
    if name != "sliced_w1":
        return transport_distance(first, second, 1 if name == "w1" else 2)
    import ot

    seed = int(rng.integers(2**31))
    return float(
        ot.sliced_wasserstein_distance(first, second, None, None, DIRECTIONS, 1, seed=seed)
    )

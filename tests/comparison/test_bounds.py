import numpy as np
import ot
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import sketchcore as sc
from sketchcore.comparison.bounds import bounds_between, tightest

KERNELS = ["paired", "gaussian", "laplace", "matern", "sliced"]


def pair(rng, width):
    """Return two small tables: unrelated, nearly or wholly equal, or with atoms or far rows."""
    centres = rng.normal(size=(3, width)) * 2

    def draw(rows):
        return centres[rng.integers(3, size=rows)] + rng.normal(size=(rows, width)) * spread

    spread = rng.choice([0, 0.05, 1])
    first, other = draw(60), draw(rng.integers(2, 80))
    choices = [
        other,
        other * rng.uniform(0.2, 3, width) + rng.normal(size=width),
        first + 10.0 ** rng.integers(-7, 1) * rng.normal(size=width),
        first[::-1].copy(),
        np.vstack([first, 1e4 * rng.normal(size=width)]),
    ]
    return first, choices[rng.integers(len(choices))]


def bounds_of(spec, *tables):
    return bounds_between(spec, *(sc.sketch(table, spec).pooled for table in tables))


@pytest.mark.parametrize("width", [1, 2, 6])
@pytest.mark.parametrize("kernel", KERNELS)
def test_no_bound_is_violated_against_exact_transport(kernel, width):
    rng = np.random.default_rng([KERNELS.index(kernel), width])
    ranges = {f"x{at}": (-6, 6 + at) for at in range(width)}
    for seed in range(20):
        bandwidth = None if kernel == "paired" else 10 ** rng.uniform(-1, 1.5)
        spec = sc.Spec.from_ranges(ranges, kernel=kernel, bandwidth=bandwidth, size=256, seed=seed)
        tables = pair(rng, width)
        first, second = ((table - spec.centre) / spec.scale for table in tables)
        exact = {
            "w1": ot.emd2([], [], cdist(first, second)),
            "w2": ot.emd2([], [], cdist(first, second) ** 2) ** 0.5,
            "sliced_w1": ot.sliced_wasserstein_distance(first, second, None, None, 400, 1, seed=0),
        }
        for name, found in tightest(bounds_of(spec, *tables)):
            # POT's sliced distance is itself an average over random directions.
            margin = 1.12 if name == "sliced_w1" and width > 1 else 1 + 1e-7
            assert found.lower <= exact[name] * margin + 1e-14, (name, found, seed)
            assert exact[name] <= found.upper * margin + 1e-14, (name, found, seed)


@pytest.mark.parametrize(
    ("options", "width", "applying"),
    [
        ({}, 1, set()),
        ({"kernel": "matern"}, 1, set()),
        ({"kernel": "laplace"}, 2, set()),
        ({"kernel": "laplace", "extremes": False}, 1, set()),
        ({"kernel": "laplace"}, 1, {"w1", "w2", "sliced_w1"}),
        ({"kernel": "sliced"}, 2, {"sliced_w1"}),
        ({"kernel": "gaussian"}, 2, {"w1", "w2"}),
        ({"kernel": "gaussian", "extremes": False}, 2, {"w1"}),
    ],
)
def test_a_bound_that_does_not_apply_is_absent_with_its_reason(options, width, applying):
    first, second = np.random.default_rng(0).normal(size=(2, 50, width))
    bounds = bounds_of(sc.Spec.from_data(first, size=64, **options), first, second)
    assert all((bound.value is None) == bool(bound.reason) for bound in bounds)
    assert {bound.distance for bound in bounds if bound.confidence < 1 and bound.value} == applying


@pytest.mark.parametrize("kernel", ["paired", "gaussian", "sliced"])
@pytest.mark.parametrize("named", [False, True])
def test_distances_are_on_the_numbers_and_the_named_categories(kernel, named):
    rng = np.random.default_rng(0)
    first = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
    first["kind"] = np.where(np.arange(200) < 180, "a", "b")
    first.loc[:39, "y"] = np.nan
    options = {"categories": ["kind"]} if named else {}
    spec = sc.Spec.from_data(first, kernel=kernel, size=512, **options)
    centre, scale = ({c.name: getattr(c, f) for c in spec.inputs[:2]} for f in ("centre", "scale"))

    def points(table):
        numbers = (table[["x", "y"]].fillna(centre) - pd.Series(centre)) / pd.Series(scale)
        return np.column_stack([numbers, *(table.kind == level for level in "ab" if named)])

    other_kinds = first.assign(kind=np.where(first.kind == "a", "b", "a"))
    for second in (other_kinds, first.fillna(centre), other_kinds.assign(x=first.x + 0.1)):
        costs = cdist(points(first), points(second))
        found = tightest(bounds := bounds_of(spec, first, second))
        assert found.w1.lower <= ot.emd2([], [], costs) + 1e-9 <= found.w1.upper
        assert found.w2.lower <= ot.emd2([], [], costs**2) ** 0.5 + 1e-9 <= found.w2.upper
        gap = np.linalg.norm(points(first).mean(axis=0) - points(second).mean(axis=0))
        assert bounds[0].value == pytest.approx(gap, abs=1e-6)
        assert any(b.value for b in bounds if b.confidence < 1) == (kernel != "paired")


def test_the_laplace_kernel_pins_a_distance_on_a_line_better_than_the_moments():
    first = np.random.default_rng(0).uniform(size=(2000, 1))
    spec = sc.Spec.from_data(first, kernel="laplace", bandwidth=3, size=8192)
    w1 = tightest(bounds_of(spec, first, first + 0.1)).w1
    assert w1.lower == pytest.approx(0.1 / spec.scale[0])
    assert w1.upper < 2.5 * w1.lower
    assert (w1.upper_by in ("laplace", "cramer"), w1.too_wide) == (True, False)

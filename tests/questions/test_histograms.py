import numpy as np
import pandas as pd
import pytest

import sketchcore as sc


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "smooth": rng.normal(size=5000),
            "whole": rng.poisson(3, 5000),
            "wide": rng.integers(0, 500, 5000),
            "tailed": np.append(rng.random(4999), 1e6),
            "constant": 2.5,
        }
    )
    return rows, sc.sketch(rows, sc.Spec.from_data(rows, size=8))


def test_the_bars_are_near_numpys_and_exact_for_few_values(table):
    rows, sketch = table
    for column in sc.describe(sketch).columns:
        edges, counts = column.histogram.edges, column.histogram.counts
        exact = np.histogram(rows[column.name], edges)[0] if edges[-1] > edges[0] else [5000]
        slack = 0 if column.name in ("whole", "constant") else 20
        assert counts == pytest.approx(exact, abs=slack), column.name
        assert sum(counts) >= 0.99 * 5000
        assert edges[-1] < 600


def test_no_bar_rests_on_fewer_rows_than_the_minimum(table):
    counts = np.array(sc.describe(table[1], min_rows=30).columns[0].histogram.counts)
    assert (counts[0], counts[counts > 0].min() >= 30) == (0, True)

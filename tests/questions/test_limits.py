"""What is called exact or proved must be so, against SQLite's selection and pandas' figures."""

import math

import numpy as np
import pytest

from sketchcore.questions.figures import Group, SketchQuery
from sketchcore.questions.limits import Aggregate, Ranges
from sketchcore.questions.reporting import QuestionOptions
from tests.questions.tables import random_query, shop, sketch_of, true_groups

FRAME = shop(1200)
SKETCHES = {
    "kept": {},
    "skipped": {"missing": "skip"},
    "filled and logged": {"missing": "fill", "log": ["price"]},
    "grouped": {"by": "site"},
    "cubes": {
        "questions": [
            "SELECT colour, site, paid, max(price), max(size), max(hour) GROUP BY ALL",
            "SELECT hour, site, min(rain) WHERE size > 0.5 GROUP BY ALL",
        ]
    },
    "no extremes": {"extremes": False},
    "no cross-tabs": {"crosstabs": False, "missing": "fill", "log": ["rain"]},
    "narrow pilot": {"pilot": FRAME[(FRAME["size"] < 0) & (FRAME.colour != "green")]},
}


def within(value, low, high):
    slack = 1e-9 * (1 + abs(value))
    return low - slack <= value <= high + slack


@pytest.mark.parametrize("kind", SKETCHES)
def test_exact_figures_are_true_and_limits_hold_the_truth(kind):
    sketch, rng = sketch_of(FRAME, **SKETCHES[kind]), np.random.default_rng(len(kind))
    frame = FRAME.dropna() if kind == "skipped" else FRAME
    exact = limited = 0
    for _ in range(25):
        sql, where, keys, functions = random_query(frame, rng)
        question = SketchQuery(sketch, sql, QuestionOptions())
        aggregates = question.query.aggregates
        groups = {tuple(each.cell for each in key): key for key in question.groups()}
        for values, rows in list(true_groups(frame, where, keys).items())[:6]:
            if values not in groups:
                continue  # It is a part of the group "(other)", or its value has no bin.
            group = Group(question, groups[values])
            for aggregate, function in zip(aggregates, functions, strict=True):
                truth, figure = function(rows), group.without_decode(aggregate)
                case = sql, values, aggregate
                if figure and not figure.low < figure.high:
                    exact += 1
                    assert figure.value == pytest.approx(truth, 1e-8, 1e-8, nan_ok=True), case
                elif aggregate.function == "count":
                    limited += 1
                    assert within(truth, *group.limits(aggregate)), case
                elif not math.isnan(truth):
                    limited += 1
                    assert within(truth, *group.ranges(aggregate).limits(aggregate)), case
    assert min(exact, limited) > 30


def test_limits_hold_for_any_rows_that_fit_the_ranges():
    rng = np.random.default_rng(0)
    for _ in range(500):
        size = rng.integers(1, 5)
        floors = rng.integers(-5, 5, size).astype(float)
        ceilings = floors + rng.integers(0, 3, size)
        counts, slack = rng.integers(1, 4, size), rng.integers(2)
        fewest, most = (counts + sign * slack * rng.integers(0, 2, size) for sign in (-1, 1))
        ends = np.repeat([floors, ceilings], counts, axis=1)
        values = ends[rng.integers(2, size=counts.sum()), range(counts.sum())]
        ranges, share = Ranges.of(fewest, most, floors, ceilings), rng.choice([0, 0.3, 0.5, 0.9, 1])
        truths = {
            Aggregate("sum", (0,)): values.sum(),
            Aggregate("avg", (0,)): values.mean(),
            Aggregate("quantile", (0,), share): np.quantile(values, share),
            Aggregate("stddev", (0,)): values.std(ddof=1) if len(values) > 1 else 0,
        }
        for aggregate, truth in truths.items():
            assert within(truth, *ranges.limits(aggregate)), (ranges, aggregate)

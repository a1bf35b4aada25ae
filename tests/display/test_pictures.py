import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.display.pictures import change_picture, picture
from sketchcore.sketching import moment_table
from sketchcore.tasks import TASKS
from tests.samples import messy

pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves", "ignore:A mixture spends")

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.normal(size=(4000, 3)), columns=["noise", "x", "y"])
ROWS["x"] += 8 * (RNG.random(4000) < 0.25)
ROWS["y"] += 2 * ROWS.x


def sketched(rows, **options):
    return sc.sketch(rows, sc.Spec.from_data(rows, size=64, extremes=False, **options))


@pytest.fixture(scope="module")
def sketch():
    return sketched(ROWS)


def share_above(drawn, x):
    return np.array(drawn.shares)[:, np.array(drawn.x.edges[:-1]) > x].sum()


def test_the_density_is_the_tables_and_the_centres_are_the_models(sketch):
    model = sc.decode(sketch, "kmeans", k=2)
    drawn = picture(sketch, model)
    assert (drawn.x.name, drawn.y.name) == ("x", "y")
    assert share_above(drawn, 4) == pytest.approx((ROWS.x > 4).mean(), abs=0.01)
    assert [[*mark.x, *mark.y] for mark in drawn.marks] == model.centers[:, 1:].tolist()


def test_a_ring_is_two_deviations_from_its_mean(sketch):
    model = sc.decode(sketch, "gmm", k=2)
    ring = picture(sketch, model, "x", "y").marks[0]
    gaps = np.column_stack([ring.x, ring.y]) - model.means[0, 1:]
    squared = (gaps @ np.linalg.inv(model.covariances[0, 1:, 1:]) * gaps).sum(axis=1)
    assert squared == pytest.approx(4)


def test_a_regression_is_drawn_as_its_line_either_way_up(sketch):
    model = sc.decode(sketch, "linear", target="y")
    (line,) = picture(sketch, model).marks
    assert line.y == pytest.approx(2 * np.array(line.x), abs=0.15)
    (turned,) = picture(sketch, model, "y", "x").marks
    assert (turned.x, turned.y) == (line.y, line.x)


def test_a_change_is_positive_where_the_second_side_gained(sketch):
    drawn = change_picture(sketch, sc.sketch(ROWS[ROWS.x > 4], sketch.spec), "x", "y")
    assert share_above(drawn, 4) == pytest.approx((ROWS.x <= 4).mean(), abs=0.02)
    assert np.sum(drawn.shares) == pytest.approx(0, abs=0.01)


@pytest.fixture(scope="module")
def untidy():
    rows = messy(1500).replace({"site": {"east": "north"}})
    return sketched(rows, by="site", categories=["size"], log=["price"], missing="fill")


@pytest.mark.parametrize("task", TASKS)
def test_every_task_is_drawn_over_any_two_kinds_of_column(untidy, task):
    wanted = {"k": 2, "target": "site" if task == "classifier" else "price", "epochs": 2}
    options = {name: wanted[name] for name in wanted.keys() & TASKS[task].Options.model_fields}
    model = sc.decode(untidy, task, **options)
    assert picture(untidy, model, "weight", "price").marks
    for x, y in [("size", "price"), ("items", "size"), ("weight", "weight"), (None, None)]:
        drawn = picture(untidy, model, x, y)
        assert np.shape(drawn.shares) == (len(drawn.y.edges) - 1, len(drawn.x.edges) - 1)
        assert 0.95 < np.sum(drawn.shares) < 1.001


def test_whole_numbers_and_levels_get_a_cell_each(untidy):
    drawn = picture(untidy, None, "items", "size")
    assert set(np.diff(drawn.x.edges)) == {1}
    shares = dict(zip(drawn.y.levels, np.sum(drawn.shares, axis=1), strict=True))
    assert shares["small"] == pytest.approx(0.5, abs=0.04)


def test_moments_on_a_log_scale_are_named_so(untidy):
    names = [row[0] for row in moment_table(untidy.summary())]
    assert {"weight (filled in)", "items", "price (log scale)"} <= set(names)


@pytest.mark.parametrize("values", [[2.5] * 30, [0] * 30, [1e18, 2e18] * 15, [7.25]])
def test_a_lone_column_of_few_values_is_a_strip_that_holds_them(values):
    drawn = picture(sketched(pd.DataFrame({"only": values})))
    assert np.sum(drawn.shares) == pytest.approx(1, abs=1e-5)
    assert len(drawn.shares) == 1

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.questions import Strata, Stratum
from tests.questions.tables import NUMBERS, shop

FRAME = shop(1500).rename(columns={"paid": 'pa"id'})


def assert_as_pandas(description, frame, by):
    table = description.to_pandas()
    assert description.kind == "exact"
    for key, rows in frame.groupby(by):
        own = table.loc[key] if by[1:] else table.loc[key[0]]
        assert own.loc["", ""][["count", "share"]].tolist() == pytest.approx(
            [len(rows), len(rows) / len(frame)]
        )
        expected = rows[NUMBERS].agg(["count", "mean", "std"]).T
        np.testing.assert_allclose(own.xs("", level="level").loc[NUMBERS, list(expected)], expected)
        colours = own.loc["colour"]
        assert colours.missing[""] == rows.colour.isna().sum()
        for name, truth in (("count", False), ("share", True)):
            expected = rows.colour.value_counts(normalize=truth)
            np.testing.assert_allclose(colours[name][expected.index], expected)
    np.testing.assert_array_equal(table.std_low, table.std_high)


@pytest.mark.parametrize("options", [{}, {"by": 'pa"id'}, {"log": ["price"]}])
def test_the_first_table_by_a_small_category_is_that_of_pandas(options):
    sketch = sc.sketch(FRAME, sc.Spec.from_data(FRAME, size=16, **options))
    assert_as_pandas(sc.describe(sketch, by='PA"ID'), FRAME, ['pa"id'])


def test_the_first_table_by_a_category_and_by_site_is_that_of_pandas():
    sites = {name: rows.drop(columns="site") for name, rows in FRAME.groupby("site")}
    spec = sc.Spec.from_summaries(map(sc.summarize, sites.values()), size=16)
    parts = {name: sc.sketch(rows, spec) for name, rows in sites.items()}
    strata = Strata([Stratum(name, 0, 0, lambda s=each: s) for name, each in parts.items()])
    for by in (["site"], ['pa"id', "site"]):
        assert_as_pandas(sc.describe(sc.merge(parts.values()), by, strata=strata), FRAME, by)
    sql = """SELECT avg(CASE WHEN site = 'east' THEN size ELSE 2 END) a,
        count_if(site = 'north' AND rain > 0.77) n FROM t WHERE price > 20.5"""
    given = sc.query(sc.merge(parts.values()), sql, strata=strata).to_pandas().iloc[0]
    rows = FRAME[FRAME.price > 20.5]
    assert given.a_low < rows["size"].where(rows.site == "east", 2).mean() < given.a_high
    assert given.n_low < ((rows.site == "north") & (rows.rain > 0.77)).sum() < given.n_high
    assert given.a_high - given.a_low < 0.1


def test_deviations_that_the_sketch_lacks_are_marked_as_estimates():
    frame = FRAME[["size", "site"]]
    sketch = sc.sketch(frame, sc.Spec.from_data(frame, size=16, extremes=False))
    description = sc.describe(sketch, by="site")
    sizes, truth = description.to_pandas().xs(("size", ""), level=[1, 2]), frame.groupby("site")
    assert description.kind == "estimate"
    assert truth["size"].std().between(sizes.std_low, sizes.std_high).all()
    pd.testing.assert_series_equal(sizes["mean"], truth["size"].mean(), check_names=False)
    assert all("(~" in cell and cell[0] != "~" for cell in description.table(limits=False)[2][1:])


def test_small_groups_are_left_out_and_a_measurement_is_refused():
    sketch = sc.sketch(FRAME, sc.Spec.from_data(FRAME, size=16))
    with pytest.warns(sc.SketchWarning, match="fewer than 200 rows"):
        groups = sc.describe(sketch, by="site", min_rows=200).groups
    assert {each.group[0] for each in groups} == {"north", "south"}
    with pytest.raises(sc.TaskError, match="too many values to group by"):
        sc.describe(sketch, by="size")

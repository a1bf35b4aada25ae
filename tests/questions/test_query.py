import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.decoding import borrowing
from sketchcore.questions import coreset_rows
from tests.questions.tables import NUMBERS, random_query, selected, shop, sketch_of, true_groups

FRAME = shop()


@pytest.fixture(scope="module")
def sketch():
    """Its pilot has no "o'range", which is therefore among the other values."""
    return sketch_of(FRAME, FRAME[FRAME.colour != "o'range"], by="paid", size=128)


@pytest.fixture
def no_decode(monkeypatch):
    monkeypatch.setattr(coreset_rows.CoresetRows, "of", lambda *_, **__: pytest.fail("It decoded."))


@pytest.mark.parametrize(
    ("figure", "where", "key", "function"),
    [
        ("count(*)", "hour > 3 AND paid = 'yes'", "site", len),
        ("count(price)", "colour IS NULL OR paid = 'no'", "paid", lambda t: t.price.count()),
        ("count(*)", 'start <= "end"', "hour", len),
        ("avg(price)", "site <> 'east'", "paid", lambda t: t.price.mean()),
        ("sum(size)", "paid = 'no'", "site", lambda t: t["size"].sum()),
        ("avg(rain)", "rain > 0", "paid", lambda t: t.rain.mean()),
        ("max(price)", "TRUE", "paid", lambda t: t.price.max()),
        ("stddev(price)", "TRUE", "paid", lambda t: t.price.std()),
        ("stddev(hour)", "TRUE", "site", lambda t: t.hour.std()),
        ("quantile(hour, 0.3)", "TRUE", "site", lambda t: t.hour.quantile(0.3)),
        ("corr(size, rain)", "TRUE", "paid", lambda t: t["size"].corr(t.rain)),
    ],
)
def test_what_the_sums_hold_is_exact_with_no_decode(
    sketch, no_decode, figure, where, key, function
):
    answer = sc.query(sketch, f"SELECT {key}, {figure} AS f FROM t WHERE {where} GROUP BY 1")
    truth = [function(rows) for _, rows in selected(FRAME, where).groupby(key, dropna=False)]
    assert (answer.kind, answer.warnings) == ("exact", [])
    assert answer.columns == [key, "f", "f_low", "f_high"]
    np.testing.assert_allclose(answer.to_pandas().iloc[:, 1:].T, [truth] * 3, rtol=1e-9)


def test_a_whole_columns_median_is_that_of_describe(sketch, no_decode):
    median = sc.describe(sketch).columns[0].quantiles["50%"]
    answer = sc.query(sketch, "SELECT median(size) FROM t")
    assert (answer.kind, answer.rows) == ("estimate", [[median.value, median.low, median.high]])


def test_no_rows_give_a_count_of_zero_and_nulls(sketch, no_decode):
    sql = "SELECT count(*), avg(size), max(size) FROM t WHERE "
    for where in ("size > 100", "size > 0.123 AND size < 0.1", "hour NOT IN (1, NULL)"):
        assert sc.query(sketch, sql + where).rows == [[0] * 3 + [None] * 6]
    assert sc.query(sketch, sql + "size > 100 GROUP BY site").to_pandas().shape == (0, 9)
    with pytest.warns(sc.SketchWarning, match="No row has 'North'.* Did you mean 'north'"):
        assert sc.query(sketch, sql + "site = 'North'").rows[0][:3] == [0] * 3


def test_an_answer_says_that_it_leaves_out_skipped_rows(no_decode):
    kept = FRAME.dropna()
    with pytest.warns(sc.SketchWarning, match=f"{len(FRAME) - len(kept)} rows were skipped"):
        answer = sc.query(sketch_of(FRAME, missing="skip"), "SELECT avg(size) FROM t")
    assert (answer.count, answer.skipped) == (len(kept), len(FRAME) - len(kept))
    ((value, low, high),) = answer.rows
    assert (answer.kind, value) == ("estimate", pytest.approx(kept["size"].mean()))
    assert low < FRAME["size"].mean() < high


def test_intervals_hold_the_truth_and_counts_are_close(sketch):
    rng, held, errors = np.random.default_rng(0), [], []
    for _ in range(40):
        tests = [f'"{name}" > {FRAME[name].quantile(rng.uniform(0.1, 0.7))}' for name in NUMBERS]
        where, x = " AND ".join(rng.choice(tests, 3, replace=False)), rng.choice(NUMBERS[:3])
        sql = f"SELECT count(*), avg({x}), sum({x}), median({x}), stddev({x}) FROM t WHERE {where}"
        values, lows, highs = np.reshape(sc.query(sketch, sql).rows, (-1, 3)).T
        rows = selected(FRAME, where)
        truths = np.array([len(rows), *rows[x].agg(["mean", "sum", "median", "std"])])
        held += ((lows <= truths) & (truths <= highs))[lows < highs].tolist()
        errors.append([abs(values[0] / len(rows) - 1), (highs[0] - lows[0]) / len(rows)])
    assert 0.8 < np.mean(held) < 0.995
    assert np.all(np.median(errors, axis=0) < [0.03, 0.15])


@pytest.mark.filterwarnings("ignore:(No row has|The sketch does not count every value)")
def test_any_query_gives_ordered_ends_that_are_equal_only_if_true(sketch):
    rng, frame = np.random.default_rng(1), FRAME.replace("o'range", "(other)")
    for _ in range(25):
        sql, where, keys, functions = random_query(frame, rng)
        truths = true_groups(frame, where, keys)
        answer = sc.query(sketch, sql)
        assert sc.Answer.model_validate_json(answer.model_dump_json()) == answer
        for row in answer.rows[:4]:
            rows = truths.get(tuple(row[: len(keys)]), frame[:0])
            figures = np.reshape(row[len(keys) :], (-1, 3))
            for (value, low, high), function in zip(figures, functions, strict=True):
                if value is not None:
                    assert low <= value <= high, sql
                    assert low < high or value == pytest.approx(function(rows)), sql


def test_values_that_are_not_counted_apart_get_an_interval_that_allows_for_that(sketch):
    others = (FRAME.colour == "o'range").sum()
    ((_, low, high),) = sc.query(sketch, "SELECT count(*) FROM t WHERE colour = 'o''range'").rows
    assert (low, high) == (0, others)
    groups = sc.query(sketch, "SELECT colour, count(*) FROM t GROUP BY 1").rows
    assert ["(other)", others, others, others] in groups
    ((_, low, high),) = sc.query(sketch, f"SELECT count(*) WHERE size = {FRAME['size'][0]}").rows
    assert low <= 1 <= high < 100


def test_a_group_that_the_coreset_lacks_is_listed_with_its_limits(sketch, monkeypatch):
    decoded = borrowing.decode_both(sketch, grouped=True)
    east = sketch.spec.encoding.names.index("site=east")
    without = [points.take(points.points[:, east] < 0.5) for points in decoded]
    monkeypatch.setattr(borrowing, "decode_both", lambda *_, **__: without)
    copy = sc.Sketch.from_bytes(sketch.to_bytes())
    table = sc.query(copy, "SELECT site, count(*) n, median(size) m FROM t GROUP BY 1").to_pandas()
    row, rows = table.set_index("site").loc["east"], FRAME[FRAME.site == "east"]
    assert row.n == len(rows)
    assert row.m_low <= min(row.m, rows["size"].median()) <= max(row.m, row.m_low) <= row.m_high


def test_no_figure_rests_on_too_few_rows(sketch):
    east = FRAME[FRAME.site == "east"]
    sql = "SELECT site, count(*) AS n, avg(price) AS p FROM t GROUP BY site"
    with pytest.warns(sc.SketchWarning, match="fewer than"):
        assert sc.query(sketch, sql, min_rows=len(east)).rows[0][3:] == [
            len(east),
            None,
            None,
            None,
        ]
        assert [row[0] for row in sc.query(sketch, sql, min_rows=len(east) + 1).rows] == [
            "north",
            "south",
        ]
    # An empty selection is refused too, or a refusal would show that some row exists.
    for where in ("size > 100", "size > 2.5 AND rain > 1.234 AND start > 20"):
        with pytest.raises(sc.TaskError, match="fewer than the 30 rows"):
            sc.query(sketch, f"SELECT avg(price) FROM t WHERE {where}", min_rows=30)


def test_a_private_release_has_no_exact_figure():
    frame = shop(20_000)[["hour", "site"]].dropna()
    spec = sc.Spec.from_ranges({"hour": (0, 7)}, levels={"site": frame.site.unique()}, size=16)
    sql = "SELECT site, count(*) AS n, avg(hour) AS h FROM t WHERE hour > 2 GROUP BY site"
    answer = sc.query(sc.release(frame, spec, epsilon=3), sql)
    truth = frame[frame.hour > 2].groupby("site").hour.agg(n="size", h="mean")
    table = answer.to_pandas().set_index("site").loc[truth.index]
    assert answer.kind == "noisy"
    assert (table.n_low < table.n_high).all() and (table.h_low < table.h_high).all()
    pd.testing.assert_frame_equal(table[["n", "h"]], truth, rtol=0.1)


def test_columns_that_are_often_equal_get_intervals_that_hold_and_a_level_its_spelling():
    rng = np.random.default_rng(0)
    fine = rng.lognormal(4, 1, 4000).round()
    gaps = rng.choice([0, 1, -1], 4000, p=[0.4, 0.55, 0.05]) * rng.exponential(9, 4000).round()
    rows = pd.DataFrame({"a": fine, "b": fine + gaps, "sex": ["Male", "Female"] * 2000})
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, all_columns=True, size=64))
    for sign in ("<", "<=", ">", ">=", "="):
        ((_, low, high),) = sc.query(sketch, f"SELECT count(*) FROM t WHERE a {sign} b").rows
        assert low <= rows.eval(f"a {'==' if sign == '=' else sign} b").sum() <= high
    with pytest.warns(sc.SketchWarning, match="Did you mean 'Male'"):
        sc.query(sketch, "SELECT count(*) FROM t WHERE sex = 'male'")


def asked(rows, sql, **options):
    spec = sc.Spec.from_data(rows, all_columns=True, size=128, **options)
    return sc.query(sc.sketch(rows, spec), sql).to_pandas()


@pytest.mark.parametrize("extremes", [True, False])
@pytest.mark.parametrize("test", ["volt >= 3.3", "volt == 3.28", "volt < 3.29", "volt > 3.1"])
def test_a_number_means_what_it_does_in_pandas_for_a_float32_column(test, extremes):
    volt = (3.3 - np.random.default_rng(0).exponential(0.05, 5000)).round(2)
    rows = pd.DataFrame({"volt": volt.astype("float32")})
    (answer,) = asked(rows, f"SELECT count(*) FROM t WHERE {test}", extremes=extremes).to_numpy()
    assert answer.tolist() == [pd.DataFrame({"volt": volt}).eval(test).sum()] * 3


@pytest.mark.parametrize("free_from", [30, 50, 75])
def test_a_rule_inside_a_coarse_bin_is_within_the_interval(free_from):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"total": rng.lognormal(3.5, 1, 20_000), "other": rng.normal(size=20_000)})
    rows["shipping"] = 4.95 * (rows.total < free_from)
    sql = f"SELECT count(*) AS n FROM t WHERE total >= {free_from} AND shipping > 0 AND other < 1"
    answer = asked(rows, sql)
    assert answer.n_low[0] == 0
    assert answer.n_high[0] < len(rows) / 10


def test_a_groups_maximum_is_not_taken_from_another_groups_tail():
    rng = np.random.default_rng(0)
    scales = pd.Series({"a": 1, "b": 3, "c": 100, "d": 200, "e": 10_000})
    kind = rng.choice(scales.index, 20_000, p=[0.6, 0.39, 0.004, 0.004, 0.002])
    rows = pd.DataFrame(
        {"kind": kind, "total": scales[kind].to_numpy() * rng.lognormal(size=20_000)}
    )
    answer = asked(rows, "SELECT kind, max(total) AS m FROM t GROUP BY kind").set_index("kind")
    assert rows.groupby("kind").total.max().between(answer.m_low, answer.m_high).all()

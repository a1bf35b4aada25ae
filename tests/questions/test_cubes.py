"""Named questions are exact against DuckDB, wherever their sketches go."""

from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.sketching import departure
from tests.questions.tables import shop

FRAME = shop(3000).assign(
    when=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(3000) * 77, "min"),
    units=np.random.default_rng(1).integers(0, 400, 3000),
    user=[f"u{n % 1100}" for n in range(3000)],
)
QUESTIONS = [
    "SELECT colour, site, paid, count(*) n FROM t GROUP BY ALL",
    "SELECT colour, paid, avg(price) a, stddev(size) s, max(rain) m FROM t GROUP BY ALL",
    "SELECT site, sum(price) s, min(size) m FROM t WHERE size > 0.123 OR rain = 0 GROUP BY site",
    "SELECT floor(start / 7) k, paid, avg(price - hour) a FROM t GROUP BY ALL",
    "SELECT hour, avg(CASE WHEN price < 21.7 THEN rain ELSE 0 END) a FROM t GROUP BY hour",
    "SELECT paid, median(units) m, count(DISTINCT hour) h FROM t WHERE site <> 'east' GROUP BY 1",
    "SELECT units, count(price) n FROM t WHERE paid = 'no' GROUP BY units",
    """SELECT dayofyear("when") d, avg(size) a FROM t WHERE paid = 'no' GROUP BY d""",
    "SELECT count(*) n FROM t WHERE rain BETWEEN 1.01 AND 2.02",
]


def assert_exact(sketch, rows, sql):
    answer, truth = sc.query(sketch, sql), duckdb.query_df(rows, "t", sql).df()
    keys = [name for name in truth if name not in answer.figures] or list(truth)
    assert answer.kind == "exact", sql
    given, truth = (
        each[list(truth)].sort_values(keys).reset_index(drop=True).fillna(np.nan)
        for each in (answer.to_pandas(), truth.astype(object))
    )
    pd.testing.assert_frame_equal(given, truth.infer_objects(), check_dtype=False, rtol=1e-9)


@pytest.fixture(scope="module")
def spec():
    return sc.Spec.from_data(FRAME, size=16, questions=QUESTIONS)


@pytest.mark.parametrize("options", [{}, {"by": "site", "log": ["price"], "missing": "fill"}])
def test_named_questions_are_exact_after_merging_stored_parts(options):
    spec = sc.Spec.from_json(
        sc.Spec.from_data(FRAME, size=16, questions=QUESTIONS, **options).to_json()
    )
    parts = (sc.sketch(FRAME[start:stop], spec) for start, stop in ((0, 1), (1, 900), (900, None)))
    total = sc.merge(sc.Sketch.from_bytes(each.to_bytes()) for each in parts)
    for sql in QUESTIONS:
        assert_exact(sc.Sketch.from_bytes(total.to_bytes()), FRAME, sql)
    assert sc.Sketch.from_bytes(total.timeless.to_bytes()).spec.cubes == spec.cubes[:-1]


def test_cubes_follow_new_levels_columns_and_names(spec):
    later = shop(500, seed=1).assign(colour="blue", more=1.5, when=FRAME.when[:500], units=7)
    wider = spec.extend(later).rename({"price": "cost"})
    total = sc.sketch(FRAME, spec) + sc.sketch(later, wider)
    rows = pd.concat([FRAME, later]).rename(columns={"price": "cost"})
    for sql in QUESTIONS[:3]:
        assert_exact(sc.Sketch.from_bytes(total.to_bytes()), rows, sql.replace("price", "cost"))


@pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")
def test_rows_from_before_their_level_came_are_not_counted_as_lacking_it():
    spec = sc.Spec.from_data(FRAME[FRAME.colour != "green"], size=16, questions=QUESTIONS[:1])
    total = sc.sketch(FRAME, spec) + sc.sketch(FRAME, spec.extend(FRAME))
    sql = "SELECT count(*) n FROM t WHERE colour = 'green' AND site = 'east' AND paid = 'no'"
    ((_, low, high),) = sc.query(total, sql).rows
    assert low < 2 * duckdb.query_df(FRAME, "t", sql).fetchall()[0][0] <= high


def test_a_release_has_no_cubes_and_nor_has_a_merge_with_one():
    levels = {"site": ["north", "south", "east"], "paid": ["yes", "no"]}
    sql = "SELECT site, paid, avg(size) a FROM t WHERE size > 0.123 GROUP BY ALL"
    spec = sc.Spec.from_ranges({"size": (-5, 6)}, levels=levels, size=16, questions=sql)
    plain, private = sc.sketch(FRAME, spec), sc.release(FRAME, spec, epsilon=1)
    assert_exact(plain, FRAME, sql)
    for sketch in (private, plain + private):
        assert b"cube_cells" not in sketch.to_bytes()
        assert sc.Sketch.from_bytes(sketch.to_bytes()).pooled.cubes is None


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT median(size) FROM t", '"size" has too many values'),
        ("SELECT count(*) FROM t WHERE size > rain", "only the rows can settle"),
        ("SELECT avg(size * rain) FROM t", "avg of an expression"),
        ("SELECT paid, corr(size, rain) FROM t GROUP BY 1", "a correlation is kept only"),
        ("SELECT count(*) FROM t GROUP BY user", '"user" has many values'),
        ("SELECT count(*) FROM t GROUP BY units, floor(start), site", "a cell for each row"),
    ],
)
def test_a_question_that_cannot_be_exact_says_why(sql, reason):
    with pytest.warns(sc.SketchWarning, match=f"will not be exact: .*{reason}") as caught:
        sc.Spec.from_data(FRAME, size=16, questions=[sql])
    assert caught[0].filename == __file__


def test_a_question_that_cannot_be_asked_is_refused():
    with pytest.raises(sc.SpecError, match=r"cannot be asked.*prize"):
        sc.Spec.from_data(FRAME, size=16, questions=["SELECT avg(prize) FROM t"])


@pytest.mark.parametrize("change", ["a row more", "another level", "a cell twice", "scatter"])
def test_a_file_whose_cubes_no_rows_could_give_is_refused(spec, change):
    sketch = sc.sketch(FRAME, spec)
    cubes = sketch.pooled.cubes
    entries, figures = cubes.entries.copy(), cubes.figures.copy()
    figures[0, 0] += change == "a row more"
    entries[0] -= change == "another level"
    entries[-1] = entries[-1 - (change == "a cell twice")]
    figures[2] -= 1e9 * (change == "scatter")
    sums = replace(sketch.pooled, cubes=replace(cubes, entries=entries, figures=figures))
    with pytest.raises(sc.SketchFileError, match="cube"):
        sc.Sketch.from_bytes(replace(sketch, parts={"": sums}).to_bytes())


def parity(count=20_000):
    """No pair of a, b and c tells anything, and any two give the third. So do a, d and x."""
    rng = np.random.default_rng(0)
    a, b, d, e = rng.integers(4, size=(4, count))
    labels = np.array([*"wxyz"])[np.column_stack([a, b, (a + b) % 4, d, e])]
    return pd.DataFrame(labels, columns=[*"abcde"]).assign(x=(a + d) % 4 + rng.random(count))


def test_the_triples_that_depart_from_their_pairs_are_measured_and_kept():
    rows = parity()
    spec = sc.Spec.from_data(rows, size=16)
    assert departure(spec.departures, (0, 1, 2)) == departure(spec.departures, (0, 3, 5)) == 1
    assert departure(spec.departures, (0, 1, 4)) == departure(spec.departures, (1, 4, 5)) == 0
    sketch = sc.sketch(rows, spec)
    assert_exact(sketch, rows, "SELECT a, b, c, count(*) n FROM t GROUP BY ALL")
    assert_exact(sketch, rows, "SELECT a, d, avg(x) m FROM t GROUP BY ALL")
    assert not sc.Spec.from_data(rows, size=16, extremes=False).cubes


@pytest.mark.filterwarnings("ignore:Most of these groups")
def test_intervals_widen_for_the_triples_that_depart_or_were_not_measured():
    rows = parity()
    measured = sc.Spec.from_data(rows, size=16, extremes=False)
    unmeasured = sc.Spec.from_json(
        measured.copy_with(departures="").model_dump_json(exclude={"fingerprint"})
    )

    def counts(sketch, keys):
        sql = f"SELECT {', '.join(keys)}, count(*) n FROM t GROUP BY ALL"
        given = sc.query(sketch, sql).to_pandas().set_index([*keys])
        truth = rows.value_counts([*keys]).reindex(given.index, fill_value=0)
        return truth.between(given.n_low, given.n_high).mean(), (given.n_high - given.n_low).mean()

    sketch = sc.sketch(rows, measured)
    (held, _), (held_apart, narrow) = counts(sketch, "abc"), counts(sketch, "abe")
    assert min(held, held_apart) > 0.85
    assert counts(sc.sketch(rows, unmeasured), "abe")[1] > 2 * narrow

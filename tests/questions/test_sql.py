import re

import pytest

import sketchcore as sc
from tests.questions.tables import shop, sketch_of

FRAME = shop(400)
SKETCH = sketch_of(FRAME)
REFUSED = {
    "": "empty",
    "DROP TABLE t": '"DROP"',
    "WITH u AS (SELECT 1) SELECT count(*) FROM u": '"WITH"',
    "SELECT count(*) FROM t; SELECT 1": "more than one statement",
    "SELECT * FROM t": "* outside count(*)",
    "SELECT size FROM t": '"size" must be in GROUP BY',
    "SELECT FROM t": "selects from 1 to",
    "SELECT DISTINCT site FROM t GROUP BY site": "DISTINCT",
    "SELECT avg(size) OVER () FROM t": "must be in GROUP BY",
    "SELECT variance(size) FROM t": "the function variance",
    "SELECT max(size, 2) FROM t": "MAX(size, 2)",
    "SELECT count(size, price) FROM t": "COUNT(size, price)",
    "SELECT corr(size) FROM t": "not valid SQL",
    "SELECT quantile(size, 90) FROM t": "from 0 to 1",
    "SELECT avg(site) FROM t": '"site" is a category',
    "SELECT avg(prize) FROM t": 'Did you mean "price"?',
    "SELECT avg(size) AS a, min(size) AS a_low FROM t": 'two columns "a_low"',
    "SELECT count(*) INTO u FROM t": "INTO",
    "SELECT count(*) FROM t JOIN u ON a = b": "JOIN",
    "SELECT count(*) FROM t, u": "JOIN",
    "SELECT count(*) FROM read_csv('rows.csv')": "the function read_csv",
    "SELECT count(*) FROM t TABLESAMPLE (10 PERCENT)": "SAMPLE",
    "SELECT count(*) FROM t UNION SELECT 1": "UNION",
    "SELECT count(*) FROM t WHERE size > (SELECT 1)": "a subquery",
    "SELECT count(*) FROM t WHERE size > avg(size)": "an aggregate here",
    "SELECT count(*) FROM t WHERE size BETWEEN SYMMETRIC 2 AND 1": "SYMMETRIC",
    "SELECT count(*) FROM t WHERE size": "does not hold true and false",
    "SELECT count(*) FROM t WHERE size > 'big'": "holds numbers",
    "SELECT count(*) FROM t WHERE size > 1e999": "not a finite number",
    "SELECT count(*) FROM t WHERE site > 3": "holds text",
    "SELECT count(*) FROM t WHERE site = size": "Could not convert",
    'SELECT count(*) FROM t WHERE site = "north"': "single quotes",
    "SELECT count(*) FROM t WHERE site = 'north": "Close its quotes",
    "SELECT count(*) FROM t GROUP BY size": "floor(size / 10)",
    "SELECT count(*) FROM t GROUP BY site, paid, hour, colour, size > 1": "more than 4",
    "SELECT count(*) FROM t GROUP BY ROLLUP (site)": "ROLLUP",
    "SELECT count(*) FROM t GROUP BY 2": "no item at position 2",
    "SELECT count(*) FROM t LIMIT 10 PERCENT": "LIMIT",
    "SELECT count(*) FROM t" + " " * 10_000: "the limit is 10,000",
    "SELECT count(*) FROM t WHERE " + "(" * 17 + "size > 1" + ")" * 17: "16 levels",
    "SELECT count(*) FROM t WHERE " + "size > " + "- " * 2000 + "1": "nested too deeply",
    "SELECT count(*) FROM t WHERE " + " OR ".join(["size > 1"] * 65): "more than 64 conditions",
    "SELECT " + "date(" * 15 + "size" + ")" * 15: "nested functions",
    "SELECT " + "CASE WHEN size > 1 THEN " * 9 + "1" + " END" * 9: "nested functions",
    "SELECT sum(DISTINCT size) FROM t": "DISTINCT",
    "SELECT sum(size // 2) FROM t": "floor(a / b)",
    "SELECT sum(max(size)) FROM t": "an aggregate here",
    "SELECT sum(upper(site)) FROM t": "whose values are numbers",
    "SELECT count(DISTINCT round(size * price)) FROM t": "does not count these values apart",
    "SELECT max(length(read_text('/etc/hostname'))) FROM t": "the function read_text",
    "SELECT getenv('HOME'), count(*) FROM t": "the function getenv",
    "SELECT current_setting('threads'), count(*) FROM t": "the function current_setting",
    "SELECT repeat(site, 1000000000) FROM t GROUP BY 1": "the function repeat",
    "SELECT replace(site, 'n', 'nnnnnnnnn') FROM t GROUP BY 1": "at most four characters",
    "SELECT count(*) FROM t WHERE site LIKE '%a%a%a%a%a'": "at most four %",
    "SELECT date_part('year''); DROP TABLE t; --', now()), count(*)": "cannot have `",
    "SELECT count(*) * $1 FROM t": "a parameter",
    "SELECT count(*)::JSON FROM t": "JSON",
    "SELECT count(*) a, " + ", ".join(f"{'a' * n} + {'a' * n} a{'a' * n}" for n in range(1, 30)): (
        "name each other"
    ),
}


@pytest.mark.parametrize("sql", REFUSED, ids=lambda sql: sql[-40:])
def test_anything_outside_the_subset_is_refused_by_name(sql):
    with pytest.raises(sc.TaskError, match=re.escape(REFUSED[sql])):
        sc.query(SKETCH, sql)


@pytest.mark.parametrize(
    "sql",
    [
        'select SITE as s, COUNT(1) n from "any table" where "Hour" >= 4 group by s;',
        "SELECT u.site s, count(*) n FROM db.t AS u WHERE NOT (u.hour < 4) GROUP BY 1 -- late",
        "SELECT site s, count(hour) n FROM t WHERE -1 < hour AND 3.5 < hour GROUP BY site, site",
        "SELECT site s, count(*) n FROM t WHERE 1 = 1 AND hour IN (4, 5, '6', 7) GROUP BY site",
    ],
)
def test_spellings_of_one_query_get_one_answer(sql):
    table = sc.query(SKETCH, sql).to_pandas().set_index("s")
    assert table.n.to_dict() == FRAME[FRAME.hour >= 4].site.value_counts().to_dict()


def test_booleans_numbered_levels_and_odd_names_compare_as_in_the_table():
    frame = FRAME.assign(paid=FRAME.paid == "yes", month=FRAME.index % 12 + 1)
    frame = frame.rename(columns={"rain": "PM2.5"})
    spec = sc.Spec.from_data(frame, ["PM2.5", "paid"], by="month", categories=["paid"], size=8)
    sketch = sc.sketch(frame, spec)
    for where, chosen in {
        "paid": frame.paid,
        "NOT paid": ~frame.paid,
        "paid = FALSE AND month > 9": ~frame.paid & (frame.month > 9),
        "month IN (2, '10', 11.0)": frame.month.isin([2, 10, 11]),
        'PM2.5 > 0 AND "PM2.5" >= 0': frame["PM2.5"] > 0,
    }.items():
        assert sc.query(sketch, f"SELECT count(*) FROM t WHERE {where}").rows == [
            [chosen.sum()] * 3
        ]
    months = sc.query(sketch, "SELECT month FROM t GROUP BY month ORDER BY month DESC LIMIT 4")
    assert months.rows == [[12], [11], [10], [9]]


def test_groups_are_sorted_and_limited():
    sql = "SELECT colour, count(*) AS n FROM t GROUP BY colour"
    counts = FRAME.colour.value_counts(dropna=False)
    assert [row[0] for row in sc.query(SKETCH, sql).rows] == ["green", "o'range", "red", None]
    assert sc.query(SKETCH, f"{sql} ORDER BY 1 DESC NULLS FIRST").rows[0][0] is None
    largest = sc.query(SKETCH, f"{sql} ORDER BY n DESC LIMIT 2").to_pandas()
    assert largest.n.tolist() == counts[:2].tolist()
    by_size = sc.query(SKETCH, "SELECT site FROM t GROUP BY site ORDER BY avg(size)").to_pandas()
    assert (
        by_size.site.tolist() == FRAME.groupby("site")["size"].mean().sort_values().index.tolist()
    )

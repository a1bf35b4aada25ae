"""Generated SQL on a sketch and on its sites and days, held against DuckDB on the rows."""

import math
import re
from datetime import date
from functools import cache, partial

import duckdb
import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.questions import Strata, Stratum

ZONE = "Europe/Paris"
pytestmark = pytest.mark.filterwarnings(
    "ignore:(Most of these groups|The sketch does not count|The first|HAVING may|Values of)"
)


def sales(count=6000):
    """Ten days across a change of the clocks and of the month. The third is unlike the others."""
    rng = np.random.default_rng(0)
    sold = pd.Timestamp("2024-03-26", tz=ZONE) + pd.to_timedelta(rng.integers(239, size=count), "h")
    kind = rng.choice(["tea", "coffee", "cake", None], count, p=[0.4, 0.3, 0.25, 0.05])
    price = (rng.gamma(3, 2, count) + 20 * (sold.day == 28)).round(2)
    return pd.DataFrame(
        {
            "site": rng.choice(["north", "south", "west"], count),
            "sold": sold,
            "day": sold.day,
            "kind": kind,
            "till": rng.choice(["a1", "a2", "b1"], count),
            "items": rng.integers(1, 7, count),
            "price": price,
            "tip": np.where(kind == "cake", np.nan, rng.normal(0.1 * price, 1).round(1)),
            "card": [f"c{number}" for number in rng.zipf(1.08, count) % 3000],
        }
    )


ROWS = sales()


@cache
def collection(*columns):
    table = ROWS.drop(columns="site")
    spec = sc.Spec.from_data(table, list(columns) or None, size=64)
    periods = [
        Stratum(site, day.timestamp(), (day + pd.DateOffset(days=1)).timestamp(), lambda s=own: s)
        for (day, site), rows in table.groupby([ROWS.sold.dt.normalize(), ROWS.site])
        for own in [sc.sketch(rows, spec)]
    ]
    sites = [
        Stratum(site, 0, 0, partial(sc.sketch, rows, spec))
        for site, rows in table.groupby(ROWS.site)
    ]
    return sc.sketch(table, spec), Strata(sites, periods, "sold", ZONE)


def ask(sql, *columns):
    sketch, strata = collection(*columns)
    return sc.query(sketch, sql, strata=strata)


def truth(sql):
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(f"SET TimeZone = '{ZONE}'")
        database.register("t", ROWS)
        table = database.sql(sql).to_arrow_table()
    return [list(map(plain, row.values())) for row in table.to_pylist()]


def plain(value):
    if isinstance(value, date):
        return str(value)
    if value is None or isinstance(value, str | bool):
        return value
    return float(value) if math.isfinite(value) else None


def values(answer):
    places = [at for at, name in enumerate(answer.columns) if not name.endswith(("_low", "_high"))]
    return [[row[at] for at in places] for row in answer.rows]


EXACT = [
    "SELECT site, sold::DATE, count(*), avg(price) FROM t GROUP BY ALL ORDER BY 1, 2",
    "SELECT date_trunc('month', sold) m, kind, sum(price) FROM t GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT day, max(price) FROM t WHERE site <> 'west' GROUP BY 1 ORDER BY 2 DESC LIMIT 3",
    "SELECT strftime(sold, '%a %d'), avg(tip) FROM t WHERE till LIKE 'a%' GROUP BY 1 ORDER BY 1",
    "SELECT dayname(sold) d, count(tip) FROM t WHERE sold >= '2024-03-31' GROUP BY d ORDER BY d",
    "SELECT count(*) FROM t WHERE sold < DATE '2024-03-26' + INTERVAL 3 DAY AND kind = 'tea'",
    "SELECT site, day, till, kind, count(*) FROM t GROUP BY 1, 2, 3, 4 ORDER BY ALL",
    "SELECT upper(left(till, 1)) || '-' || kind, count(*) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT kind, round(100 * count(*) / sum(count(*)) OVER (), 1) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT day, sum(sum(items)) OVER (ORDER BY day) FROM t GROUP BY day ORDER BY day",
    "SELECT till, count(*) n FROM t GROUP BY 1 HAVING n > 1990 ORDER BY n DESC, 1 LIMIT 5 OFFSET 1",
    "SELECT till, avg(CASE WHEN items > 3 THEN 1 ELSE 0 END) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT sum(CASE WHEN kind = 'tea' THEN 2 * price ELSE 0 END), avg(price - tip) FROM t",
    "SELECT items % 2 odd, count(*) FILTER (WHERE kind IS NULL) FROM t GROUP BY odd ORDER BY 1",
    "SELECT till, count(DISTINCT kind), count(DISTINCT day) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT site, count(DISTINCT card), count(card) FROM t GROUP BY 1 ORDER BY 1",
    "SELECT card, count(*) n FROM t WHERE site = 'west' GROUP BY 1 ORDER BY n DESC LIMIT 3",
    "SELECT DISTINCT till, kind FROM t WHERE day = 26 ORDER BY ALL",
    "SELECT percentile_cont(0.25) WITHIN GROUP (ORDER BY items DESC) FROM t",
    "SELECT kind, avg(tip) FROM t WHERE day = 28 GROUP BY 1 ORDER BY 2 DESC",
]


@pytest.mark.parametrize("sql", EXACT, ids=lambda sql: sql[7:47])
def test_what_follows_sites_days_and_levels_is_exact(sql):
    answer, wanted = ask(sql), truth(sql)
    assert (answer.kind, answer.maybe_empty) == ("exact", [])
    assert values(answer) == [pytest.approx(row) for row in wanted]
    assert answer.certain_ranks in (None, len(wanted))


def test_constants_and_spans_of_time_are_figures():
    answer = ask("SELECT corr(price, 1), max(sold) - min(sold) FROM t")
    assert values(answer) == [[None, "9 days, 23:00:00"]]  # On the wall clock, as in DuckDB.


def test_periods_stand_in_for_a_time_that_was_not_sketched():
    sql = "SELECT date_trunc('week', sold), avg(price) FROM t GROUP BY 1 ORDER BY 1"
    assert values(ask(sql, "price")) == [pytest.approx(row) for row in truth(sql)]
    sql = "SELECT count(*) FROM t WHERE sold > '2024-03-28 18:00'"
    ((_, low, high),), ((count,),) = ask(sql, "price").rows, truth(sql)
    assert low < count < high <= low + (ROWS.day == 28).sum()
    with pytest.raises(sc.TaskError, match="not measured"):
        ask("SELECT max(sold) FROM t", "price")


def test_no_rank_goes_to_other_values_or_to_an_average_of_no_rows():
    spec = sc.Spec.from_data(ROWS[ROWS.kind != "tea"], ["kind", "till", "tip", "price"], size=64)
    with pytest.warns(sc.SketchWarning, match="not levels"):
        sketch = sc.sketch(ROWS, spec)
    answer = sc.query(sketch, "SELECT kind, count(*) n FROM t GROUP BY 1 ORDER BY n DESC")
    assert ([row[0] for row in answer.rows], answer.certain_ranks) == (
        ["coffee", "cake", None, "(other)"],
        0,
    )
    sql = "SELECT kind, till, avg(tip) a FROM t WHERE price > 4 GROUP BY 1, 2 ORDER BY a DESC"
    assert {row[2] for row in sc.query(sketch, sql).rows if row[0] == "cake"} == {None}


KEYS = ["site", "kind", "till", "day", "items > 2", "floor(price / 10)", "round(tip / 4)"]
KEYS += ["month(sold)", "isodow(sold)", "coalesce(kind, till)", "CAST(price / 20 AS INT)"]
KEYS += ["CASE WHEN price < 5 THEN 'low' WHEN items = 1 THEN till END", "hour(sold) >= 12"]
TESTS = ["kind <> 'tea'", "length(kind) > 3", "price * 2 > 9", "abs(tip) < 1", "price > 4 * tip"]
TESTS += ["site IN ('north', 'west')", "day(sold) BETWEEN 27 AND 30", "items * items <= 9"]
TESTS += ["sold > '2024-03-31 02:30:00+00'", "tip IS DISTINCT FROM 0", "ln(price) >= 1"]
TESTS += ["nullif(items, 2) IS NULL", "kind ILIKE 'C%E'", "price - tip > 5", "-price < -7.5"]
NUMBERS = ["price", "tip", "items", "1 - 2 * tip", "price * items", "price + tip", "items / 0"]
NUMBERS += ["length(kind)", "coalesce(tip, 0)", "least(price, 5)", "(items > 4)::INT", "day"]


def generated(rng):
    def test():
        first, second = rng.choice(TESTS, 2)
        forms = [first, first, f"NOT ({first})", f"{first} OR {second}", f"{first} AND {second}"]
        return rng.choice(forms)

    x, keys = rng.choice(NUMBERS), rng.choice(KEYS, rng.choice([0, 1, 1, 2]), replace=False)
    figures = [f"{name}({x})" for name in ("count", "sum", "avg", "min", "max", "median", "stddev")]
    figures += [f"avg({x}) FILTER (WHERE {test()})", f"sum(CASE WHEN {test()} THEN {x} ELSE 1 END)"]
    figures += [f"sum({x}) / count(*)", "count(*) / sum(count(*)) OVER ()", f"count_if({test()})"]
    figures += ["count(DISTINCT kind)", "rank() OVER (ORDER BY count(*))"]
    items = [*keys, *rng.choice(figures, 2, replace=False), "count(*)"]
    sql = f"SELECT {', '.join(f'{item} AS f{at}' for at, item in enumerate(items))} FROM t"
    sql += f" WHERE {test()}" * rng.integers(2) + " GROUP BY ALL" * bool(len(keys))
    return f"{sql} ORDER BY f{rng.integers(len(keys), len(items))} DESC", len(keys)


@pytest.mark.parametrize("seed", [10, 12])
def test_exact_figures_proved_groups_and_certain_ranks_are_duckdbs(seed):
    rng, exact, held = np.random.default_rng(seed), 0, []
    for _ in range(40):
        sql, keys = generated(rng)
        if ("/ 0" in sql and "stddev" in sql) or re.search(
            r"(CASE WHEN |count_if\()[^,]*site", sql
        ):
            continue  # DuckDB refuses the one, and a sketch the other unless it is exact.
        answer, rows = ask(sql), truth(sql)
        wanted = {tuple(row[:keys]): row[keys:] for row in rows}
        order = int(sql.split()[-2][1:]) - keys
        for at, row in enumerate(answer.rows):
            key = tuple(row[:keys])
            assert key in wanted or at in answer.maybe_empty, (sql, key)
            if at < answer.certain_ranks:
                assert wanted[key][order] == pytest.approx(rows[at][keys + order]), sql
            figures = zip(*[iter(row[keys:])] * 3, wanted.get(key, ()), strict=False)
            for value, low, high, true in figures:
                if value == low == high and (value is not None or answer.kind == "exact"):
                    exact += 1
                    assert value == pytest.approx(true, abs=1e-9), (sql, key)
                elif None not in (low, high, true):
                    held.append(low - 1e-9 <= true <= high + 1e-9)
    assert exact > 100
    assert np.mean(held) > 0.87


def test_intervals_allow_for_a_number_that_two_categories_settle():
    rng = np.random.default_rng(0)
    start, end = rng.integers(3, size=20_000), rng.integers(60, size=20_000)
    miles = rng.uniform(100, 2500, 60)[end] + rng.uniform(-40, 40, (3, 60))[start, end]
    rows = pd.DataFrame({"a": start, "b": end}).map("p{}".format).assign(miles=miles.round())
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=256))
    table = sc.query(sketch, "SELECT a, b, avg(miles) m FROM t GROUP BY a, b").to_pandas()
    true = rows.groupby(["a", "b"]).miles.mean().to_numpy()
    assert np.mean((table.m_low <= true) & (true <= table.m_high)) > 0.8


def test_an_answer_that_may_lack_groups_is_not_exact():
    with pytest.raises(sc.TaskError, match=r"count\(card\) - count\(DISTINCT card\)"):
        ask("SELECT card FROM t GROUP BY 1 HAVING count(*) > 1")
    assert ask("SELECT card, count(*) FROM t GROUP BY 1").kind == "estimate"
    spec = sc.Spec.from_data(ROWS[ROWS.till == "a1"], ["till", "price"], size=8)
    with pytest.warns(sc.SketchWarning, match="not levels"):
        sketch = sc.sketch(ROWS, spec)
    assert sc.query(sketch, "SELECT till FROM t GROUP BY 1 HAVING count(*) < 3000").kind != "exact"


@pytest.mark.filterwarnings("ignore:.*mostly privacy noise")
def test_private_sites_that_differ_keep_their_own_figures_and_gaps():
    rng = np.random.default_rng(0)
    tables = {
        site: pd.DataFrame({"age": rng.normal(age, 8, count), "seen": ROWS.sold[:count]})
        for site, age, count in (("north", 45, 3000), ("east", 65, 1500))
    }
    spec = sc.Spec.from_summaries(map(sc.summarize, tables.values()), size=64)
    tables["east"]["bmi"] = rng.normal(27, 3, 1500)
    specs = {"north": spec, "east": spec.extend(sc.summarize(tables["east"]))}
    own = {s: sc.release(t, specs[s], epsilon=8).under(specs["east"]) for s, t in tables.items()}
    sites = [Stratum(site, 0, 0, lambda each=each: each) for site, each in own.items()]
    ask = partial(sc.query, sc.merge(own.values()), strata=Strata(sites, sites))
    answer = ask("SELECT site, avg(age) age, avg(bmi) bmi, count(bmi) n FROM t GROUP BY 1")
    east, north = answer.to_pandas().itertuples()
    assert (east.age, north.age) == pytest.approx(
        [t.age.mean() for t in tables.values()][::-1], abs=1
    )
    assert (north.n, math.isnan(north.bmi), answer.maybe_empty) == (0, True, [])
    assert {3, 4} <= {row[0] for row in ask("SELECT month(seen), count(*) GROUP BY 1").rows}


def test_the_periods_of_releases_settle_their_times():
    rows = ROWS[["sold", "price"]]
    spec, periods = sc.Spec.from_summaries([sc.summarize(rows)], size=16), []
    for day, own in rows.groupby(rows.sold.dt.normalize()):
        ends = day.timestamp(), (day + pd.DateOffset(days=1)).timestamp()
        periods.append(Stratum("a", *ends, partial(lambda s: s, sc.release(own, spec, epsilon=8))))
    total = sc.merge(each.sketch() for each in periods)
    sql = "SELECT date_trunc('month', sold), count(*) FROM t GROUP BY 1 ORDER BY 1"
    answer = sc.query(total, sql, strata=Strata(periods[:1], periods, "sold", ZONE))
    assert values(answer) == [[month, pytest.approx(n, rel=0.02)] for month, n in truth(sql)]

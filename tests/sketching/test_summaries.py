import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc

GOLDEN = Path(__file__).parents[1] / "golden"


def site(name, rows=2000, seed=0):
    """Return a site's rows, with a spike, a skewed column, an order, a boolean and an id."""
    rng = np.random.default_rng([seed, len(name)])
    start = rng.uniform(0, 1000, rows)
    return pd.DataFrame(
        {
            "rain": rng.lognormal(size=rows) * (rng.random(rows) < 0.3),
            "price": rng.lognormal(len(name), 1, rows),
            "start": start,
            "end": start + rng.exponential(5, rows),
            "month": rng.integers(1, 13, rows),
            "paid": rng.random(rows) < 0.4,
            "plan": rng.choice(["free", "pro", name], rows),
            "site": name,
            "note": [f"{name} {row}" for row in range(rows)],
            "row": np.arange(rows),
        }
    )


@pytest.fixture(scope="module")
def sites():
    return [site("east"), site("north", 3000)]


@pytest.fixture(scope="module")
def summaries(sites):
    return [sc.summarize(rows) for rows in sites]


def test_summaries_give_the_columns_and_levels_that_the_pooled_rows_would(sites, summaries):
    options = {"all_columns": True, "target": "price", "log": "price", "categories": "month"}
    spec = sc.Spec.from_summaries(summaries, size=16, **options)
    rows = pd.concat(sites)
    pooled = sc.Spec.from_data(rows, size=16, **options)
    assert (spec.coordinates, spec.target, spec.missing) == (pooled.coordinates, "price", "keep")
    assert spec.crosstabs.pairs == pooled.crosstabs.pairs
    assert (2, 3) in spec.crosstabs.orders
    assert spec.inputs[1].knee == pytest.approx(pooled.inputs[1].knee, rel=0.1)
    assert spec.scale[2] == pytest.approx(rows.start.std(ddof=0))
    np.testing.assert_allclose(spec.scale, pooled.scale, rtol=0.1)
    assert 0 in spec.crosstabs.bins[0].edges
    for at in (1, 2, 3):
        places = np.searchsorted(spec.crosstabs.bins[at].edges, rows.iloc[:, at])
        assert np.bincount(places).max() < 0.035 * len(rows)
    assert sum(sc.sketch(each, spec).count for each in sites) == 5000


def test_with_no_option_every_usable_column_is_taken_as_the_rows_have_it(sites):
    sites = [rows.assign(cost=rows.start.round(2)) for rows in sites]
    sites[1].loc[7, "end"] = np.nan
    summaries = [sc.summarize(rows) for rows in sites]
    spec = sc.Spec.from_summaries(summaries, size=16)
    pooled = sc.Spec.from_data(pd.concat(sites), size=16)
    assert (spec.version, spec.missing, spec.origin) == (3, "keep", "summaries")
    alike = {
        "name",
        "levels",
        "level_type",
        "integer",
        "decimals",
        "complete",
        "named",
        "as_printed",
    }
    assert [column.model_dump(include=alike) for column in spec.inputs] == [
        column.model_dump(include=alike) for column in pooled.inputs
    ]
    numbers = sc.Spec.from_summaries(summaries, size=16, all_columns=False)
    assert numbers.columns == ["rain", "price", "start", "end", "month", "paid", "row", "cost"]
    assert sc.Spec.from_summaries(summaries, columns=["plan"], size=16).columns == ["plan"]
    assert sc.Spec.from_summaries(summaries, size=16, crosstabs=False).crosstabs is None


@pytest.mark.parametrize(
    "others",
    [np.zeros(400), np.arange(400.0) % 5, np.random.default_rng(0).normal(5e4, 1e4, 400)],
    ids=["constant", "few values", "salaries"],
)
def test_a_lone_value_leaves_no_trace_in_a_mean_or_a_range(others):
    def described(value):
        summary = sc.summarize(pd.DataFrame({"x": np.append(others, value)}))
        return summary.model_dump(exclude={"correlations"})

    assert described(987_654) == described(1_234_567.5)
    if len(set(others)) < 10:
        assert described(2.25) == described(2.75)


def test_no_figure_is_a_value_that_under_ten_rows_have_however_sparse_the_column():
    rng = np.random.default_rng(0)
    for rows in (10, 19, 41, 100, 1000):
        shares = rng.integers(1, min(rows, 60), 60) / rows
        is_rare = rng.random((rows, 60)) < shares
        values = np.where(is_rare, rng.lognormal(size=(rows, 60)) * rng.choice([-1, 1], 60), 0)
        numbers = []
        text = sc.summarize(values).model_dump_json()
        json.loads(text, parse_float=lambda number, found=numbers: found.append(float(number)))
        assert not set(numbers) & set(values[is_rare])


def test_a_table_of_under_ten_rows_gives_only_names_and_kinds_and_can_take_part(summaries):
    summary = sc.summarize(site("tiny", 9))
    for column in summary.distributions:
        told = column.model_dump(exclude_defaults=True)
        told.pop("level_type", None)
        assert {name for name, value in told.items() if value} <= {"name", "kind", "present"}
    assert np.array_equal(summary.correlations, np.eye(10))
    assert "price" in sc.Spec.from_summaries([*summaries, summary], size=16).columns
    with pytest.raises(sc.SpecError, match="no site has 10 rows"):
        sc.Spec.from_summaries([summary])


@pytest.mark.parametrize("rows", [12, 40, 3000])
def test_a_summary_quotes_no_row_and_no_rare_level(rows):
    frame = site("east", rows)
    frame.loc[:8, "plan"], frame.loc[3, "price"] = "secret", 123456.789
    frame["sparse"] = np.where(frame.index == 5, 0.987654, np.nan)
    text, numbers = sc.summarize(frame).model_dump_json(), []
    json.loads(text, parse_float=lambda number: numbers.append(float(number)))
    values = frame[["rain", "price", "start", "end", "sparse"]].to_numpy()
    assert not set(numbers) & set(values[values > 0])
    assert "secret" not in text
    assert "east 1" not in text


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize("dead_first", [False, True])
def test_a_column_that_is_dead_at_one_site_empties_nothing(sites, as_csv, dead_first):
    live, dead = sites[0], sites[1].assign(rain=np.nan)
    summary = sc.summarize(io.BytesIO(dead.to_csv(index=False).encode()) if as_csv else dead)
    assert (summary.count, summary.columns[0]) == (3000, "price")
    both = [summary, sc.summarize(live)][:: 1 if dead_first else -1]
    kept = sc.Spec.from_summaries(both, size=16)
    assert (kept.columns[0], kept.inputs[0].complete) == ("rain", False)
    assert kept.centre[0] == pytest.approx(live.rain.mean(), rel=0.05)
    skipping = sc.Spec.from_summaries(both, missing="skip", size=16)
    assert "no value in summary" in skipping.left_out["rain"]
    assert sc.sketch(dead, kept).count == sc.sketch(dead, skipping).count == 3000


def test_columns_that_are_never_present_together_are_both_described():
    values = np.random.default_rng(0).normal(size=400)
    frame = pd.DataFrame({"a": values[:200]}).reindex(range(400)).assign(b=pd.Series(values)[200:])
    summary = sc.summarize(iter([frame[:200], frame[200:]]))
    assert summary.count == 400
    spec = sc.Spec.from_summaries([summary], missing="keep", size=16)
    assert [column.centre for column in spec.inputs] == pytest.approx(frame.mean().tolist())


def test_levels_are_spelled_as_the_file_spells_them(tmp_path):
    lines = [f"{row % 3:02},{row % 2 == 0},{row / 7}" for row in range(90)]
    (path := tmp_path / "rows.csv").write_text("\n".join(["code,flag,x", *lines]))
    spec = sc.Spec.from_summaries([sc.summarize(path)], categories="code", target="flag", size=16)
    assert [column.levels for column in spec.inputs] == [
        ("00", "01", "02"),
        ("false", "true"),
        None,
    ]


def test_a_stream_is_summarised_from_end_to_end_in_bounded_memory():
    def parts():
        for part in range(60):
            values = part + np.random.default_rng(part + 1).random(50_000)
            yield pd.DataFrame({"x": values, "late": pd.Categorical([part > 50]).repeat(50_000)})

    sc.summarize(next(parts()))
    tracemalloc.start()
    summary = sc.summarize(parts())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_000_000 * 8 / 2
    chances, quantiles = np.array(summary.distributions[0].quantiles).T
    np.testing.assert_allclose(quantiles, 60 * chances, atol=0.6)
    assert summary.distributions[1].levels["true"] == pytest.approx(0.15, abs=0.01)
    assert summary.mean[0] == pytest.approx(30, abs=0.3)
    assert summary.count == 3_000_000


def test_columns_that_cannot_be_described_do_not_stop_the_others():
    lines = [f"{row / 7},{row if row < 3 else ''},x,y" for row in range(40)]
    summary = sc.summarize("\n".join(["a,sparse,twin,twin", *lines]).encode())
    spec = sc.Spec.from_summaries([summary], size=16)
    assert (spec.columns, set(spec.left_out)) == (["a"], {"sparse", "twin"})
    assert "no values in 10 rows" in spec.left_out["sparse"]


def test_a_sentinel_stops_a_summary_and_the_spec_remembers_the_answer():
    values = np.random.default_rng(0).normal(5, 2, (20_000, 1))
    values[::500] = 999_999
    with pytest.raises(sc.DataError, match="999999"):
        sc.summarize(values)
    real = sc.summarize(values, read=sc.ReadOptions(not_na=999_999))
    assert sc.Spec.from_summaries([real], size=8).scale[0] == pytest.approx(2, rel=0.05)
    marked = sc.summarize(values, read=sc.ReadOptions(na=999_999, delimiter=";"))
    spec = sc.Spec.from_summaries([marked, sc.summarize(values[1:400])], size=8)
    assert spec.read == sc.ReadOptions(na=999_999)
    assert sc.release(values, spec, epsilon=1e4).missing == {"x0": 40}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "nope"}, 'lacks "nope"'),
        ({"categories": ["price"]}, 'text="price"'),
        ({"categories": ["note"]}, "10 rows"),
        ({"log": ["plan"]}, "no log scale"),
        ({"columns": ["month"], "by": "month"}, "both"),
        ({"public": True}, "public"),
    ],
)
def test_what_the_summaries_cannot_give_is_refused_by_cause(summaries, options, cause):
    with pytest.raises(sc.SpecError, match=cause):
        sc.Spec.from_summaries(summaries, **options)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda summary: summary.update(version=4), "upgrade"),
        (lambda summary: summary["correlations"].pop(), "do not match"),
        (lambda summary: summary["distributions"][1]["quantiles"].reverse(), "not in order"),
        (lambda summary: summary["distributions"][6]["levels"].update(more=0.5), "more than 1"),
    ],
)
def test_a_damaged_summary_is_refused(summaries, tmp_path, edit, cause):
    content = summaries[0].model_dump(mode="json")
    edit(content)
    (path := tmp_path / "summary.json").write_text(json.dumps(content))
    with pytest.raises(sc.SpecError, match=cause):
        sc.Summary.load(path)


def test_stored_summaries_of_every_version_make_one_spec():
    old, *newer = (sc.Summary.load(GOLDEN / f"v{at}" / "summary.json") for at in (1, 2, 3))
    stored = json.loads((GOLDEN / "v1" / "summary.json").read_text())
    assert (old.count, old.columns, old.mean) == (stored["count"], ["x", "y"], stored["mean"])
    assert old.distributions[1].deviation ** 2 == pytest.approx(stored["covariance"][1][1])
    assert (newer[0].count, newer[0].mean) == (600, pytest.approx(old.mean, rel=0.01))
    spec = sc.Spec.from_summaries([old, *newer], target="y", size=16)
    assert (spec.columns, spec.target, spec.crosstabs.pairs) == (["x", "y"], "y", ((0, 1),))
    for summary in newer:
        levels = [column.levels for column in sc.Spec.from_summaries([summary], size=16).inputs]
        assert levels == [None, None, ("p", "q"), ("a", "b")]

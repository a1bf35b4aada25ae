"""A sketch carried to an extension of its spec is the sketch of its rows under that spec."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.sketching import additions, extension

GOLDEN = Path(__file__).parents[1] / "golden"


def month_of(number, rows=400, seed=0, *, extra=(), plans=("basic", "plus")):
    rng = np.random.default_rng([number, seed])
    size = rng.gamma(3, size=rows).clip(max=8).round(1)
    frame = pd.DataFrame(
        {
            "month": number,
            "serial": 1000.0 * number + rng.integers(10, size=rows) * 100,
            "size": np.where(rng.random(rows) < 0.1, np.nan, size),
            "price": (size + rng.normal(size=rows) + number / 3).clip(0, 9).round(2),
            "plan": rng.choice(plans, rows),
            "site": rng.choice(["north", "south"], rows),
            "when": pd.Timestamp(2024, number, 1)
            + pd.to_timedelta(rng.integers(27 * 24, size=rows), "h"),
        }
    )
    new = {
        "weight": 50 + 10 * size + rng.standard_t(2, rows),
        "colour": rng.choice(["red", "blue", None], rows),
        "due": frame.when.dt.date,
        "order": [f"order {number}-{row}" for row in range(rows)],
    }
    return frame.assign(**{name: new[name] for name in extra})


def assert_same(ours, theirs):
    assert ours.spec.fingerprint == theirs.spec.fingerprint
    assert (ours.groups, ours.missing) == (theirs.groups, theirs.missing)
    assert ours.close_to(theirs)
    for a, b in zip(ours.parts.values(), theirs.parts.values(), strict=True):
        assert a.wide_bins == b.wide_bins == {}
        np.testing.assert_array_equal(a.target_sums, b.target_sums)
        np.testing.assert_array_equal(a.extent, b.extent)
        np.testing.assert_allclose(a.gap_squares, b.gap_squares, rtol=1e-9, atol=1e-7)
        assert [v.present for v in a.values or ()] == [v.present for v in b.values or ()]
        for name, field in vars(a.profile).items() if a.profile else ():
            np.testing.assert_allclose(field, getattr(b.profile, name), rtol=1e-9, atol=1e-4)
        assert a.shells.keys() == b.shells.keys()
        for shell, twin in zip(a.shells.values(), b.shells.values(), strict=True):
            np.testing.assert_allclose(shell.moments.mean, twin.moments.mean, atol=1e-9)
            np.testing.assert_allclose(shell.mean_features, twin.mean_features, atol=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_extending_and_sketching_commute_in_any_order(seed):
    rng = np.random.default_rng(seed)
    options = [
        {},
        {"by": "site", "target": "price"},
        {"target": "plan", "log": "size"},
        {"crosstabs": False, "missing": "fill"},
    ][seed % 4]
    tables = [month_of(6, seed=seed)]
    spec = sc.Spec.from_data(tables[0], size=16, **options)
    sketches, names = [sc.sketch(tables[0], spec)], {}
    for number in rng.permutation([2, 4, 5, 7, 8, 11])[:5].tolist():
        extra = rng.choice(["weight", "colour", "due", "order"], rng.integers(3), replace=False)
        rows = month_of(number, seed=seed, extra=extra, plans=["basic", f"plan {rng.integers(4)}"])
        if rng.random() < 0.3:
            rows = rows.drop(columns="serial")
        if rng.random() < 0.3 and not names:
            spec = spec.rename(names := {"size": "volume", "when": "sold"})
        tables.append(rows.rename(columns=names) if rng.random() < 0.5 else rows)
        spec = sc.Spec.from_json(spec.extend(tables[-1]).to_json())
        sketches.append(sc.Sketch.from_bytes(sc.sketch(tables[-1], spec).to_bytes()))
    # Any of them may have been retracted, and the rest merged in any order.
    for kept in (range(6), rng.permutation(6)[:3], [0]):
        merged = sc.merge(sketches[at] for at in rng.permutation(kept)).under(spec)
        assert_same(merged, sc.sketch([tables[at] for at in kept], spec))
        assert_same(sc.Sketch.from_bytes(merged.to_bytes()), merged)


def one_figure(sketch, sql):
    return sc.query(sketch, sql).rows[0]


def test_an_extension_names_what_it_adds_and_adds_nothing_twice():
    spec, later = (
        sc.Spec.from_data(month_of(1), size=16),
        month_of(2, extra=["weight"], plans=["pro"]),
    )
    assert spec.extend(month_of(1)) is spec
    wider = spec.extend(later.drop(columns="site"))
    assert additions(spec, wider) == [
        'bins for new values of "month"',
        'bins for new values of "serial"',
        'the level "pro" of "plan"',
        'missing values for the lost column "site"',
        'bins for new values of "when"',
        'the column "weight"',
    ]
    assert wider.extend(later) is wider
    total = sc.sketch(month_of(1), spec) + sc.sketch(later.drop(columns="site"), wider)
    assert total.missing["weight"] == total.missing["site"] == 400
    assert one_figure(total, "SELECT count(*) WHERE month = 2 AND plan = 'pro'") == [400] * 3
    assert one_figure(total, "SELECT avg(weight)") == pytest.approx([later.weight.mean()] * 3)


@pytest.mark.filterwarnings("ignore:The sketch has no cross-tabs")
@pytest.mark.parametrize("crosstabs", [True, False])
def test_intervals_allow_for_rows_that_were_other_before_their_level_came(crosstabs):
    spec = sc.Spec.from_data(month_of(1), size=16, crosstabs=crosstabs)
    early, late = (month_of(1, seed=seed, plans=["basic", "pro"]) for seed in (1, 2))
    with pytest.warns(sc.SketchWarning, match="extend the spec"):
        old = sc.sketch(early, spec)
    total = sc.Sketch.from_bytes((old + sc.sketch(late, spec.extend(late))).to_bytes())
    rows = pd.concat([early, late])
    basic, pro = rows.plan.value_counts()[["basic", "pro"]]
    assert one_figure(total, "SELECT count(*) WHERE plan = 'basic'") == [basic] * 3
    _, low, high = one_figure(total, "SELECT count(*) WHERE plan = 'pro'")
    assert (low <= (late.plan == "pro").sum(), high) == (True, pro)
    _, low, high = one_figure(total, "SELECT avg(price) WHERE plan = 'pro' AND site = 'north'")
    assert low < rows.query("plan == 'pro' and site == 'north'").price.mean() < high
    assert sc.describe(total).kind == "estimate"


@pytest.mark.filterwarnings("ignore:The decoded points")
@pytest.mark.parametrize("extremes", [True, False])
def test_rows_in_a_bin_that_is_split_later_get_no_wrong_exact_figure(extremes):
    spec = sc.Spec.from_data(month_of(1), size=16, extremes=extremes)
    rows = pd.concat([month_of(number) for number in (1, 9, 10, 12)])
    old = sc.sketch(rows, spec)
    total = sc.Sketch.from_bytes(old.under(spec.extend(rows)).to_bytes())
    assert total.pooled.wide_bins
    conditions = ["month == 9", "month >= 10", "month < 5", "serial > 10000 and plan == 'plus'"]
    for condition in conditions:
        _, low, high = one_figure(total, f"SELECT count(*) WHERE {condition}")
        assert low <= len(rows.query(condition)) <= high
    table = sc.describe(total).to_pandas()
    for name in ("month", "serial"):
        assert table["25%_low"][name] <= rows[name].quantile(0.25) <= table["25%_high"][name]
        assert table["mean"][name] == pytest.approx(rows[name].mean())


def test_a_month_that_is_sketched_under_the_older_spec_finds_its_own_bins():
    spec, rows = sc.Spec.from_data(month_of(1), size=16), month_of(9)
    total = sc.sketch(rows, spec).under(spec.extend(rows))
    assert (
        one_figure(total, "SELECT count(*) WHERE month = 9 AND plan = 'plus'")
        == [(rows.plan == "plus").sum()] * 3
    )


def test_a_summary_extends_a_spec_and_a_release_is_carried_with_its_noise():
    first, later = month_of(1, 3000), month_of(2, 3000, extra=["weight"], plans=["basic", "pro"])
    spec = sc.Spec.from_summaries([sc.summarize(first)], size=16)
    wider = spec.extend(sc.summarize(later))
    assert {'the column "weight"', 'the level "pro" of "plan"'} <= set(additions(spec, wider))
    old = sc.release(first.sample(frac=1, random_state=0), spec, epsilon=8)
    carried = sc.Sketch.from_bytes(old.under(wider).to_bytes())
    at, width = spec.encoding.places_in(wider.encoding), len(wider.encoding.names)
    np.testing.assert_allclose(
        carried.pooled.noise.on_first(width)[at], old.pooled.noise.on_first(len(at))
    )
    table = sc.describe(old + sc.release(later, wider, epsilon=8)).to_pandas()
    assert table["count"]["weight"] == pytest.approx(3000, abs=150)
    assert table["mean"]["weight"] == pytest.approx(later.weight.mean(), rel=0.03)


@pytest.mark.filterwarnings("ignore:.*skipped:sketchcore.SketchWarning")
@pytest.mark.parametrize(
    "name", ["v1/plain", "v1/mixed", "v2/skipping", "v2/keeping", "v2/crowded"]
)
def test_sketches_of_older_formats_are_extended(name):
    from tests.golden.test_format_2 import table

    old = sc.load(GOLDEN / f"{name}.sketch")
    rows = table()[[*old.spec.columns, *([old.spec.by] if old.spec.by else [])]]
    kept = rows.dropna() if old.skipped else rows
    later = kept.assign(new=np.arange(len(kept)) % 5)
    wider = old.spec.extend(later)
    total = sc.Sketch.from_bytes((old + sc.sketch(later, wider)).to_bytes())
    both = sc.sketch([kept, later], wider)
    assert total.groups == both.groups
    assert all(total.parts[label].close_to(part) for label, part in both.parts.items())


def test_what_cannot_be_extended_says_why():
    rows, later = month_of(1), month_of(1, extra=["weight", "colour"])
    for options, cause in (
        ({"kernel": "gaussian"}, "named kernel"),
        ({"missing": "error"}, "error"),
    ):
        spec = sc.Spec.from_data(rows.dropna(), size=16, **options)
        assert cause in spec.extend(later).left_out["weight"]
        with pytest.raises(sc.SpecError, match=cause):
            spec.extend(later, ["weight"])
    spec = sc.Spec.from_data(rows, size=16)
    one, other = (sc.sketch(later, spec.extend(later, name)) for name in ("weight", "colour"))
    with pytest.raises(sc.SpecMismatchError, match="in different ways"):
        one + other
    with pytest.raises(sc.SpecError, match="named twice"):
        spec.rename({"size": "price"})


def test_columns_that_were_not_named_stay_out_unless_they_are_now():
    spec = sc.Spec.from_data(month_of(1), ["price"], size=16)
    assert spec.extend(month_of(1, extra=["weight"])).columns == ["price", "weight"]
    assert spec.extend(month_of(1), ["plan"]).columns == ["price", "plan"]


@pytest.mark.filterwarnings("ignore:.*are not levels:sketchcore.SketchWarning")
def test_reaching_a_limit_loses_no_row(monkeypatch):
    spec = sc.Spec.from_data(month_of(1), size=8)
    rows = month_of(1, 2000, plans=[f"plan {n}" for n in range(400)])
    wider = spec.extend(rows)
    plan = next(each for each in sc.describe(sc.sketch(rows, wider)).columns if each.name == "plan")
    assert (len(wider.inputs[4].levels), plan.count, plan.other > 0) == (256, 2000, True)
    monkeypatch.setattr(extension, "MAX_COORDINATES", len(spec.encoding.plain.names))
    narrow = spec.extend(later := month_of(1, extra=["weight"]))
    assert "limit" in narrow.left_out["weight"]
    assert sc.sketch(later, narrow).count == 400
    monkeypatch.setattr(extension, "MAX_VERSIONS", 2)
    with pytest.raises(sc.SpecError, match="2 versions"):
        wider.extend(month_of(2))

"""The coreset keeps what the cross-tabs know: spikes, caps, gaps and rules."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
import sketchcore_workers
from sketchcore.decoding import decode_both
from sketchcore.decoding.crosstabs import diagnose_crosstabs
from sketchcore.decoding.layers import DecodedLayer
from sketchcore.storage import Store
from tests.samples import blobs
from tests.storage.batches import day


@pytest.fixture(scope="module")
def rows():
    rng, count = np.random.default_rng(0), 20_000
    start, role = 1000 * rng.random(count), rng.choice(["husband", "wife", "child"], count)
    sex = np.where(
        role == "child", rng.choice(["f", "m"], count), np.where(role == "wife", "f", "m")
    )
    amount = rng.lognormal(size=count) * (rng.random(count) > 0.7)
    age = np.where(role == "child", rng.integers(0, 18, count), rng.integers(18, 120, count))
    return pd.DataFrame(
        {
            "amount": amount,
            "start": start,
            "end": start + rng.exponential(5, count),
            "age": age.clip(max=90),
            "income": np.where(role == "child", np.nan, rng.normal(50, 9, count) + 30 * (age < 40)),
            "role": role,
            "sex": sex,
        }
    )


@pytest.fixture(scope="module")
def sketch(rows):
    return sc.sketch(rows, sc.Spec.from_data(rows, all_columns=True, target="income", size=256))


@pytest.fixture(scope="module")
def points(sketch):
    return sc.coreset(sketch).to_pandas()


@pytest.mark.parametrize(
    "condition",
    [
        "amount == 0",
        "age == 90",
        "income != income",
        "amount > 2 and role == 'wife'",
        "income > 65 and age < 40 and sex == 'm'",
    ],
)
def test_a_share_is_within_half_a_point(rows, points, condition):
    share = np.average(points.eval(condition), weights=points.weight)
    assert share == pytest.approx(rows.eval(condition).mean(), abs=0.005)


@pytest.mark.parametrize(
    "condition",
    ["end < start", "amount < 0", "age > 90", "role == 'wife' and sex == 'm'", "age % 1 != 0"],
)
def test_what_no_row_does_no_point_does(points, condition):
    assert not points.eval(condition).any()


def test_both_coresets_have_as_many_gaps_as_the_rows(rows, sketch):
    at = sketch.spec.encoding.names.index("income=(missing)")
    for each in decode_both(sketch, grouped=False):
        assert each.weights @ each.points[:, at] == pytest.approx(rows.income.isna().sum(), abs=2)


def test_the_targets_mean_follows_its_step(rows, points):
    for ages in ("18 <= age < 36", "age >= 44"):
        ours = points.query(ages).dropna()
        mean = np.average(ours.income, weights=ours.weight)
        assert mean == pytest.approx(rows.query(ages).income.mean(), abs=0.5)


def test_counted_exceptions_to_an_order_are_kept(rows, sketch):
    late = rows[:5000].assign(end=rows.end.mask(rows.index < 500, rows.start - 1))
    points = sc.coreset(sc.sketch(late, sketch.spec)).to_pandas()
    assert np.average(points.end < points.start, weights=points.weight) == pytest.approx(
        0.1, abs=0.02
    )


def test_a_bin_that_spans_the_gap_between_clusters_puts_no_points_in_it():
    frame = blobs(1500, width=2, clusters=3)[0]
    model = sc.decode(sc.sketch(frame, sc.Spec.from_data(frame)), "kmeans", k=3)
    assert model.risk.estimate == pytest.approx(sc.risk(frame, model).estimate, rel=0.04)


def test_the_verdict_names_a_column_that_points_get_wrong(sketch):
    spec, coreset = sketch.spec, sc.coreset(sketch)
    assert coreset.verdict.crosstab_error < 0.05 and not coreset.verdict.warnings
    points = spec.encoding.widen((coreset.points - spec.centre) / spec.scale)
    points[:, spec.encoding.names.index("amount")] += 0.1
    layer = DecodedLayer(None, points, coreset.weights, exact=False)
    (warning,) = diagnose_crosstabs(sketch, [layer], sc.Verdict()).warnings
    assert '"amount"' in warning


def test_time_splits_roll_ups_and_retraction_keep_every_cell(rows, sketch, tmp_path):
    spec, timed = sketch.spec, rows[:2000].assign(at=[day(n % 70) for n in range(2000)])
    days = sketchcore_workers.sketch_by_time(timed, spec, column="at", period="day")
    Store(tmp_path).create("rows", spec)
    collection = Store(tmp_path).collection("rows")
    collection.add("north", days)
    collection.add("south", sc.sketch(rows[2000:3000], spec))
    collection.compact(thorough=True)
    collection.retract("south")
    stored, direct = Store(tmp_path).collection("rows").sketch(), sc.sketch(rows[:2000], spec)
    np.testing.assert_array_equal(stored.pooled.crosstabs, direct.pooled.crosstabs)
    np.testing.assert_array_equal(stored.pooled.target_sums, direct.pooled.target_sums)


@pytest.mark.parametrize("name", ["crosstabs", "target_sums"])
def test_a_file_whose_cells_disagree_is_refused(sketch, name):
    cells = getattr(sketch.pooled, name).copy()
    cells[..., sketch.spec.binning.pair_starts[0] + 1] += 1
    forged = replace(sketch, parts={"": replace(sketch.pooled, **{name: cells})})
    with pytest.raises(sc.SketchFileError, match="cross-tabs"):
        sc.Sketch.from_bytes(forged.to_bytes())


def test_a_table_of_1024_columns_keeps_a_budget_of_pairs_with_the_tied_one():
    values = np.random.default_rng(0).normal(size=(600, 1024))
    values[:, 900] = values[:, 7] + 0.1 * values[:, 900]
    spec = sc.Spec.from_data(values, size=64)
    assert (7, 900) in spec.crosstabs.pairs and len(spec.crosstabs.pairs) <= 256
    table = spec.binning.table(sc.sketch(values, spec).pooled.crosstabs, 7, 900)
    assert table.sum() == 600


def distance_in_cells(rows, columns):
    """Return the total variation between the rows and their coreset, over some categories."""
    spec = sc.Spec.from_data(rows, all_columns=True, size=1024)
    points = sc.coreset(sc.sketch(rows, spec)).to_pandas().astype(dict.fromkeys(columns, str))
    gaps = points.groupby(columns).weight.sum().sub(rows.groupby(columns).size(), fill_value=0)
    return gaps.abs().sum() / (2 * len(rows))


def levels(codes):
    return np.array(list("abcdefgh"))[codes]


def test_rows_are_not_heaped_on_some_combinations_of_levels():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: levels(rng.integers(7, size=50_000)) for name in "abc"})
    rows[["x", "y"]] = rng.normal(size=(len(rows), 2))
    # Chance alone puts the rows 0.026 from the best guess that their pairs allow.
    assert distance_in_cells(rows, list("abc")) < 0.06


def test_a_tie_among_three_categories_that_no_pair_shows_is_kept():
    rng = np.random.default_rng(0)
    a, b, other = rng.integers(2, size=(3, 20_000))
    rows = pd.DataFrame({"a": levels(a), "b": levels(b), "c": levels(a ^ b), "d": levels(other)})
    rows[["x", "y"]] = rng.normal(size=(len(rows), 2))
    assert distance_in_cells(rows, list("abc")) < 0.01


@pytest.mark.filterwarnings("ignore:The decoded points do not explain")
def test_kmeans_takes_the_cross_tabs_only_where_spikes_spoil_the_smooth_coreset():
    rng = np.random.default_rng(0)
    smooth = rng.normal(size=(20_000, 3)).round(1) + 4 * rng.integers(2, size=(20_000, 1))
    spiky = rng.lognormal(size=(20_000, 12)) * (rng.random((20_000, 12)) > 0.8)
    for table, is_matched in ((smooth, False), (spiky, True)):
        sketch = sc.sketch(table, sc.Spec.from_data(table, size=256))
        model = sc.decode(sketch, "kmeans", k=2)
        matched = sc.coreset(sketch).verdict.crosstab_error
        assert (model.verdict.crosstab_error == matched) == is_matched
        assert model.risk.estimate == pytest.approx(sc.risk(table, model).estimate, rel=0.05)
        assert is_matched or (model.verdict.crosstab_error > 0.5 and not model.warnings)

import numpy as np
import ot
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import sketchcore as sc
from sketchcore.comparison import explanation
from tests.samples import messy

POINTS = 400


@pytest.fixture(autouse=True)
def quick_transport(monkeypatch):
    monkeypatch.setattr(explanation, "MAX_POINTS", POINTS)


def people(seed, rows=20_000):
    height, rest, age = np.random.default_rng(seed).normal(size=(3, rows))
    columns = {"age": 40 + 10 * age, "height": 170 + 10 * height}
    return pd.DataFrame({**columns, "weight": 70 + 10 * height + 5 * rest})


@pytest.fixture(scope="module")
def usual():
    return sc.sketch(people(0), sc.Spec.from_data(people(0), size=512))


def test_a_broken_relation_is_blamed_on_its_pair_and_measured_as_rows_would_be(usual):
    spec, changed = usual.spec, people(1).assign(weight=people(2).weight)
    result = sc.compare(usual, sc.sketch(changed, spec), explain=True)
    found = result.explanation
    assert (found.pairs[0].columns, found.columns[-1].column) == (("height", "weight"), "age")
    assert found.pairs[0].share > 0.95
    assert sum(column.share for column in found.columns) == pytest.approx(1)
    rows = [(side.to_numpy()[:POINTS] - spec.centre) / spec.scale for side in (people(0), changed)]
    for order, distance in ((1, result.wasserstein.w1), (2, result.wasserstein.w2)):
        exact = ot.emd2([], [], cdist(*rows) ** order) ** (1 / order)
        assert distance.estimate == pytest.approx(exact, rel=0.15)
        assert distance.noise_floor < 0.8 * distance.estimate
    for region in found.regions:
        shares = [share_inside(side, region) for side in (people(0), changed)]
        assert region.shares == pytest.approx(shares, abs=0.03)


def share_inside(table, region):
    coded = pd.get_dummies(table, prefix_sep="=", dtype=float)
    coded = coded.join(table.isna().astype(float).add_suffix("=(missing)"))
    return np.all([coded[name].between(*ends) for name, ends in region.ranges.items()], 0).mean()


def houses(seed, rows):
    rng = np.random.default_rng(seed)
    coast = rng.choice(["inland", "near", "bay"], rows, p=[0.4, 0.45, 0.15])
    rooms = rng.lognormal(7, 0.7, rows).round()
    table = pd.DataFrame(
        {
            "age": (rng.gamma(5, 5, rows) + 9 * (coast == "bay")).round().clip(1, 52),
            "rooms": rooms,
            "beds": (rooms * rng.uniform(0.15, 0.25, rows)).round(),
            "income": rng.gamma(4, 1, rows) + (coast != "inland"),
            "coast": coast,
        }
    )
    table.loc[: rows // 3000, "coast"] = "island"
    table.loc[rng.random(rows) < 0.01, "beds"] = np.nan
    return table


@pytest.mark.parametrize("crosstabs", [True, False])
def test_a_rare_level_does_not_take_the_blame_from_a_column_that_moved(crosstabs):
    first, second = houses(0, 12_000), houses(1, 6000)
    second["age"] += 6
    spec = sc.Spec.from_data(first, size=256, crosstabs=crosstabs)
    assert "coast=island" in spec.coordinates
    found = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec), explain=True).explanation
    assert (found.columns[0].column, found.columns[0].share > 0.9) == ("age", True)
    assert "age" in found.regions[0].ranges
    for region in found.regions:
        shares = [share_inside(side, region) for side in (first, second)]
        assert region.shares == pytest.approx(shares, abs=0.015 if crosstabs else 0.03)


@pytest.mark.parametrize("share", [0.5, 1])
def test_gaps_are_blamed_on_their_own_column_and_not_on_its_relatives(usual, share):
    changed = people(1)
    changed.loc[changed.index < share * len(changed), "height"] = np.nan
    found = sc.compare(usual, sc.sketch(changed, usual.spec), explain=True).explanation
    assert (found.columns[0].column, found.columns[0].own > 0.95) == ("height", True)
    assert list(found.regions[0].ranges) == ["height=(missing)"]
    for region in found.regions:
        shares = [share_inside(side, region) for side in (people(0), changed)]
        assert region.shares == pytest.approx(shares, abs=0.02)


def test_rows_moved_to_a_new_place_are_the_first_region(usual):
    changed, place = people(1), {"age": 45, "height": 180, "weight": 55}
    changed.iloc[:400] = list(place.values()) + np.random.default_rng(0).normal(size=(400, 3))
    moved = sc.sketch(changed, usual.spec)
    for sides, sign in (((usual, moved), 1), ((moved, usual), -1)):
        (region,) = sc.compare(*sides, explain=True).explanation.regions
        assert share_inside(pd.DataFrame([place]), region) == 1
        assert region.change == pytest.approx(sign * 0.02, rel=0.2)
        assert region.peak == pytest.approx(place, abs=4)


def test_a_count_that_grew_is_found_in_a_messy_table():
    first, second = (messy(seed=seed).drop(columns="site") for seed in (0, 1))
    second.loc[:999, "items"] += 20
    options = {"categories": ["size"], "log": ["price"], "missing": "fill", "size": 256}
    spec = sc.Spec.from_data(first, **options)
    found = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec), explain=True).explanation
    assert (found.columns[0].column, found.columns[0].own > 0.8) == ("items", True)
    assert found.regions[0].change == pytest.approx(0.2, abs=0.03)
    assert 5 < found.regions[0].ranges["items"][0] <= 21


def test_nothing_is_located_where_nothing_differs(usual):
    result = sc.compare(usual, usual, explain=True)
    assert result.explanation.columns == result.explanation.regions == []
    assert result.wasserstein.w2.estimate == pytest.approx(result.wasserstein.w2.noise_floor, 0.15)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("linear", {"target": "weight"}),
        ("pca", {"k": 1, "standardize": False}),
        ("kmeans", {"k": 3}),
    ],
)
def test_a_models_risk_moves_no_more_than_its_limit(usual, task, options):
    changed = people(1, 50) * [1, 1, 3]
    model = sc.decode(usual, task, **options)
    impact = sc.compare(usual, sc.sketch(changed, usual.spec), model=model).model
    exact = np.array([sc.risk(rows, model).estimate for rows in (people(0), changed)])
    assert [risk.estimate for risk in impact.risks] == pytest.approx(exact, rel=0.05)
    moved = np.ptp(exact ** (1 / impact.order))
    assert moved <= impact.limit < 6 * moved
    assert (impact.excess.too_wide, impact.excess.population_estimate) == (True, None)
    assert impact.excess.residual < impact.excess.sample_term


def test_a_classifiers_limit_holds_for_each_class():
    first = people(0, 300).assign(tall=lambda table: (table.height > 170).astype(int))
    second, spec = (
        first.assign(height=first.height - 30),
        sc.Spec.from_data(first, by="tall", size=256),
    )
    model = {"task": "classifier", "columns": ["height"], "label": "tall", "classes": [0, 1]}
    model |= {"coef": [[0.5]], "intercept": [-85]}
    impact = sc.compare(sc.sketch(first, spec), sc.sketch(second, spec), model=model).model
    before, after = (sc.risk(rows[rows.tall == 1], model).estimate for rows in (first, second))
    assert impact.within_classes
    assert after - before <= impact.limit < 2 * (after - before)


def test_a_loss_with_no_constant_gets_its_risks_and_the_reason(usual):
    impact = sc.compare(usual, usual, model=sc.decode(usual, "gmm", k=1)).model
    assert (impact.limit, "Lipschitz" in impact.reason) == (None, True)


def test_the_sample_term_reaches_the_excess_risk_where_a_kernel_bound_applies():
    rows = people(0, 2000)[["age"]]
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, kernel="laplace", bandwidth=5, size=1024))
    excess = sc.compare(sketch, sketch, model=sc.decode(sketch, "kmedians", k=2)).model.excess
    assert excess.sample_term < excess.population_estimate < excess.bound


def test_the_sliced_distance_is_that_of_pot():
    first, second = np.random.default_rng(1).exponential(size=(2, 300, 3)) * [[[1]], [[2]]]
    directions = np.random.default_rng(0).standard_normal((3, explanation.DIRECTIONS))
    directions /= np.linalg.norm(directions, axis=0)
    exact = ot.sliced_wasserstein_distance(first, second, p=1, projections=directions)
    assert explanation._distance("sliced_w1", first, second) == pytest.approx(exact, rel=1e-9)

"""What a site's token can learn of another site's rows, asked as a site would ask."""

import uuid

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Policy, Store
from sketchcore_service import Client, Selection, ServiceError
from sketchcore_service.server.redaction import redacted
from tests.service.servers import served

pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")

SECRET = 3.14159
REST = Selection(exclude_sites="mine")
MINE = Selection(sites="mine")


def ordinary(seed, count=1000, shift=0.0):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, count))
    labels = {"g": rng.choice(["a", "b"], count), "plan": rng.choice(["free", "paid"], count)}
    return pd.DataFrame({"x": x + shift, "y": x + y, "flag": 0.0, **labels})


def with_row(frame, **values):
    return pd.concat([frame, frame[:1].assign(**values)], ignore_index=True)


def spec_of(columns=("x", "y"), **options):
    pilot = pd.concat([ordinary(9), ordinary(8, 200).assign(plan="gold", flag=1.0)])
    return sc.Spec.from_data(pilot, list(columns), size=256, **options)


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    """Make a collection of these sites' rows, and return it as site "mine" and as an admin."""
    store = Store(folder := tmp_path_factory.mktemp("store"))
    admin_token = store.tokens.create("admin")[0]
    clients = []

    def make(spec, theirs, mine=None, **policy):
        store.create(name := uuid.uuid4().hex, spec, Policy(**policy))
        sites = {"mine": ordinary(0) if mine is None else mine, "theirs": theirs}
        for site, rows in sites.items():
            store.collection(name).add(site, sc.sketch(rows, spec))
        token = store.tokens.create("site", collection=name, site="mine")[0]
        clients.extend(Client(running.url, token=each, patience=0) for each in (token, admin_token))
        return clients[-2].collection(name), clients[-1].collection(name)

    with served(folder) as running:
        yield make
        for client in clients:
            client.close()


def test_a_rare_group_is_neither_named_nor_read(pooled):
    site, admin = pooled(spec_of(by="g"), with_row(ordinary(1), g="rare", x=SECRET))
    # Its hinge loss on the one row of the group is 11 + x.
    probe = sc.Model.from_dict(
        {"task": "classifier", "columns": ["x"], "label": "g", "classes": ["none", "rare"]}
        | {"loss": "hinge", "coef": [[-1]], "intercept": [-10]}
    )
    leak = admin.risk(probe)
    assert (leak.count, leak.estimate) == (1, pytest.approx(11 + SECRET))
    with pytest.raises(ServiceError, match="can score none"):
        site.risk(probe)
    model = site.decode("classifier")
    assert (model.classes, model.risk.count) == (["a", "b"], 2000)
    assert "left out where fewer than 10" in model.warnings[0]
    assert [row[0] for row in site.query("SELECT g, count(*) FROM t GROUP BY g").rows] == ["a", "b"]
    assert {change.name for change in site.compare(MINE, REST).groups} == {"a", "b"}


def test_an_outlier_is_in_no_model_range_or_answer(pooled):
    site, admin = pooled(spec_of(), with_row(ordinary(1), x=777.0))
    assert admin.decode("quantiles", probabilities=[1]).quantiles["x"][0] == 777
    assert site.decode("quantiles", probabilities=[1]).quantiles["x"][0] < 6
    assert np.abs(site.decode("kmeans", k=4).centers).max() < 6
    clean = pd.concat([ordinary(0), ordinary(1)])
    assert site.decode("pca").mean == pytest.approx(clean[["x", "y"]].mean().to_numpy())
    assert admin.describe().to_pandas()["max"]["x"] == 777
    assert np.isnan(site.describe().to_pandas()["max"]["x"])


def test_rows_that_the_decoder_would_recover_are_not_recovered(pooled):
    """Twelve far rows are enough to be shown, and few enough to be decoded one by one."""
    far = ordinary(2, 12).assign(x=np.linspace(25, 55, 12), y=np.tile([-14.0, 3, 17], 4))
    site, admin = pooled(spec_of(), pd.concat([ordinary(1), far]))

    def found(collection):
        centres = collection.decode("kmeans", k=60).centers
        gaps = np.linalg.norm(far[["x", "y"]].to_numpy()[:, None] - centres, axis=2)
        return int((gaps.min(axis=1) < 0.4).sum())

    assert found(admin) >= 11
    assert found(site) <= 1


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"columns": ["x", "plan"], "categories": ["plan"]}, {"plan": "gold"}),
        ({"columns": ["x", "y"], "missing": "fill"}, {"y": np.nan}),
        ({"columns": ["x", "flag"]}, {"flag": 1.0}),
        ({"columns": ["x", "flag"], "crosstabs": False}, {"flag": 1.0}),
        ({"columns": ["x", "flag"], "extremes": False}, {"flag": 1.0}),
    ],
)
def test_the_moments_of_a_rare_level_do_not_give_its_row(options, row):
    spec = spec_of(**options)
    theirs = sc.sketch(with_row(ordinary(1), x=SECRET, **row), spec)
    at = next(
        n for n, name in enumerate(spec.coordinates) if name in ("plan=gold", "y=(missing)", "flag")
    )

    def product(sketch):
        """Return the sum of x over the rows that have the level."""
        moments = sketch.pooled.moments.rescaled(spec.scale, spec.centre)
        return moments.scatter[0, at] + moments.count * moments.mean[0] * moments.mean[at]

    assert product(theirs) == pytest.approx(SECRET)
    guesses = [product(redacted(theirs, 10, str(secret))) for secret in range(50)]
    assert np.std(guesses) > (0.5 if "flag" in row else 1.5)


def test_a_thin_cell_cannot_be_told_from_an_empty_one():
    spec = spec_of(["x", "plan"], categories=["plan"])
    one = sc.sketch(with_row(ordinary(1), plan="gold"), spec)
    cell = spec.binning.starts[1] + spec.inputs[1].levels.index("gold")
    seen = [redacted(one, 10, str(secret)).pooled for secret in range(200)]
    assert np.mean([sums.crosstabs[cell] <= 0 for sums in seen]) > 0.3
    errors = np.array([sums.crosstabs - one.pooled.crosstabs for sums in seen])
    assert errors[:, cell:].var() == pytest.approx(seen[0].noise.pairs, rel=0.05)
    assert np.array_equal(redacted(one, 10, "0").pooled.crosstabs, seen[0].crosstabs)


def test_single_values_and_skipped_rows_are_left_out():
    spec = spec_of(target="y", local_moments=[0.5, 0.5])
    theirs = sc.sketch(with_row(ordinary(1), x=SECRET, y=np.nan), spec)
    assert theirs.skipped_profiles[""].mean[0] == SECRET
    assert all(
        getattr(theirs.pooled, name) is not None for name in ("profile", "target_sums", "local")
    )
    seen = redacted(theirs, 10, "secret")
    assert (seen.skipped, seen.missing, seen.skipped_profiles) == (0, {}, {})
    kept = {name for name, value in vars(seen.pooled).items() if value is not None}
    assert kept == {"moments", "features", "shells", "crosstabs", "noise"}


def test_questions_of_the_pool_are_honest_and_say_nothing_of_a_few_rows(pooled):
    theirs = with_row(with_row(ordinary(1), plan="gold", x=SECRET), x=-SECRET, plan=None)
    site, admin = pooled(spec_of(["x", "y", "plan"], categories=["plan"]), theirs)
    rare = "SELECT avg(x) AS mean FROM t WHERE plan = 'gold'"
    assert admin.query(rare).rows[0][0] == pytest.approx(SECRET)
    with pytest.raises(ServiceError, match="fewer than the 10 rows"):
        site.query(rare)
    assert "3.14159" not in site.describe(select=REST).model_dump_json()
    rows = pd.concat([ordinary(0), theirs]).dropna()
    answer = site.query("SELECT count(*) AS n, avg(y) AS m FROM t WHERE x > 0")
    figures = answer.to_pandas().iloc[0]
    # The view's noise differs in each run, so a 90% interval is given three times its reach.
    for name, truth, most in (("n", sum(rows.x > 0), 200), ("m", rows.y[rows.x > 0].mean(), 0.3)):
        width = figures[f"{name}_high"] - figures[f"{name}_low"]
        assert abs(figures[name] - truth) < 1.5 * width and width < most


def test_a_skipped_rows_values_and_a_bins_sum_are_not_read(pooled):
    theirs = with_row(with_row(ordinary(1), x=777.0, y=np.nan), x=5.4321, y=0.0)
    site, admin = pooled(spec_of(), theirs)
    assert admin.describe().to_pandas()["max"]["x"] == 777
    assert site.describe().to_pandas()["mean"]["x"] == pytest.approx(
        pd.concat([ordinary(0), theirs]).dropna().x.mean()
    )
    assert site.summary().skipped == 0
    alone = "SELECT sum(x) FROM t WHERE x > 5"
    assert admin.query(alone).rows[0][0] == pytest.approx(5.4321)
    with pytest.raises(ServiceError, match="fewer than the 10 rows"):
        site.query(alone)


def test_with_nothing_thin_the_pools_moments_are_exact_and_its_models_hold(pooled):
    site, admin = pooled(spec_of(), ordinary(1, shift=2))
    ours, truth = (each.decode("linear", target="y") for each in (site, admin))
    assert (ours.risk.kind, ours.risk.count, ours.warnings) == ("exact", 2000, [])
    assert ours.coef == pytest.approx(truth.coef, rel=1e-9)
    rows, model = pd.concat([ordinary(0), ordinary(1, shift=2)]), site.decode("kmeans", k=3)
    assert (
        sc.risk(rows, model).estimate < 1.05 * sc.risk(rows, admin.decode("kmeans", k=3)).estimate
    )
    assert model.risk.low <= sc.risk(rows, model).estimate <= model.risk.high


@pytest.mark.parametrize(("shift", "differs"), [(0, False), (0.5, True)])
def test_a_site_compares_itself_with_the_rest(pooled, shift, differs):
    site, admin = pooled(spec_of(), ordinary(1, 1500, shift))
    result = site.compare(MINE, REST)
    assert (result.drift, result.counts) == (differs, (1000, 1500))
    assert admin.compare(MINE, REST).effect_size == pytest.approx(result.effect_size, abs=0.05)
    assert "share rows" in site.compare(MINE, Selection()).warnings[-1]
    assert site.matrix().names == ["mine", "(other sites)"]
    with pytest.raises(ServiceError, match="Check its spelling"):
        admin.info(Selection(exclude_sites="mien"))


def test_a_few_other_rows_are_not_shown_even_if_the_site_pads_them(pooled):
    site, _ = pooled(spec_of(by="g"), ordinary(1, 9).assign(g="a"))
    assert (site.summary().count, site.summary().contributions) == (1000, 1)
    assert site.decode("pca").mean == pytest.approx(site.decode("pca", select=MINE).mean, abs=1e-12)
    with pytest.raises(ServiceError, match="no group of at least 10 rows"):
        site.decode("pca", select=REST)


@pytest.mark.parametrize(
    "narrower",
    [{"exclude_sites": ["mine", "theirs"]}, {"exclude_sites": "theirs"}]
    + [
        {"exclude_sites": "mine", **more}
        for more in ({"groups": "a"}, {"end": "2100-01-01T00:00Z"})
    ],
)
def test_no_two_selections_differ_by_part_of_the_others(pooled, narrower):
    site, _ = pooled(spec_of(by="g"), ordinary(1))
    with pytest.raises(ServiceError) as refused:
        site.decode("pca", select=Selection(**narrower))
    assert refused.value.status == 403


def test_an_admin_sets_the_minimum(pooled):
    site, admin = pooled(spec_of(), with_row(ordinary(1), x=777.0))
    assert site.decode("pca").risk.count == 2000
    admin.set_policy(min_other_rows=1)
    assert site.decode("pca").risk.count == 2001
    admin.set_policy(min_other_rows=2000)
    assert site.decode("pca").risk.count == 1000

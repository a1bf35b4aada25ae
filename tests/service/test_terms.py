"""A GLM's terms over a collection's sites: the pooled fit, and what a term may not show."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import sketchcore as sc
from sketchcore_service import Client, ServiceError
from tests.cli.conftest import shell  # noqa: F401
from tests.samples import patients
from tests.service.servers import served
from tests.service.test_rounds import released

pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves")

COLUMNS = ["age", "arm", "dose", "years", "w", "visits"]
SITES = {f"site {at}": patients(500, at)[COLUMNS] for at in range(5)}
POOL = pd.concat([rows.assign(site=site) for site, rows in SITES.items()], ignore_index=True)
SPEC = sc.Spec.from_data(POOL[COLUMNS], size=16, public=True)
OLDEST = POOL.age.max()
ONE = f"age = {OLDEST}"


@pytest.fixture(scope="module")
def trial(service):
    pool = service.client.create(uuid.uuid4().hex, SPEC)
    for site, rows in SITES.items():
        pool.push(rows, site=site)
    return pool


def in_rounds(pool, model, sites=SITES, **options):
    id = pool.start_refinement(model).id

    def answer(site):
        return pool.send_updates(sites[site], site=site, id=id, timeout=120, **options)

    with ThreadPoolExecutor(len(sites)) as threads:
        model, *_ = threads.map(answer, sites)
    return model


@pytest.mark.parametrize("errors", ["plain", "robust"])
def test_five_sites_give_statsmodels_fit_with_no_second_sketch(trial, errors):
    terms = ["spline(age, 3)", "arm", "ln(dose)", "arm:ln(dose)", "site"]
    options = {"weights": "w", "offset": "ln(years)", "errors": errors}
    first = trial.decode("glm", target="visits", family="poisson", terms=terms, **options)
    told = []
    model = in_rounds(trial, first, tell=told.append)

    rows, knots = POOL.dropna(), model.formula.factors[0].knots
    cubes = [(rows.age - knot).clip(0) ** 3 for knot in knots]
    slopes = [(cubes[at] - cubes[3]) / (knots[3] - knots[at]) for at in range(3)]
    for at in range(2):  # Hastie, Tibshirani & Friedman's basis, in the units of Harrell's.
        unit = (knots[3] - knots[at]) / (knots[3] - knots[0]) ** 2
        rows = rows.assign(**{f"bend{at}": (slopes[at] - slopes[2]) * unit})
    written = "visits ~ age + bend0 + bend1 + arm * np.log(dose) + site"
    options = {"var_weights": rows.w, "offset": np.log(rows.years)}
    peer = smf.glm(written, rows, family=sm.families.Poisson(), **options)
    peer = peer.fit(cov_type="HC0" if errors == "robust" else "nonrobust", tol=1e-12)
    order = [0, 7, 8, 9, 1, 2, 10, 3, 4, 5, 6, 11, 12]
    coef, deviations = peer.params.to_numpy()[order], peer.bse.to_numpy()[order]

    table = model.summary()
    assert table.index[7:11].tolist() == [f"site=site {at}" for at in range(1, 5)]
    assert (np.abs(table.coef - coef) / deviations).max() < 0.01
    assert table.std_error.to_numpy() == pytest.approx(deviations, rel=0.005)
    assert (model.errors, model.risk.count, model.warnings) == ("exact", len(rows), [])
    assert first.coef[6:10] == pytest.approx(coef[7:11], abs=0.15)
    assert model.predict(rows) == pytest.approx(peer.predict(), rel=1e-4)
    assert trial.risk(model).estimate == pytest.approx(model.risk.estimate, rel=0.3)
    for words in ("'arm:ln(dose)'", "offset 'ln(years)'", "weights 'w'", "this site's own"):
        assert words in told[0]


def test_the_shell_takes_terms_apart_or_with_commas(service, trial, shell):  # noqa: F811
    url = f"{service.url}/v1/collections/{trial.name}"
    flags = ["--terms", "spline(age, 2), site", "--terms", "arm IN ('a', 'b')", "--weights", "w"]
    output = shell(f"decode {url} glm --target visits --family poisson --errors robust", *flags)
    for words in ("spline(age)[2]", "site=site 4", "(arm IN ('a', 'b'))=true", "rate_ratio", "HC0"):
        assert words in output


@pytest.mark.parametrize(
    "options",
    [
        {"terms": ["age", ONE]},
        {"terms": ["age > 50", f"age > 50 AND NOT {ONE}"]},
        {"terms": ["age", f"age + sign(abs(age - {OLDEST}))"]},
        {"terms": ["dose"], "weights": f"CASE WHEN {ONE} THEN 1 ELSE 1e-9 END"},
        {"terms": ["dose"], "offset": f"greatest(age - {OLDEST - 1}, 0)"},
    ],
)
@pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")
def test_an_expression_that_picks_out_a_patient_stops_the_rounds_before_any_sum(trial, options):
    assert 0 < (POOL.dropna().age == OLDEST).sum() < 3
    with pytest.raises(ServiceError, match="sets apart under 10 rows"):
        in_rounds(trial, trial.decode("glm", target="visits", **options), tell=lambda text: None)
    assert trial.refinements()[0].asks == "counts"


@pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")
def test_a_cell_or_a_difference_of_terms_that_has_few_rows_is_left_out(trial):
    middle = POOL.w.sort_values().iloc[1200:1202].tolist()  # One patient is between these.
    low, high = (f"w > {each!r}" for each in middle)
    old = f"age > {POOL.age.nlargest(16).min()}"
    terms = [low, high, "arm", old, f"arm:{old}"]
    model = in_rounds(trial, trial.decode("glm", target="visits", terms=terms), tell=print)
    assert set(model.refinement.left_out) == {
        f"({high})=true",
        *(f"arm={arm}:({old})=true" for arm in "bc"),
    }
    peer = smf.ols(f"visits ~ I({low}) + arm + I({old})", POOL).fit()
    assert model.summary().coef.to_numpy() == pytest.approx(peer.params)


@pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")
def test_a_site_that_sent_releases_shows_its_own_sums_only_if_it_agrees(tmp_path):
    sites = {f"s{at}": rows for at, rows in enumerate(SITES.values()) if at < 2}
    name, tokens = released(tmp_path, SPEC, sites)
    options = {"target": "visits", "terms": ["site", "arm", "arm:age"]}
    with served(tmp_path) as service, Client(service.url, tokens["admin"]) as admin:
        with Client(service.url, tokens["s0"]) as site, pytest.raises(ServiceError, match="reader"):
            site.collection(name).decode("glm", **options)
        first = (pool := admin.collection(name)).decode("glm", **options)
        with pytest.raises(sc.PrivacyError, match="show_own_sums=True"):
            in_rounds(pool, first, sites)
        model = in_rounds(pool, first, sites, show_own_sums=True)
    peer = smf.ols("visits ~ site + arm + arm:age", POOL[:1000]).fit()
    assert model.summary().coef.to_numpy() == pytest.approx(peer.params)

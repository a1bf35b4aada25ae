"""GLMs with terms, weights and offsets, against statsmodels and patsy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import sketchcore as sc
from tests.samples import patients

pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves")

ROWS = patients(4000)
FAMILIES = {
    "gaussian": ("pressure", sm.families.Gaussian()),
    "binomial": ("died", sm.families.Binomial()),
    "poisson": ("visits", sm.families.Poisson()),
    "gamma": ("cost", sm.families.Gamma(sm.families.links.Log())),
}


@pytest.fixture(scope="module")
def sketch():
    return sc.sketch(ROWS, sc.Spec.from_data(ROWS, size=64))


def refined(sketch, rows=ROWS, **options):
    return sc.refine(sketch, sc.decode(sketch, "glm", **options), rows)


@pytest.mark.parametrize("errors", ["plain", "robust"])
@pytest.mark.parametrize("family", FAMILIES)
def test_terms_weights_and_an_offset_give_statsmodels_fit(sketch, family, errors):
    target, law = FAMILIES[family]
    options = {"target": target, "family": family, "errors": errors}
    options |= {"terms": ["arm", "age", "arm:age", "ln(dose)", "age > 70"]}
    first = sc.decode(sketch, "glm", **options, weights="w", offset="ln(years)")
    model, known = sc.refine(sketch, first, ROWS), ROWS.dropna()
    written = f"{target} ~ arm * age + np.log(dose) + I(1 * (age > 70))"
    peer = smf.glm(written, known, family=law, var_weights=known.w, offset=np.log(known.years))
    peer = peer.fit(cov_type="HC0" if errors == "robust" else "nonrobust", tol=1e-12)
    order = [0, 1, 2, 3, 6, 7, 4, 5]
    coef, deviations = peer.params.to_numpy()[order], peer.bse.to_numpy()[order]
    table = model.summary()
    assert table.index[-3:].tolist() == ["(age > 70)=true", "arm=b:age", "arm=c:age"]
    assert (np.abs(table.coef - coef) / deviations).max() < 0.01
    assert table.std_error.to_numpy() == pytest.approx(deviations, rel=1e-3)
    assert (model.errors, model.risk.count, model.warnings) == ("exact", len(known), [])
    assert (np.abs(first.summary().coef - coef) < 3 * first.summary().std_error).all()
    # Predicting takes the offset, but needs no weight.
    again = sc.Model.from_dict(model.model_dump(mode="json"))
    assert again.predict(known.drop(columns="w")) == pytest.approx(peer.predict(), rel=1e-3)
    if family != "gaussian":
        ratio = {"binomial": "odds", "poisson": "rate", "gamma": "mean"}[family] + "_ratio"
        ratios = table[[ratio, "ratio_low", "ratio_high"]].to_numpy()
        expected = np.exp(np.column_stack([peer.params, peer.conf_int()]))[order]
        assert ratios == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_robust_errors_and_the_gamma_family_need_no_terms(sketch, family):
    options = {"target": "cost", "family": family, "errors": "robust"}
    model = refined(sketch, **options, columns=["arm", "age"])
    peer = smf.glm("cost ~ arm + age", ROWS, family=FAMILIES[family][1]).fit(cov_type="HC0")
    assert model.summary().std_error.to_numpy() == pytest.approx(peer.bse, rel=1e-3)
    assert model.to_sklearn().predict(ROWS) == pytest.approx(peer.predict(), rel=1e-3)


@pytest.mark.parametrize("spline", ["spline(age, 4)", "spline(age, 40, 55, 60, 80)"])
def test_a_spline_spans_patsys_natural_cubic_splines(sketch, spline):
    model = refined(sketch, target="pressure", terms=f"{spline}, arm, arm:{spline}")
    low, *inner, high = knots = model.formula.factors[0].knots
    if len(knots) == 5:
        assert knots == pytest.approx(ROWS.age.quantile(np.linspace(0.05, 0.95, 5)), abs=1)
    basis = f"cr(age, knots={inner}, lower_bound={low}, upper_bound={high}, constraints='center')"
    peer = smf.ols(f"pressure ~ arm * {basis}", ROWS).fit()
    assert len(model.coef) + 1 == len(peer.params)
    assert model.predict(ROWS) == pytest.approx(peer.predict(), rel=1e-7)


def test_a_category_has_a_slope_for_each_level_if_the_number_has_none(sketch):
    band = "CASE WHEN age < 50 THEN 'young' WHEN age < 70 THEN 'middle' ELSE 'old' END"
    model = refined(sketch, target="pressure", terms=[band, "arm:w"], reference={band: "young"})
    rows = ROWS.assign(band=pd.cut(ROWS.age, [0, 50, 70, 200], right=False, labels=[*"abc"]))
    peer = smf.ols("pressure ~ band + arm:w", rows).fit()
    assert model.terms[2:] == ["arm=a:w", "arm=b:w", "arm=c:w"]
    assert model.summary().coef.to_numpy() == pytest.approx(peer.params, rel=1e-7)
    assert np.isnan(model.predict(ROWS[:2].assign(arm=["a", "new"]))).tolist() == [False, True]


def test_the_complete_cases_are_fitted_unless_gaps_are_given_a_term(sketch):
    complete = smf.ols("pressure ~ dose", ROWS).fit()
    filled = smf.ols("pressure ~ dose.fillna(0) + dose.isna()", ROWS).fit()
    for options, peer in [
        ({"columns": ["dose"]}, complete),
        ({"terms": ["dose"]}, complete),
        ({"columns": ["dose"], "missing": "indicator"}, filled),
        ({"terms": ["coalesce(dose, 0)", "dose IS NULL"]}, filled),
    ]:
        predicted = refined(sketch, target="pressure", **options).predict(ROWS)
        assert predicted[~np.isnan(predicted)] == pytest.approx(peer.predict())
    with pytest.warns(sc.SketchWarning, match=r"about \d\d% of the rows"):
        sc.decode(sketch, "glm", target="pressure", terms=["ln(age - 60)"])


def test_the_rows_and_not_the_coreset_settle_which_terms_are_collinear(sketch):
    value = float(ROWS.w[0])  # The coreset has no such row.
    terms = ["age", "2 * age", f"w = {value!r}", "arm", "arm:(arm = 'b')"]
    with pytest.warns(sc.SketchWarning, match="collinear|one value"):
        first = sc.decode(sketch, "glm", target="pressure", terms=terms)
    assert first.terms == ["age", "arm=b", "arm=c"]
    with pytest.warns(sc.SketchWarning, match="collinear|one value"):
        model = sc.refine(sketch, first, ROWS)
    assert model.terms == ["age", f"(w = {value!r})=true", "arm=b", "arm=c"]
    assert model.predict(ROWS[:1])[0] == pytest.approx(ROWS.pressure[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": ["height"]}, 'no column "height"'),
        ({"terms": ["ln(cost)"]}, "is in the target"),
        ({"terms": ["read_text('a')"]}, "the function read_text"),
        ({"terms": ["(SELECT 1)"]}, "a subquery"),
        ({"terms": ["age) ORDER BY (age"]}, "not one expression"),
        ({"terms": ["avg(age)"]}, "an aggregate"),
        ({"terms": ["1"]}, "a constant"),
        ({"terms": ["age:"]}, "an empty part"),
        ({"terms": ["arm * age"]}, "cannot be evaluated"),
        ({"terms": ["spline(arm, 3)"]}, "is of a number"),
        ({"terms": ["spline(age, 1)"]}, "2 to 11"),
        ({"terms": ["spline(age, 3, 2, 1)"]}, "must rise"),
        ({"terms": ["spline(died, 4)"]}, "too few distinct"),
        ({"terms": ["spline(age, 9):spline(w, 9):spline(dose, 9)"]}, "limit is 500"),
        ({"terms": ["age"], "columns": ["age"]}, "not both"),
        ({"terms": ["arm"], "reference": {"arm": "z"}}, "among: a, b, c"),
        ({"weights": "age - 60"}, "negative"),
        ({"offset": "arm"}, "not a number"),
        ({"target": "visits", "family": "gamma"}, "above 0"),
    ],
)
def test_terms_that_cannot_be_fitted_say_why(sketch, options, message):
    with pytest.raises(sc.TaskError, match=message):
        sc.decode(sketch, "glm", **{"target": "cost", **options})


def test_a_models_file_is_checked_as_its_options_were(sketch):
    content = sc.decode(sketch, "glm", target="cost", terms=["age"]).model_dump(mode="json")
    content["formula"]["offset"] = "length(getenv('HOME'))"
    with pytest.raises(sc.TaskError, match="the function getenv"):
        sc.Model.from_dict(content)

"""Generalised linear models against statsmodels, before any refinement."""

import numpy as np
import pytest
import statsmodels.api as sm

import sketchcore as sc
from tests.samples import design_for, shops

INPUTS = ["age", "hours", "plan"]
GAPS = {"columns": INPUTS, "missing": "indicator"}


def test_a_gaussian_model_is_least_squares_on_the_rows(shop_sketch):
    rows, sketch = shop_sketch
    options = {"reference": {"plan": "plus"}, "missing": "indicator"}
    model = sc.decode(sketch, "glm", columns=[*INPUTS, "noise"], **options)
    assert model.terms == ["age", "hours", "hours=(missing)", "plan=basic", "plan=pro", "noise"]
    peer = sm.OLS(rows.spend, design_for(model, rows)).fit()
    expected = np.column_stack([peer.params, peer.bse, peer.conf_int(0.1), peer.pvalues])
    assert model.summary(0.9).to_numpy() == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert (model.errors, model.risk.kind, model.warnings) == ("exact", "exact", [])


@pytest.mark.filterwarnings("ignore:The sketch leaves")
@pytest.mark.parametrize(("target", "family"), [("left", "binomial"), ("visits", "poisson")])
def test_intervals_hold_the_pooled_fit_and_say_what_they_include(shop_sketch, target, family):
    rows, sketch = shop_sketch
    model = sc.decode(sketch, "glm", target=target, family=family, **GAPS)
    truth = rows.left == "yes" if family == "binomial" else rows.visits
    peer = sm.GLM(truth, design_for(model, rows), getattr(sm.families, family.title())()).fit()
    table = model.summary()
    assert ((table.low < peer.params) & (peer.params < table.high)).all()
    assert (table.std_error / peer.bse).between(1, 8).all()
    assert "the sketch's own error" in table.attrs["intervals"]


@pytest.mark.filterwarnings("ignore:The sketch leaves")
@pytest.mark.parametrize("gaps", [0, 200])
def test_a_number_that_is_0_or_1_is_binomial(gaps):
    rows = shops(2000)[["age", "left"]].assign(left=lambda each: (each.left == "yes") * 1.0)
    rows = rows.assign(left=rows.left.mask(rows.index < gaps), share=rows.age / 70)
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=32))
    model = sc.decode(sketch, "glm", target="left", columns=["age"])
    peer = sm.Logit(rows.left, sm.add_constant(rows.age), missing="drop").fit(disp=0)
    assert model.family == "binomial"
    assert model.predict_proba(rows)[gaps:, 1] == pytest.approx(peer.predict(), abs=0.02)
    for options in ({"target": "share"}, {"target": "left", "family": "gaussian"}):
        assert sc.decode(sketch, "glm", columns=["age"], **options).family == "gaussian"


def test_the_three_names_are_one_linear_model(shop_sketch):
    rows, sketch = shop_sketch
    line = sc.decode(sketch, "linear", target="spend", columns=INPUTS)
    gaussian = sc.decode(sketch, "glm", target="spend", **GAPS)
    assert line.predict(rows) == pytest.approx(gaussian.predict(rows), rel=1e-9)
    logistic = sc.decode(sketch, "classifier", target="left", columns=INPUTS)
    binomial = sc.decode(sketch, "glm", target="left", **GAPS)
    assert logistic.predict_proba(rows) == pytest.approx(binomial.predict_proba(rows), abs=0.005)


def test_collinear_columns_and_separation_are_named():
    rows = shops(2000).assign(months=lambda each: 12 * each.age + 6)
    rows.loc[rows.plan == "pro", "left"] = "no"
    columns = ["age", "months", "plan", "left"]
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, columns, size=64, categories=columns[2:]))
    with pytest.warns(sc.SketchWarning) as caught:
        model = sc.decode(sketch, "glm", target="left")
    messages = " ".join(str(each.message) for each in caught)
    assert 'columns "age" and "months" are collinear' in messages
    assert 'separation in "plan"' in messages
    assert model.terms == ["age", "plan=plus", "plan=pro"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "plan"}, "3 classes"),
        ({"target": "left", "family": "poisson"}, "predicts a number"),
        ({"target": "noise", "family": "poisson"}, "values of 0 or more"),
        ({"target": "visits", "family": "binomial"}, "values from 0 to 1"),
        ({"reference": {"plan": "gold"}}, "basic, plus, pro"),
        ({"reference": {"age": "1"}}, "not a category"),
        ({"target": "absent"}, 'does not hold "absent"'),
    ],
)
def test_a_request_that_cannot_be_fitted_says_why(shop_sketch, options, message):
    with pytest.raises(sc.TaskError, match=message):
        sc.decode(shop_sketch[1], "glm", **options)

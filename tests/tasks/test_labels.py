"""A classifier's target, chosen after the pass, and synthetic rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sketchcore as sc

# The sketch is small, and every target has gaps.
pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves", "ignore:.*were not scored")
INPUTS = ["wind", "heat"]


@pytest.fixture(scope="module")
def air():
    """Return rows in which every possible target has gaps, and their sketch."""
    rng, count = np.random.default_rng(0), 4000
    wind, heat, noise, haze = rng.normal(size=(4, count))
    rows = pd.DataFrame(
        {
            "wind": wind,
            "heat": heat,
            "PM2.5": (120 - 40 * wind + 20 * noise).round(),
            "sky": np.array(["clear", "grey", "smog"])[np.digitize(heat + haze / 2, [-0.5, 0.8])],
            "warm": heat > 0.3 * noise,
            "site": np.where(wind + haze > 0, "hill", "town"),
        }
    )
    for name in ("PM2.5", "sky"):
        rows[name] = rows[name].mask(rng.random(count) < 0.2)
    spec = sc.Spec.from_data(rows, all_columns=True, target="sky", by="site", size=64)
    return rows, sc.sketch(rows, spec)


# pandas' nullable types follow SQL's three-valued logic.
TARGETS = {
    "sky": lambda rows: rows.sky,
    "Warm": lambda rows: rows.warm,
    "site": lambda rows: rows.site,
    '"PM2.5" > 150': lambda rows: rows["PM2.5"] > 150,
    "\"PM2.5\" > 150 OR NOT sky <> 'smog'": lambda rows: (
        (rows["PM2.5"] > 150) | (rows.sky == "smog").astype("boolean")
    ),
    "site = 'hill' AND warm": lambda rows: (rows.site == "hill") & rows.warm,
}


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_chosen_after_the_pass_is_fitted_as_on_the_rows(air, target, tmp_path):
    rows, sketch = air
    truth = TARGETS[target](rows.convert_dtypes()).dropna().astype(str).str.lower()
    known = rows.loc[truth.index]
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(known[INPUTS], truth)
    sc.decode(sketch, "classifier", target=target, columns=INPUTS).save(tmp_path / "model.json")
    model = pickle.loads(pickle.dumps(sc.Model.load(tmp_path / "model.json")))
    exact = sc.risk(rows, model)
    assert model.classes == sorted(set(truth))
    assert (exact.count, exact.skipped) == (len(truth), len(rows) - len(truth))
    assert exact.accuracy == pytest.approx(np.mean(model.predict(known[INPUTS]) == truth))
    assert exact.accuracy == pytest.approx(peer.score(known[INPUTS], truth), abs=0.01)
    assert sc.risk(sketch, model).accuracy == pytest.approx(exact.accuracy, abs=0.02)
    assert model.risk.count == pytest.approx(exact.count, rel=0.02)
    np.testing.assert_allclose(model.to_sklearn().predict_proba(rows), model.predict_proba(rows))


def test_the_columns_of_the_target_are_not_inputs(air):
    model = sc.decode(air[1], "classifier", target='wind > heat AND "PM2.5" IS NOT NULL')
    assert model.columns == ["sky", "warm"]
    truth = (air[0].wind > air[0].heat) & air[0]["PM2.5"].notna()
    assert sum(sc.risk(air[0], model).confusion["true"].values()) == truth.sum()
    by_default = sc.decode(air[1], "classifier")
    assert (by_default.label, by_default.columns) == ("sky", [*INPUTS, "PM2.5", "warm"])


def test_a_stored_condition_scores_rows_as_it_did(request):
    model = sc.Model.load(request.config.rootpath / "tests/golden/v2/classifier.json")
    rows = pd.DataFrame({"x": [-1, 1, 1, 1], "y": [0, 5, None, 5], "kind": ["p", "q", "q", "new"]})
    assert sc.risk(rows, model).confusion == {"false": {"false": 1, "true": 1}, "true": {"true": 1}}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "PM2.5"}, 'such as "PM2.5" > 0'),
        ({"target": "skye"}, 'Did you mean "sky"'),
        ({"target": "sky = 'blue'"}, "not a level"),
        ({"target": "wind > 99"}, "only the class"),
        ({"target": "1 = 1"}, "one outcome"),
        ({"target": "wind > 0 LIMIT 1"}, "LIMIT"),
        ({"target": "wind > 0) OR (heat > 0"}, "not valid SQL"),
        ({"target": "abs(wind) > 1"}, "compares columns with constants"),
        ({"target": "wind > 0", "columns": INPUTS}, "used twice"),
    ],
)
def test_a_target_that_cannot_be_used_is_refused_by_cause(air, options, cause):
    with pytest.raises(sc.TaskError, match=cause):
        sc.decode(air[1], "classifier", **options)


def test_a_model_file_with_a_bad_condition_is_refused(air):
    content = sc.decode(air[1], "classifier", target="wind > 0").model_dump(mode="json")
    with pytest.raises(sc.TaskError, match="not a condition"):
        sc.Model.from_dict(content | {"label": "print(1)"})


def test_a_missing_target_is_not_known(air):
    rows, sketch = air
    known, coreset = rows.dropna(subset="PM2.5"), sc.coreset(sketch)
    slopes = LinearRegression().fit(known[INPUTS], known["PM2.5"]).coef_
    line = sc.decode(sketch, "linear", target="PM2.5", columns=INPUTS)
    assert line.coef == pytest.approx(slopes, abs=1.5)
    assert sc.risk(rows, line).count == len(known)
    fitted = coreset.fit(LinearRegression(), "PM2.5", INPUTS)
    assert fitted[-1].coef_ == pytest.approx(slopes, abs=1.5)
    assert list(coreset.fit(LogisticRegression(), columns=INPUTS).classes_) == [
        "clear",
        "grey",
        "smog",
    ]
    smoggy = coreset.fit(LogisticRegression(max_iter=500), '"PM2.5" > 150')
    assert "PM2.5" not in smoggy[0].feature_names_in_
    assert np.mean((smoggy.predict(known) == "true") == (known["PM2.5"] > 150)) > 0.85


def test_a_sample_has_the_tables_types_nulls_and_shares(air):
    rows, coreset = air[0], sc.coreset(air[1])
    sample = coreset.sample(5000, seed=1)
    assert (list(sample), len(sample)) == (list(rows), 5000)
    assert [str(sample[name].dtype) for name in ("wind", "PM2.5", "warm")] == [
        "float64",
        "Int64",
        "boolean",
    ]
    assert sample.isna().mean().to_dict() == pytest.approx(rows.isna().mean().to_dict(), abs=0.015)
    for name in ("sky", "warm", "site"):
        ours, theirs = (
            each[name].value_counts(normalize=True).to_dict() for each in (sample, rows)
        )
        assert ours == pytest.approx(theirs, abs=0.015)
    assert sample[:500].site.eq("hill").mean() == pytest.approx(0.5, abs=0.1)
    assert sample.equals(coreset.sample(5000, seed=1))
    assert not sample.equals(coreset.sample(5000, seed=2))


@pytest.mark.parametrize("n", [0, 1_000_001, 2.5, None, True])
def test_a_sample_past_the_limits_is_refused(air, n):
    with pytest.raises(sc.TaskError, match="from 1 to 1,000,000"):
        sc.coreset(air[1]).sample(n)

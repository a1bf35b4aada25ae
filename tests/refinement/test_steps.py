"""Refined models against fits on all rows, and the laws of updates."""

import pickle
import tracemalloc
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.cluster import KMeans
from sklearn.linear_model import Lasso, LogisticRegression, QuantileRegressor, Ridge
from sklearn.mixture import GaussianMixture

import sketchcore as sc
from sketchcore.refinement import add_files
from sketchcore.sketching import GroupReader, write_group
from tests.samples import design_for, sketched_shops

# The sketch is kept small, so that refining has something to gain.
pytestmark = pytest.mark.filterwarnings("ignore:The sketch leaves this model's risk uncertain")

TARGET_HAS_GAPS = pytest.mark.filterwarnings("ignore:.* 380 rows have a gap")

INPUTS, NUMBERS = ["age", "hours", "plan"], ["age", "noise", "spend"]
WITH_GAPS = {"columns": INPUTS, "missing": "indicator"}
CASES = {
    "kmeans": ("kmeans", {"k": 8, "columns": NUMBERS}),
    "gmm": ("gmm", {"k": 3, "columns": ["age", "spend"], "regularization": 1e-3}),
    "diagonal": ("gmm", {"k": 2, "columns": ["age", "spend"], "covariance": "diagonal"}),
    "ridge": ("linear", {"target": "hours", "columns": NUMBERS, "penalty": "ridge", "alpha": 900}),
    "lasso": ("linear", {"target": "hours", "columns": NUMBERS, "penalty": "lasso", "alpha": 0.2}),
    "absolute": ("linear", {"target": "spend", "columns": INPUTS, "loss": "absolute"}),
    "logistic": ("classifier", {"target": "left", "columns": INPUTS, "alpha": 50}),
    "classes": ("classifier", {"target": "plan", "columns": NUMBERS, "class_weight": "balanced"}),
    "hinge": ("classifier", {"target": "left", "columns": INPUTS, "loss": "hinge"}),
    "gaussian": ("glm", {"target": "hours", "columns": ["age", "plan", "spend"]}),
    "binomial": ("glm", {"target": "left", **WITH_GAPS}),
    "poisson": ("glm", {"target": "visits", **WITH_GAPS, "family": "poisson"}),
    "mlp": ("mlp", {"columns": INPUTS, "hidden": [6], "epochs": 2}),
    "boosted": ("boosted", {"columns": INPUTS, "trees": 12, "leaves": 6}),
    "boosted classes": ("boosted", {"target": "plan", "trees": 4, "leaves": 4}),
}


@cache
def decoded(case):
    task, options = CASES[case]
    return sc.decode(sketched_shops()[1], task, **options)


@cache
def refined(case):
    rows, sketch = sketched_shops()
    return sc.refine(sketch, decoded(case), rows, passes=3 if CASES[case][0] == "glm" else 2)


@pytest.fixture
def rows():
    return sketched_shops()[0]


@pytest.fixture
def sketch():
    return sketched_shops()[1]


@TARGET_HAS_GAPS
@pytest.mark.parametrize("case", CASES)
def test_sites_updates_add_up_to_one_pass_and_hold_the_exact_risk(case, rows):
    model = refined(case)
    whole, risk = sc.update(rows, model), sc.risk(rows, model)
    files = [sc.update(site, model).to_bytes() for _, site in rows.groupby("plan")]
    total = sum(map(sc.Update.from_bytes, files))
    assert (total.count, total.risk.skipped, total.model) == (risk.count, risk.skipped, risk.model)
    assert total.risk.confusion == risk.confusion
    assert total.risk.estimate == pytest.approx(risk.estimate, rel=1e-9)
    for name, values in whole.sums.items():
        assert total.sums[name] == pytest.approx(values, rel=1e-5, abs=1e-3)


@TARGET_HAS_GAPS
@pytest.mark.parametrize("case", CASES)
def test_a_refined_model_is_no_worse_and_knows_whose_risk_it_holds(case, rows):
    model = sc.Model.from_dict(refined(case).model_dump(mode="json"))
    state, risk = model.refinement, sc.risk(rows, model)
    assert model == refined(case)
    assert state.losses[0] == pytest.approx(sc.risk(rows, decoded(case)).estimate)
    # A penalised fit may trade a little of the loss for less penalty.
    assert risk.estimate < state.losses[0] * (1.001 if model.objective else 1)
    assert state.verified == (state.risk.model == model.fingerprint)
    if state.verified:
        assert (model.risk.kind, model.risk.estimate) == ("exact", pytest.approx(risk.estimate))
    else:
        assert state.pending.safe
        assert risk.estimate <= model.risk.high * (1.001 if model.objective else 1)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_glm_reaches_the_pooled_fit(family, rows):
    model = refined(family)
    rows = rows.dropna(subset=model.target)
    truth = rows.left == "yes" if family == "binomial" else rows[model.target]
    peer = sm.GLM(truth, design_for(model, rows), getattr(sm.families, family.title())()).fit()
    table = model.summary()
    assert ((table.coef - peer.params) / peer.bse).abs().max() < 0.002
    assert table.std_error.to_numpy() == pytest.approx(peer.bse, rel=2e-4)
    assert (model.errors, model.refinement.converged) == ("exact", True)
    assert model.refinement.passes <= 3


def test_after_a_rejected_step_a_glm_takes_newtons_own(rows, sketch):
    """A coreset that misleads once may do so for ever, as it did on nearly equal gaps."""
    stepped = sc.refine(sketch, decoded("binomial"), sc.update(rows, decoded("binomial")))
    state = stepped.refinement.copy_with(rejected=1, pending=None)
    model = stepped.copy_with(coef=stepped.coef / 2, refinement=state)
    peer, start = sm.Logit(rows.left == "yes", design_for(model, rows)), model.summary().coef
    end = start - np.linalg.solve(peer.hessian(start), peer.score(start))
    after = sc.refine(sketch, model, sc.update(rows, model))
    assert after.summary().coef.to_numpy() == pytest.approx(end, rel=1e-8)


def test_penalties_are_those_of_the_decode(rows):
    known = rows.dropna()
    for case, peer in (("ridge", Ridge(900)), ("lasso", Lasso(0.2, tol=1e-10))):
        model = refined(case)
        peer.fit(known[NUMBERS], known.hours)
        assert model.predict(known) == pytest.approx(peer.predict(known[NUMBERS]), rel=1e-6)
    model = refined("logistic")
    inputs = model.to_sklearn()[0].transform(rows) / model.scale
    peer = LogisticRegression(C=1 / 50, tol=1e-10, solver="newton-cg").fit(inputs, rows.left)
    assert model.predict_proba(rows) == pytest.approx(peer.predict_proba(inputs), abs=1e-4)


def test_surrogates_reach_the_optimum_of_the_rows(rows):
    model = refined("absolute")
    inputs = model.to_sklearn()[0].transform(rows)
    peer = QuantileRegressor(alpha=0, solver="highs-ipm").fit(inputs, rows.spend)
    assert model.risk.estimate < 1.0002 * np.abs(peer.predict(inputs) - rows.spend).mean()


def test_clusters_match_scikit_learn(rows):
    model = refined("kmeans")
    peer = KMeans(8, n_init=5, random_state=0).fit(rows[NUMBERS] / rows[NUMBERS].std(ddof=0))
    assert sc.risk(rows, model).estimate < 1.005 * peer.inertia_ / len(rows)
    model, values = refined("gmm"), rows[["age", "spend"]]
    peer = GaussianMixture(3, reg_covar=1e-3, random_state=0).fit(values / values.std(ddof=0))
    best = np.log(values.std(ddof=0)).sum() - peer.score(values / values.std(ddof=0))
    assert sc.risk(rows, model).estimate < best + 0.02


@pytest.mark.filterwarnings("ignore:The last step has not been checked")
@pytest.mark.parametrize("case", ["boosted", "mlp", "poisson", "hinge"])
def test_a_step_that_raises_the_loss_is_shortened_or_undone(case, rows, sketch):
    start = decoded(case)
    honest = sc.update(rows, start)
    # A network that is told of a slightly wrong gradient may still improve on the coreset's.
    wrong = -400 if case == "mlp" else -2
    misleading = replace(honest, sums={**honest.sums, "gradient": wrong * honest.sums["gradient"]})
    bad = sc.refine(sketch, start, misleading)
    check = sc.update(rows, bad)
    assert check.risk.estimate > honest.risk.estimate
    shorter = sc.refine(sketch, bad, check)
    assert (shorter.refinement.rejected, shorter.refinement.risk) == (1, honest.risk)
    assert case == "mlp" or sc.risk(rows, shorter).estimate < check.risk.estimate  # If convex.
    undone = sc.refine(sketch, bad, check, final=True)
    assert sc.risk(rows, undone).estimate == pytest.approx(honest.risk.estimate)
    assert undone.risk.estimate == honest.risk.estimate


def test_updates_that_do_not_belong_are_refused(rows, sketch):
    model, other = decoded("binomial"), decoded("poisson")
    half, whole = sc.update(rows[:2000], model), sc.update(rows, model)
    stepped = sc.refine(sketch, model, whole)
    another_spec = sc.sketch(rows, sc.Spec.from_data(rows[:900], all_columns=True, size=8))
    for message, attempt in {
        "same rows": lambda: half + sc.update(rows[:2000][::-1], model),
        "different models": lambda: half + sc.update(rows[2000:], other),
        "Make the update again": lambda: sc.refine(sketch, other, whole),
        "already been used": lambda: sc.refine(sketch, stepped, whole),
        "2,000 rows, and the sketch 4,000": lambda: sc.refine(sketch, model, half),
        "another spec": lambda: sc.refine(another_spec, stepped, rows),
        'differ in "age"': lambda: sc.refine(another_spec, model, whole),
        "cannot be refined": lambda: sc.update(rows, sc.decode(sketch, "pca", columns=NUMBERS)),
        "sums that this model needs": lambda: sc.refine(sketch, model, replace(whole, sums={})),
        "from 1 to 100": lambda: sc.refine(sketch, model, rows, passes=0),
        "another kind of file": lambda: sc.Update.from_bytes(sketch.to_bytes()),
        "checksum": lambda: sc.Update.from_bytes(whole.to_bytes().replace(b"glm", b"gmm")),
        "no row": lambda: sc.update(rows[:0], model),
    }.items():
        with pytest.raises(sc.SketchError, match=message):
            attempt()
    assert sc.refine(sketch, model, half, any_count=True).risk.count == 2000


def test_a_network_warns_until_its_last_step_is_checked(rows, sketch):
    with pytest.warns(sc.SketchWarning, match="has not been checked"):
        stepped = sc.refine(sketch, decoded("mlp"), sc.update(rows, decoded("mlp")))
    assert not sc.refine(sketch, stepped, sc.update(rows, stepped), final=True).warnings


@pytest.mark.parametrize("case", ["kmeans", "gaussian", "boosted"])
def test_as_many_other_rows_are_not_taken_for_the_sketchs(case, rows, sketch):
    model, other = decoded(case), rows.assign(age=rows.age + rows.age.std() / 20)
    update = sc.update(other[:900], model) + sc.update(other[900:], model)
    with pytest.raises(sc.SketchError, match='the mean of "age" is about'):
        sc.refine(sketch, model, sc.Update.from_bytes(update.to_bytes()))
    with pytest.raises(sc.SketchError, match="3,999 rows, and the sketch 4,000"):
        sc.refine(sketch, model, sc.update(rows[1:], model))


@pytest.mark.parametrize("case", ["kmeans", "gmm", "gaussian", "poisson", "hinge", "boosted"])
def test_sums_that_no_rows_could_give_are_refused(case, rows, sketch):
    model = decoded(case)
    honest = sc.update(rows, model)
    forged = [replace(honest, sums={**honest.sums, name: np.full_like(values, 1e30)})
              for name, values in honest.sums.items() if values.dtype.kind == "f"]  # fmt: skip
    forged.append(replace(honest, risk=honest.risk.copy_with(estimate=1e30)))
    if case != "gmm":
        forged.append(replace(honest, risk=honest.risk.copy_with(estimate=-1.0)))
    for name in {"squares", "second", "hessian", "counts"} & set(honest.sums):
        forged.append(replace(honest, sums={**honest.sums, name: -honest.sums[name]}))
    for update in forged:
        with pytest.raises(sc.TaskError, match="no rows could give"):
            sc.refine(sketch, model, update)


def test_no_file_inflates_beyond_what_its_model_implies(rows):
    model = decoded("gaussian")
    honest, zeros = sc.update(rows, model), np.zeros(2**22)
    long = replace(honest, sums=dict.fromkeys(honest.sums, zeros)).to_bytes()
    # This one declares the right lengths, and has thousands of rows of each.
    tall = {name: np.zeros((4096, len(values))) for name, values in honest.sums.items()}
    tall = write_group(GroupReader(honest.to_bytes()).attributes, tall, compressed=True)
    for content, cause in [(long, "sums that this model needs"), (tall, "would inflate")]:
        tracemalloc.start()
        with pytest.raises(sc.SketchError, match=cause):
            add_files(model, [("A file", content)] * 6)
        assert tracemalloc.get_traced_memory()[1] < 1e6
        tracemalloc.stop()


@pytest.mark.parametrize("case", ["kmeans", "boosted"])
def test_thin_cells_are_withheld_and_the_step_still_helps(case, rows, sketch):
    model, sites = decoded(case), [rows[:300], rows[300:]]
    assert np.isin(sc.update(sites[0], model).sums["counts"], range(1, 20)).any()
    updates = [sc.update(site, model, min_rows=20) for site in sites]
    for update in updates:
        counts, *others = update.sums.values()
        assert counts[counts > 0].min() >= 20
        assert not any(values.reshape(len(counts), -1)[counts == 0].any() for values in others)
    assert sc.risk(rows, sc.refine(sketch, model, updates)).estimate < sum(updates).risk.estimate


def test_the_rows_reveal_collinearity_and_separation_that_the_sketch_cannot():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=600), "kind": rng.choice(["u", "v", "w"], 600)})
    rows["y"] = (rng.poisson(3, 600) * (rows.kind != "w")).mask(rows.index < 100)
    rows["b"] = np.where(rows.y.isna(), rng.normal(size=600), 2 * rows.a)
    options = {"categories": ["kind"], "missing": "fill", "size": 16, "crosstabs": False}
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, **options))
    with pytest.warns(sc.SketchWarning):
        model = sc.decode(sketch, "glm", target="y", family="poisson")
    with pytest.warns(sc.SketchWarning):
        model = sc.refine(sketch, model, rows, passes=5)
    assert '"a" and "b" are collinear' in model.warnings[0]
    assert 'separation in "kind"' in model.warnings[1]


def test_stored_models_and_updates_mean_what_they_did():
    folder = Path(__file__).parents[1] / "golden" / "v2"
    model, update = (
        sc.Model.load(folder / "boosted.json"),
        sc.Update.load(folder / "boosted.update"),
    )
    rows = sketched_shops()[0]
    assert (update.model, update.step, len(model.probes) > 0) == (model.fingerprint, 1, True)
    again = pickle.loads(pickle.dumps(sc.update(rows, model)))
    assert update.sums["gradient"] == pytest.approx(again.sums["gradient"], abs=1e-3)
    glm = sc.Model.load(folder / "glm.json")
    assert sc.risk(rows, glm).estimate == pytest.approx(glm.refinement.risk.estimate)
    for file in (folder / "glm.update", folder.with_name("v3") / "glm.update"):
        stored = add_files(glm, [("The file", file.read_bytes())])
        assert stored.sums["hessian"] == pytest.approx(sc.update(rows, glm).sums["hessian"])

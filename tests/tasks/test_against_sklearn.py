import warnings
from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF, PCA, MiniBatchDictionaryLearning
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    QuantileRegressor,
    Ridge,
)
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import sketchcore as sc
from tests.samples import blobs

COLUMNS = ["c0", "c1", "c2", "c3"]


def standardised(frame):
    return StandardScaler().fit_transform(frame[COLUMNS])


@pytest.mark.parametrize(("decoder", "slack"), [("coreset", 1.01), ("matching", 1.1)])
def test_kmeans_is_as_good_as_lloyd_on_the_rows(clusters, decoder, slack):
    frame, sketch = clusters
    model = sc.decode(sketch, "kmeans", k=5, decoder=decoder)
    best = KMeans(5, n_init=10, random_state=0).fit(standardised(frame)).inertia_ / len(frame)
    assert 0.99 * best <= sc.risk(frame, model).estimate <= slack * best
    np.testing.assert_allclose(
        model.weights, np.bincount(model.predict(frame)) / len(frame), atol=0.01
    )


def test_kmedians_of_one_column_is_the_median():
    values = np.random.default_rng(0).exponential(size=(20_000, 1))
    model = sc.decode(sc.sketch(values, sc.Spec.from_data(values, size=256)), "kmedians", k=1)
    assert model.centers[0, 0] == pytest.approx(np.median(values), abs=0.02)


@pytest.mark.parametrize("decoder", ["coreset", "matching"])
@pytest.mark.parametrize(("ours", "theirs"), [("full", "full"), ("diagonal", "diag")])
def test_gmm_reaches_the_likelihood_of_em_on_the_rows(clusters, ours, theirs, decoder):
    frame, sketch = clusters
    model, rows = sc.decode(sketch, "gmm", k=5, covariance=ours, decoder=decoder), frame[COLUMNS]
    peer = GaussianMixture(5, covariance_type=theirs, random_state=0).fit(standardised(frame))
    best = peer.score(standardised(frame)) - np.log(rows.std(ddof=0)).sum()
    assert model.log_density(rows).mean() >= best - 0.03
    np.testing.assert_allclose(model.log_density(rows), model.to_sklearn().score_samples(rows))
    assert np.abs((model.sample(20_000).mean(axis=0) - rows.mean()) / rows.std()).max() < 0.05


def test_the_wasserstein_risk_of_a_mixture_is_a_known_shift():
    values = np.random.default_rng(0).normal(size=(20_000, 1))
    model = {"task": "gmm", "columns": ["x0"], "loss": "wasserstein", "weights": [1]}
    model |= {"means": [[2]], "covariances": [[1]]}
    for data in (values, sc.sketch(values, sc.Spec.from_data(values, size=128))):
        risk = sc.risk(data, model)
        assert (risk.kind, risk.wasserstein.constant) == ("estimate", 1)
        assert risk.estimate == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("standardize", [True, False])
def test_pca_is_exact(clusters, standardize):
    frame, sketch = clusters
    model = sc.decode(sketch, "pca", k=3, standardize=standardize)
    peer = PCA(3, svd_solver="full").fit(standardised(frame) if standardize else frame[COLUMNS])
    np.testing.assert_allclose(model.components, peer.components_, atol=1e-9)
    np.testing.assert_allclose(model.explained_variance, peer.explained_variance_, rtol=1e-9)
    assert model.risk.kind == "exact"


@pytest.mark.parametrize("target", ["c1", ["c1", "c3"]])
@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({}, LinearRegression()),
        ({"penalty": "ridge", "alpha": 3e4}, Ridge(3e4)),
        ({"penalty": "lasso", "alpha": 9}, Lasso(9, tol=1e-14, max_iter=10**6)),
    ],
)
def test_least_squares_is_exact(clusters, options, peer, target):
    frame, sketch = clusters
    model = sc.decode(sketch, "linear", target=target, **options)
    peer.fit(frame[model.columns], frame[target])
    np.testing.assert_allclose(model.coef, peer.coef_, atol=1e-8)
    np.testing.assert_allclose(model.predict(frame), peer.predict(frame[model.columns]), atol=1e-7)


def test_least_squares_with_a_constant_and_a_copied_column():
    frame = blobs()[0]
    frame = frame.assign(same=4.2, copy=frame.c0 * 3)
    model = sc.decode(sc.sketch(frame, sc.Spec.from_data(frame, size=8)), "linear", target="c1")
    peer = LinearRegression().fit(frame[["c0", "c2", "c3"]], frame.c1)
    np.testing.assert_allclose(
        model.predict(frame), peer.predict(frame[["c0", "c2", "c3"]]), atol=1e-8
    )


def test_absolute_loss_matches_median_regression(clusters):
    frame, sketch = clusters
    model = sc.decode(sketch, "linear", target="c1", loss="absolute")
    peer = QuantileRegressor(alpha=0, solver="highs-ipm").fit(frame[model.columns], frame.c1)
    best = np.abs(peer.predict(frame[model.columns]) - frame.c1).mean()
    assert best <= sc.risk(frame, model).estimate <= 1.003 * best


def test_nonlinear_regressors_find_what_a_line_cannot():
    rng = np.random.default_rng(0)
    rows = rng.uniform(-2, 2, (20_000, 3))
    rows[:, 2] = rows[:, 0] * rows[:, 1] + 0.1 * rng.normal(size=len(rows))
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=512))
    with warnings.catch_warnings(action="ignore"):  # So small a risk is uncertain for its size.
        network = sc.decode(sketch, "mlp", target="x2", epochs=10)
    trees = sc.coreset(sketch).fit(HistGradientBoostingRegressor(random_state=0), target="x2")
    assert sc.risk(rows, network).estimate < 0.03
    assert sc.risk(rows, trees, target="x2").estimate < 0.03
    moved = rows + 0.01 * network.scale * np.array([0.6, 0.8, 0])
    assert np.abs(network.predict(moved) - network.predict(rows)).max() <= 0.01 * network.lipschitz


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("groups", [None, [0, 3]])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
def test_classifiers_match_those_fitted_on_the_rows(clusters, loss, groups):
    frame, sketch = clusters
    model = sc.decode(sketch, "classifier", loss=loss, groups=groups)
    rows = frame[frame.label.isin(groups or range(5))]
    peer = LogisticRegression() if loss == "logistic" else LinearSVC(loss=loss, random_state=0)
    peer = make_pipeline(StandardScaler(), peer).fit(rows[COLUMNS], rows.label)
    with pytest.warns(sc.SketchWarning, match="unknown class") if groups else nullcontext():
        truth = sc.risk(frame, model)
    assert (truth.count, truth.skipped) == (len(rows), len(frame) - len(rows))
    assert truth.accuracy == pytest.approx(peer.score(rows[COLUMNS], rows.label), abs=0.006)
    assert truth.accuracy == np.mean(model.predict(rows) == rows.label.astype(str))
    if loss == "logistic":
        assert np.abs(model.predict_proba(rows) - peer.predict_proba(rows[COLUMNS])).mean() < 0.004


def test_an_estimator_without_weights_is_fitted_on_draws(clusters):
    frame, sketch = clusters
    fitted = sc.coreset(sketch).fit(KNeighborsClassifier(25))
    best = sc.risk(frame, sc.decode(sketch, "classifier")).accuracy
    assert sc.risk(frame, fitted, target="label").accuracy > best - 0.02


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_factorisations_reconstruct_as_well_as_those_fitted_on_the_rows():
    rng = np.random.default_rng(0)
    rows = rng.exponential(size=(5000, 3)) @ rng.random((3, 6)) + 0.2 * rng.random((5000, 6))
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=256))
    best = NMF(2, max_iter=2000, tol=1e-7).fit(rows).reconstruction_err_ ** 2 / len(rows)
    assert sc.risk(rows, sc.decode(sketch, "nmf", k=2)).estimate == pytest.approx(best, rel=0.005)

    scaled = StandardScaler().fit_transform(rows)
    peer = MiniBatchDictionaryLearning(4, transform_algorithm="lasso_cd", random_state=0).fit(
        scaled
    )
    codes = peer.transform(scaled)
    best = (((scaled - codes @ peer.components_) ** 2).sum() + 2 * np.abs(codes).sum()) / len(rows)
    assert 0.9 * best < sc.risk(rows, sc.decode(sketch, "dictionary", k=4)).estimate < 1.005 * best


def test_quantiles_and_histograms_match_the_rows(clusters):
    frame, sketch = clusters
    model = sc.decode(sketch, "quantiles", probabilities=[0, 0.1, 0.5, 0.9, 1], bins=8)
    for name in COLUMNS:
        quantiles, histogram = model.quantiles[name], model.histograms[name]
        assert (quantiles[0], quantiles[-1]) == (frame[name].min(), frame[name].max())
        ranks = [np.mean(frame[name] <= value) for value in quantiles[1:-1]]
        np.testing.assert_allclose(ranks, [0.1, 0.5, 0.9], atol=0.01)
        np.testing.assert_allclose(histogram.counts, np.histogram(frame[name], 8)[0], atol=60)


def test_models_from_elsewhere_are_scored_as_their_own_libraries_score_them(clusters):
    frame, sketch = clusters
    rows = frame[COLUMNS]
    kmeans = KMeans(3, n_init=1, random_state=0).fit(rows)
    line = LinearRegression().fit(rows[["c0", "c3"]], rows.c1)
    density = GaussianMixture(2, random_state=0).fit(rows.to_numpy())
    classes = LogisticRegression(max_iter=500).fit(rows[["c0"]], frame.label)
    plain_json = {"task": "kmeans", "columns": COLUMNS, "centers": kmeans.cluster_centers_.tolist()}
    for model, options, truth in [
        (kmeans, {}, kmeans.inertia_ / len(rows)),
        (plain_json, {}, kmeans.inertia_ / len(rows)),
        (
            line,
            {"target": "c1"},
            (1 - line.score(rows[["c0", "c3"]], rows.c1)) * rows.c1.var(ddof=0),
        ),
        (density, {"columns": COLUMNS}, -density.score(rows.to_numpy())),
        (classes, {"target": "label"}, 1 - classes.score(rows[["c0"]], frame.label)),
        (lambda table: (table.c0 - 50).abs(), {}, (rows.c0 - 50).abs().mean()),
    ]:
        assert sc.risk(frame, model, **options).estimate == pytest.approx(truth, rel=1e-6)
        estimate = sc.risk(sketch, model, **options)
        assert (estimate.kind, estimate.estimate) == ("estimate", pytest.approx(truth, rel=0.04))

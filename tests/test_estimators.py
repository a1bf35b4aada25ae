import pickle

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sketchcore as sc
from sketchcore import SketchGaussianMixture, SketchKMeans, estimators
from tests.samples import blobs

ROWS, LABELS = blobs(rows=3000, width=3, clusters=4)


# No check is expected to fail.
@parametrize_with_checks([SketchKMeans(2, size=16), SketchGaussianMixture(2, size=16)])
@pytest.mark.filterwarnings("ignore:The sketch (leaves|is too small)", "ignore:The decoded points")
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, one check skips itself.
    check(estimator)


def test_kmeans_in_a_pipeline_is_as_good_as_lloyd():
    ours = make_pipeline(StandardScaler(), SketchKMeans(4, size=256)).fit(ROWS)
    theirs = make_pipeline(StandardScaler(), KMeans(4, n_init=5, random_state=0)).fit(ROWS)
    assert adjusted_rand_score(ours.predict(ROWS), LABELS) > 0.99
    assert ours.score(ROWS) == pytest.approx(theirs.score(ROWS), rel=0.01)
    assert ours[-1].inertia_ == pytest.approx(theirs[-1].inertia_, rel=0.1)
    distances = ours.transform(ROWS)
    assert (distances.min(axis=1) ** 2).sum() == pytest.approx(-ours.score(ROWS))
    assert np.array_equal(distances.argmin(axis=1), ours[-1].labels_)


def test_mixture_is_as_likely_as_em():
    ours = SketchGaussianMixture(4, covariance_type="diag", size=256).fit(ROWS)
    theirs = GaussianMixture(4, covariance_type="diag", n_init=5, random_state=0).fit(ROWS)
    assert ours.score(ROWS) == pytest.approx(theirs.score(ROWS), abs=0.05)
    assert (ours.aic(ROWS), ours.bic(ROWS)) == pytest.approx(
        (theirs.aic(ROWS), theirs.bic(ROWS)), abs=0.1 * len(ROWS)
    )
    assert ours.bic(ROWS) - ours.aic(ROWS) == pytest.approx(theirs.bic(ROWS) - theirs.aic(ROWS))
    assert ours.covariances_.shape == theirs.covariances_.shape
    assert np.array_equal(ours.predict_proba(ROWS).argmax(axis=1), ours.predict(ROWS))
    assert adjusted_rand_score(ours.predict(ROWS), LABELS) > 0.99


def test_batches_give_the_sketch_of_all_rows_and_one_decode(monkeypatch):
    decodes = []
    monkeypatch.setattr(
        estimators, "decode", lambda *args, **k: decodes.append(1) or sc.decode(*args, **k)
    )
    estimator = SketchKMeans(4, standardize=True, size=256)
    for start in range(0, len(ROWS), 500):
        estimator.partial_fit(ROWS[start : start + 500])
    assert estimator.sketch_.close_to(sc.sketch(ROWS, estimator.sketch_.spec))
    assert adjusted_rand_score(estimator.predict(ROWS), LABELS) > 0.99
    assert estimator.model_.columns == list(ROWS.columns)
    copy = pickle.loads(pickle.dumps(estimator))
    assert np.array_equal(copy.cluster_centers_, estimator.cluster_centers_)
    assert len(decodes) == 1


def test_an_agreed_spec_is_used_if_it_fits():
    spec = sc.Spec.from_data(ROWS, size=64)
    assert SketchKMeans(spec=spec).partial_fit(ROWS.to_numpy()).sketch_.spec is spec
    with pytest.raises(sc.SpecError, match="columns of X, in order"):
        SketchKMeans(spec=spec).partial_fit(ROWS[["c1", "c0", "c2"]])


def test_a_value_that_looks_like_a_marker_is_a_value():
    rows = ROWS.assign(c0=ROWS.c0.mask(ROWS.index < 300, -999))
    centres = SketchKMeans(5, size=256).fit(rows).cluster_centers_
    assert centres[:, 0].min() == pytest.approx(-999, abs=1)

"""Tasks on real releases. The noise cannot be seeded, so each limit leaves wide room."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression

import sketchcore as sc
from tests.samples import blobs, messy

# These sketches are tiny, to be quick.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(mostly privacy noise|decoded points|features):sketchcore.SketchWarning"
)


def public(frame, **options):
    """Return a spec whose bounds hold all the rows, so that none is clipped."""
    return sc.Spec.from_data(frame, public=True, **{"size": 128} | options)


def test_clusters_and_a_classifier_from_three_sites_match_scikit_learn():
    frame, labels = blobs(30_000, width=3, spread=1.0)
    table = frame.assign(kind=np.where(labels < 2, "a", "b"))
    spec = public(table, by="kind")
    total = sum(sc.release(table[site::3], spec, epsilon=2) for site in range(3))
    scaled = (frame - frame.mean()) / frame.std(ddof=0)

    model = sc.decode(total, "kmeans", k=5)
    best = KMeans(5, n_init=5, random_state=0).fit(scaled).inertia_ / len(frame)
    assert sc.risk(frame, model).estimate < 1.08 * best
    assert not any("mostly privacy noise" in message for message in model.warnings)

    accuracy = LogisticRegression().fit(scaled, table.kind).score(scaled, table.kind)
    assert sc.risk(table, sc.decode(total, "classifier")).accuracy > accuracy - 0.02


@pytest.mark.parametrize(("task", "options"), [("linear", {"target": "price"}), ("pca", {"k": 1})])
def test_an_exact_risk_becomes_an_estimate_whose_interval_fits_its_error(task, options):
    frame = messy(20_000)[["weight", "price", "items"]].dropna().query("price < 1000")
    spec = public(frame, size=8)
    plain, risks, truths = sc.sketch(frame, spec), [], []
    for _ in range(30):
        model = sc.decode(sc.release(frame, spec, epsilon=3), task, **options)
        risks.append(model.risk)
        truths.append(sc.risk(plain, model))
    assert ({one.kind for one in risks}, {one.kind for one in truths}) == ({"estimate"}, {"exact"})
    errors = np.abs([a.estimate - b.estimate for a, b in zip(risks, truths, strict=True)])
    halves = np.array([one.high - one.estimate for one in risks])
    assert np.mean(errors < halves) >= 0.75
    assert halves.mean() < 6 * errors.mean()


@pytest.mark.parametrize("rows", [0, 200])
@pytest.mark.filterwarnings("ignore:.*keep them at this site:sketchcore.SketchWarning")
def test_a_sketch_that_is_mostly_noise_gives_warnings_and_finite_numbers(rows):
    ranges, options = {"weight": (0, 25), "price": (0, 99), "items": (3, 3)}, {"missing": "fill"}
    spec = sc.Spec.from_ranges(ranges, levels={"size": ["small"]}, size=32, **options)
    private = sc.release(messy()[:rows], spec, epsilon=0.1)
    for task, given in [("kmeans", {"k": 1}), ("pca", {"k": 1}), ("linear", {"target": "weight"})]:
        try:
            risk = sc.decode(private, task, **given).risk
        except sc.TaskError as refusal:
            assert "The sketch is mostly privacy noise" in str(refusal)
            continue
        assert "The sketch is mostly privacy noise" in " ".join(risk.warnings)
        assert risk.kind == "estimate"
        assert 0 <= risk.low <= risk.estimate <= risk.high < np.inf


def test_a_column_that_loose_bounds_drown_is_named():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 2)), columns=["a", "b"])
    spec = sc.Spec.from_ranges({"a": (-5, 5), "b": (-1e4, 1e4)}, size=8)
    with pytest.warns(sc.SketchWarning, match='spread of "b" is mostly privacy noise'):
        sc.decode(sc.release(frame, spec, epsilon=1), "pca")


def test_a_class_with_no_rows_is_named_only_by_tasks_that_use_it():
    frame, labels = blobs(20_000, width=2, clusters=2)
    table = frame.assign(kind=labels)
    private = sc.release(table, public(table, by="kind", groups=[0, 1, 2], size=32), epsilon=2)
    for task, options, named in (("classifier", {}, True), ("kmeans", {"k": 2}, False)):
        assert ('Group "2"' in " ".join(sc.decode(private, task, **options).warnings)) == named


def test_plain_rows_outside_the_bounds_are_not_clipped_by_a_merge():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, 2)), columns=["a", "b"])
    spec = public(frame, size=32)
    mixed = sc.release(frame, spec, epsilon=3) + sc.sketch(frame[:200] + 100, spec)
    centres = sc.decode(mixed, "kmeans", k=2).centers
    assert np.sort(centres[:, 0]) == pytest.approx([0, 100], abs=1)


@pytest.mark.parametrize("crosstabs", [False, True])
def test_least_squares_leans_on_the_features_when_wide_bounds_blur_the_moments(crosstabs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000)
    frame = pd.DataFrame({"x": x, "y": x + 0.5 * rng.normal(size=len(x))})
    spec = public(frame, size=128, crosstabs=crosstabs)
    wide = [column.copy_with(bounds=(-50.0, 50.0)) for column in spec.inputs]
    releases = [sc.release(frame, spec.copy_with(inputs=tuple(wide)), epsilon=1) for _ in range(3)]
    assert releases[0].summary().noise["second_moment"] > 1
    slopes = [sc.decode(private, "linear", target="y").coef[0] for private in releases]
    assert np.median(slopes) == pytest.approx(1, abs=0.1)

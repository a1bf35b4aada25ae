import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import sketchcore as sc
from sketchcore.evaluation import Predicted, Tally


def patients(count, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(count, 2)), columns=["a", "b"])
    score = rows.a - 0.5 * rows.b + rng.logistic(size=count)
    return rows.assign(
        y=1e6 + score,
        ill=np.where(score > 1, "yes", "no"),
        stage=np.array([*"ijk"])[np.digitize(score, [-1, 1])],
        site=rng.choice(["north", "south", "west"], count),
        seen=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.random(count) * 80, "D"),
    )


ROWS = patients(3000)
INPUTS = ["a", "b"]


@pytest.fixture(scope="module")
def sketch():
    return sc.sketch(ROWS, sc.Spec.from_data(ROWS, [*INPUTS, "y", "ill", "stage"], size=256))


def for_classes(truth, chances):
    chances = chances[:, 1] if chances.shape[1] == 2 else chances
    return {
        "auc": metrics.roc_auc_score(truth, chances, multi_class="ovr"),
        "log_loss": metrics.log_loss(truth, chances),
        "brier": metrics.brier_score_loss(truth, chances, pos_label=max(truth)),
    }


def for_numbers(truth, predicted):
    return {
        "rmse": metrics.root_mean_squared_error(truth, predicted),
        "mae": metrics.mean_absolute_error(truth, predicted),
        "r2": metrics.r2_score(truth, predicted),
    }


@pytest.mark.parametrize(
    ("task", "target"),
    [("classifier", "ill"), ("classifier", "stage"), ("boosted", "ill"), ("linear", "y")],
)
def test_metrics_equal_scikit_learns_overall_and_by_group(sketch, task, target):
    options = {"trees": 5} if task == "boosted" else {}
    model = sc.decode(sketch, task, target=target, columns=INPUTS, **options)
    risk = sc.risk(ROWS, model, by="site")
    assert list(risk.groups) == ["north", "south", "west"]
    for found, rows in [(risk, ROWS), *((risk.groups[k], v) for k, v in ROWS.groupby("site"))]:
        if target == "y":
            assert found.metrics == pytest.approx(for_numbers(rows.y, model.predict(rows)))
        else:
            expected = for_classes(rows[target], model.predict_proba(rows))
            assert found.metrics == pytest.approx(expected)


def test_estimators_have_metrics_too():
    for target in ("ill", "stage"):
        model = LogisticRegression().fit(ROWS[INPUTS], ROWS[target])
        expected = for_classes(ROWS[target], model.predict_proba(ROWS[INPUTS]))
        assert sc.risk(ROWS, model, target=target).metrics == pytest.approx(expected)
    machine = LinearSVC().fit(ROWS[INPUTS], ROWS.ill)
    auc = metrics.roc_auc_score(ROWS.ill, machine.decision_function(ROWS[INPUTS]))
    assert sc.risk(ROWS, machine, target="ill").metrics == pytest.approx({"auc": auc})
    line = Ridge().fit(ROWS[INPUTS], ROWS.y)
    expected = for_numbers(ROWS.y, line.predict(ROWS[INPUTS]))
    assert sc.risk(ROWS, line, target="y").metrics == pytest.approx(expected)


def test_the_calibration_table_is_that_of_deciles(sketch):
    model = sc.decode(sketch, "classifier", target="ill", columns=INPUTS)
    chances = model.predict_proba(ROWS)[:, 1]
    expected = calibration_curve(ROWS.ill == "yes", chances, n_bins=10, strategy="quantile")
    bins = sc.risk(ROWS, model).calibration
    assert {(each.label, each.count) for each in bins} == {("yes", 300)}
    np.testing.assert_allclose(np.transpose([(b.observed, b.predicted) for b in bins]), expected)


def test_sites_files_add_and_hold_no_score_of_a_few_rows(sketch):
    for task, target in (("classifier", "ill"), ("linear", "y")):
        model = sc.decode(sketch, task, target=target, columns=INPUTS)
        parts = [
            sc.risk(rows, model, by="seen", period="month") for _, rows in ROWS.groupby("site")
        ]
        files = [sc.Risk.model_validate_json(part.model_dump_json()) for part in parts]
        assert files == parts
        assert all(run[1] >= 10 for f in files for ranking in f.tally.rankings for run in ranking)
        total = sum(files)
        assert total.metrics == pytest.approx(sc.risk(ROWS, model).metrics, abs=3e-4)
        assert list(total.groups) == ["2024-01", "2024-02", "2024-03"]
        february = sc.risk(ROWS[ROWS.seen.dt.month == 2], model)
        # It has only 1,000 rows, in runs of ten at each site.
        assert total.groups["2024-02"].metrics == pytest.approx(february.metrics, abs=2e-3)


@pytest.mark.parametrize("shape", ["plain", "narrow", "ties", "rare"])
def test_the_auc_of_many_blocks_is_within_a_thousandth_in_any_order(shape):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=200_000)
    truth = latent + rng.logistic(size=len(latent)) > (8 if shape == "rare" else 0)
    scores = {"narrow": 0.3 + 1e-9 * latent, "ties": np.where(latent < 1, latent.round(), latent)}
    scores = scores.get(shape, latent)
    for order in (np.arange(len(truth)), np.argsort(truth), np.argsort(scores)):
        first, *rest = (
            Tally.of(Predicted("scores", ["yes"], truth[at, None], scores[at, None]))
            for at in np.array_split(order, 40)
        )
        found = sum(rest, first).metrics()["auc"]
        assert found == pytest.approx(metrics.roc_auc_score(truth, scores), abs=2e-4)


def test_a_small_group_cannot_be_read_off_the_others(sketch):
    model = sc.decode(sketch, "linear", target="y", columns=INPUTS)
    rows = ROWS.assign(site=["lone"] + ["small"] * 99 + ["large"] * 2900)
    shared = sc.risk(rows, model, by="site").withholding(10)
    assert {name: each.count for name, each in shared.groups.items()} == {
        "large": 2900,
        "(other)": 100,
    }


def test_a_figure_that_the_rows_do_not_define_is_left_out(sketch):
    model = sc.decode(sketch, "classifier", target="ill", columns=INPUTS)
    assert set(sc.risk(ROWS, model, by="ill").groups["no"].metrics) == {"log_loss", "brier"}
    with pytest.raises(sc.TaskError, match="more than 1,000 groups"):
        sc.risk(ROWS, model, by="a")

"""Metrics over HTTP: on a source, and over the sites' rows in masked rounds."""

import uuid

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore import refinement
from sketchcore_service import ServiceError
from tests.evaluation.test_metrics import for_classes, for_numbers, patients
from tests.refinement.test_holdout import is_held
from tests.service.test_rounds import take_part

ROWS = patients(6000).assign(ward=np.repeat(["big", "small", "tiny"], [5000, 985, 15]))
SITES = {site: rows.drop(columns="site") for site, rows in ROWS.groupby("site")}
SPEC = sc.Spec.from_data(ROWS, ["a", "b", "y", "ill", "ward"], size=64, holdout=0.25)
HELD = ROWS[is_held(ROWS, SPEC)]
CHANCES = {"task": "classifier", "columns": ["a", "b"], "coef": [[1, -0.5]], "intercept": [-1]}
CHANCES = sc.Model.from_dict(CHANCES | {"label": "ill", "classes": ["no", "yes"]})
LINE = {"task": "linear", "columns": ["a"], "target": "y", "coef": [1], "intercept": 1e6}
LINE = sc.Model.from_dict(LINE | {"encodings": [SPEC.inputs[2]]})


def filled(service):
    pool = service.client.create(uuid.uuid4().hex, SPEC)
    for site, rows in SITES.items():
        pool.push(rows, site=site, time_column="seen", period="month")
    return pool


def expected(model, rows):
    if model is LINE:
        return pytest.approx(for_numbers(rows.y, model.predict(rows)))
    return pytest.approx(for_classes(rows.ill, model.predict_proba(rows)), abs=2e-3)


@pytest.mark.parametrize(
    ("model", "option", "labels"),
    [
        (CHANCES, {"by": "site"}, HELD.site),
        (LINE, {"period": "month"}, HELD.seen.dt.strftime("%Y-%m")),
        (LINE, {"by": "ward"}, HELD.ward.where(HELD.ward == "big", "(other)")),
    ],
)
def test_masked_rounds_score_the_held_out_rows_in_groups(service, model, option, labels):
    pool = filled(service)
    pool.start_scoring(model, id="run", **option)
    take_part(pool, *SITES, tables=SITES, tell=lambda question: None)
    risk = pool.scores("run")
    assert (risk.count, risk.metrics) == (len(HELD), expected(model, HELD))
    assert set(risk.groups) == set(labels)
    for label, rows in HELD.groupby(labels):
        assert risk.groups[label].metrics == expected(model, rows)


@pytest.mark.slow
def test_trees_stop_on_the_sites_held_out_loss(service):
    pool = filled(service)
    first = pool.decode("boosted", target="ill", columns=["a", "b"], trees=60, leaves=60)
    pool.start_refinement(first, id="run")
    take_part(pool, *SITES, tables=SITES, tell=lambda question: None)
    model = pool.refined_model("run")
    held = model.refinement.held_out
    assert model.refinement.converged
    assert held.estimate == pytest.approx(min(pool.refinement("run").held_out_losses))
    assert held.metrics == pytest.approx(sc.risk(HELD, model).metrics, abs=1e-3)
    assert sum(each.count for each in held.calibration) == len(HELD)
    assert model.risk.count == len(ROWS) - len(HELD)


def test_no_sum_of_classes_rests_on_few_rows_or_on_one_private_site():
    layout = refinement.score_layout(CHANCES, sc.sketch(ROWS, SPEC), ["big", "small", "tiny"], 10)
    parts = [ROWS[:2000], ROWS[2000:4000], ROWS[4000:]]  # Only the last has the small wards.
    risks = [sc.risk(rows, CHANCES, by="ward") for rows in parts]

    def joined(is_private):
        counts = sum(refinement.bin_counts(risk, layout, is_private) for risk in risks)
        return refinement.joined_layout(layout, counts, 10)

    assert (joined(False).pooled, joined(True).pooled) == ((), (0, 1, 2))
    total = sum(refinement.score_sums(risk, joined(False), CHANCES) for risk in risks)
    cells = total.reshape(4, -1)[:3, -3 * layout.shape[2] :].reshape(3, -1, 3)
    for rows, positives, scores in cells.transpose(0, 2, 1):
        starts = np.flatnonzero(scores)
        assert np.add.reduceat(rows, starts).min() >= 10
        assert not np.delete(positives, starts).any()


def test_scores_by_site_are_refused_where_a_site_is_private(service):
    spec = sc.Spec.from_ranges({"a": (-6, 6), "y": (0, 2e6)}, size=8, crosstabs=False)
    pool = service.client.create(uuid.uuid4().hex, spec)
    for site, rows in SITES.items():
        pool.push(sc.release(rows, spec, epsilon=8), site=site)
    with pytest.raises(ServiceError, match="private releases"):
        pool.start_scoring(LINE, by="site")
    with pytest.raises(ServiceError, match="no sketched category"):
        pool.start_scoring(LINE, by="name")


def test_pushes_count_once_even_if_all_their_rows_are_held_out(service):
    pool, other = (service.client.create(uuid.uuid4().hex, SPEC) for _ in range(2))
    rows = pd.concat([HELD[:3], ROWS[100:160], HELD[-3:]])
    chunks = [rows[at : at + 3] for at in range(0, len(rows), 3)]
    kept = (~is_held(rows, SPEC)).sum()
    for ends in ([3, 30, 63, 66], [66]):
        pool.follow(iter(chunks), site="east", flush_rows=3)
        for end in ends:
            other.push(rows[:end], site="west", id="log")
        assert pool.sketch().count == other.sketch().count == kept


def test_a_source_is_scored_in_one_request(service, data_root):
    ROWS.to_parquet(data_root / "rows.parquet")
    model = CHANCES.copy_with(holdout=SPEC.held_out)
    risk = filled(service).risk(model, source="rows.parquet", by="site", held_out=True)
    assert risk.groups["west"].metrics == expected(model, HELD[HELD.site == "west"])

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score

import sketchcore as sc
import sketchcore_workers as workers
from tests.evaluation.test_metrics import patients

ROWS = patients(2000).assign(y=lambda rows: rows.y - 1e6, row=np.arange(2000))
COLUMNS = ["a", "b", "y", "ill", "site", "seen"]
SPEC = sc.Spec.from_data(ROWS, COLUMNS, size=128, holdout=0.2)


def is_held(rows, spec=SPEC):
    blocks = sc.tables.open_table(rows, spec.read).blocks(spec.request)
    return np.concatenate([spec.held_out.holds(block, spec.request) for block in blocks])


HELD = is_held(ROWS)


@pytest.fixture(scope="module")
def sketch():
    return sc.sketch(ROWS, SPEC)


def test_a_sketch_is_that_of_the_other_rows(sketch):
    assert HELD.mean() == pytest.approx(0.2, abs=0.025)
    assert sketch.count == (~HELD).sum()
    assert sketch.mean[:3] == pytest.approx(ROWS[~HELD][["a", "b", "y"]].mean())
    assert sc.merge(sc.sketch(part, SPEC) for _, part in ROWS.groupby("site")).close_to(sketch)
    with pytest.raises(sc.DataError, match="not held out"):
        sc.sketch(ROWS[HELD], SPEC)


def test_the_hash_never_changes():
    rows = pd.DataFrame({"x": np.arange(20) / 10, "kind": [*"ab"] * 10})
    spec = sc.Spec.from_ranges({"x": (0, 2)}, levels={"kind": [*"ab"]}, holdout=0.3, size=8)
    assert np.flatnonzero(is_held(rows, spec)).tolist() == [6, 7, 11, 14]


def test_the_same_rows_are_held_out_in_any_format_order_and_version(tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    ROWS.astype({"a": "float32", "site": "category"}).to_parquet(tmp_path / "rows.parquet")
    for name in ("rows.csv", "rows.parquet"):
        assert (is_held(tmp_path / name) == HELD).all()
    assert (is_held(ROWS.iloc[::-1, ::-1]) == HELD[::-1]).all()
    later = ROWS.assign(extra=ROWS.a * 2).rename(columns={"b": "z"})
    wider = SPEC.rename({"b": "z"}).extend(later.assign(site="east"), ["extra"])
    assert "extra" in wider.columns
    assert (is_held(later, wider) == HELD).all()


def test_a_key_keeps_each_patients_rows_together():
    rows = ROWS.assign(patient=[f"p{at // 2}" for at in range(len(ROWS))])
    spec = sc.Spec.from_data(rows, size=16, holdout=0.2, holdout_by="patient")
    held = is_held(rows, spec)
    assert (held[::2] == held[1::2]).all()
    assert held.mean() == pytest.approx(0.2, abs=0.04)
    model = sc.decode(sc.sketch(rows, spec), "linear", target="y", columns=["a"])
    assert sc.risk(rows, model, held_out=True).count == held.sum()


def test_rows_that_mostly_repeat_are_refused_and_the_advice_works():
    with pytest.raises(sc.SpecError, match="holdout_by"):
        sc.Spec.from_data(ROWS, ["ill", "site"], holdout=0.2)
    assert sc.Spec.from_data(ROWS, ["ill", "site", "row"], holdout=0.2, holdout_by="row", size=8)


@pytest.mark.filterwarnings("ignore:.*(holds|are held) out")
@pytest.mark.parametrize("copies", [1, 8])
def test_figures_of_the_whole_table_are_estimates_whose_intervals_hold(copies):
    held = []
    for seed in range(4):
        rows = patients(2400 // copies, seed)[["a", "site", "stage"]]
        rows = pd.concat([rows] * copies)
        sketch = sc.sketch(rows, sc.Spec.from_data(rows, size=8, holdout=0.2, by="site"))
        figures = "count(*) AS size, sum(a) AS sum, avg(a) AS mean, max(a) AS max"
        answer = sc.query(sketch, f"SELECT site, {figures} FROM t GROUP BY site ORDER BY site")
        assert (answer.kind, sc.describe(sketch).kind) == ("estimate", "estimate")
        found = answer.to_pandas().set_index("site")
        assert found["size"].sum() == pytest.approx(len(rows), rel=0.1)
        assert (found.mean_high - found.mean_low).max() < 0.07 * copies**0.5
        assert (found.max_low == found["max"]).all()
        assert np.isinf(found.max_high).all()
        for name, truth in rows.groupby("site").a.agg(["size", "sum", "mean"]).items():
            held += truth.between(found[f"{name}_low"], found[f"{name}_high"]).tolist()
    assert np.mean(held) > 0.75


def test_a_release_leaves_them_out_too():
    spec = sc.Spec.from_ranges({"a": (-6, 6)}, holdout=0.2, size=8, crosstabs=False)
    kept = (~is_held(ROWS, spec)).sum()
    assert sc.release(ROWS, spec, epsilon=8).count == pytest.approx(kept, abs=40)


def test_a_glm_is_fitted_to_the_other_rows_and_scored_on_these(sketch):
    model = sc.refine(sketch, sc.decode(sketch, "glm", target="ill", columns=["a", "b"]), ROWS)
    kept = ROWS[~HELD]
    peer = sm.Logit(kept.ill == "yes", sm.add_constant(kept[["a", "b"]])).fit(disp=0)
    assert model.summary().coef.to_numpy() == pytest.approx(peer.params, abs=1e-3)
    auc = roc_auc_score(ROWS.ill[HELD], model.predict_proba(ROWS[HELD])[:, 1])
    stored = sc.Model.from_dict(model.model_dump(mode="json"))
    for risk in (stored.refinement.held_out, workers.risk(ROWS, stored, held_out=True)):
        assert (risk.count, risk.metrics["auc"]) == (HELD.sum(), pytest.approx(auc))


def test_sites_updates_add_their_held_out_scores(sketch):
    model = sc.decode(sketch, "kmeans", k=2)
    files = [sc.update(part, model).to_bytes() for _, part in ROWS.groupby("site")]
    refined = sc.refine(sketch, model, [sc.Update.from_bytes(each) for each in files])
    expected = sc.risk(ROWS[HELD], model).estimate
    assert refined.refinement.held_out.estimate == pytest.approx(expected)
    assert refined.holdout == model.holdout
    assert sc.update(ROWS[:30], model, min_rows=15).held_out.risk.count == 0


@pytest.mark.filterwarnings("ignore:The sketch leaves")
def test_trees_that_overfit_are_cut_short_and_stop_at_the_best_held_out_loss(sketch):
    model = sc.decode(sketch, "boosted", target="y", columns=["a", "b"], trees=160)
    refined = sc.refine(sketch, model, ROWS)
    state, fresh = refined.refinement, patients(20_000, 1).assign(y=lambda rows: rows.y - 1e6)
    assert state.converged
    assert state.verified
    assert len(refined.trees) < 100
    assert state.held_out.estimate == min(state.held_out_losses)
    assert state.held_out.estimate == pytest.approx(sc.risk(ROWS[HELD], refined).estimate)
    assert refined.risk.estimate == pytest.approx(sc.risk(ROWS[~HELD], refined).estimate)
    assert sc.risk(fresh, refined).estimate < 0.98 * sc.risk(fresh, model).estimate

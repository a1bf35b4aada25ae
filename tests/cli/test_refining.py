import json
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from tests.samples import shops
from tests.service.servers import served

ROWS = shops(900)[["age", "noise", "spend"]]


@pytest.fixture
def files(shell):
    spec = sc.Spec.from_data(ROWS, size=16, crosstabs=False)
    sc.sketch(ROWS, spec).save("all.sketch")
    ROWS[:400].to_csv("a.csv", index=False)
    ROWS[400:].to_csv("b.csv", index=False)
    line = {"task": "linear", "columns": ["age"], "target": "spend", "coef": [0], "intercept": 0}
    sc.Model.from_dict(line).save("model.json")


def test_update_files_and_rows_refine_alike(shell, files):
    for site in "ab":
        shell(f"update {site}.csv model.json -o {site}.update")
    stepped = shell.json("refine all.sketch model.json a.update b.update -o next.json")
    assert "2 passes; converged" in shell("refine all.sketch model.json a.csv b.csv -o last.json")
    slope = np.polyfit(ROWS.age, ROWS.spend, 1)[:1]
    assert stepped["coef"] == pytest.approx(slope) == sc.Model.load("last.json").coef
    assert "--any-count" in shell.refusal("refine all.sketch model.json a.update -o next.json")
    assert "count twice" in shell.refusal("refine all.sketch model.json a.update a.update")
    assert "already been used" in shell.refusal("refine all.sketch next.json a.update b.update")
    assert json.loads(Path("next.json").read_text()) == stepped


def test_commands_take_a_lightgbm_dump(shell, files):
    inputs = ROWS[["age", "noise"]]
    trees = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(inputs, ROWS.spend)
    dump, predicted = trees.booster_.dump_model(), trees.predict(inputs)
    Path("trees.json").write_text(json.dumps(dump))
    assert "--target" in shell.refusal("risk a.csv trees.json")
    risk = shell.json("risk a.csv b.csv trees.json --target spend")["estimate"]
    assert risk == pytest.approx(np.mean((predicted - ROWS.spend) ** 2))
    shell("predict a.csv b.csv trees.json -o out.csv")
    assert pd.read_csv("out.csv").prediction.to_numpy() == pytest.approx(predicted)
    Path("trees.json").write_text(json.dumps(dump | {"target": "spend"}))
    risks = shell.json("compare all.sketch all.sketch --model trees.json")["model"]["risks"]
    assert risks[0]["low"] < risk < risks[0]["high"]


def test_a_marker_that_the_spec_remembers_is_a_gap_in_every_pass(shell):
    ROWS.assign(age=ROWS.age.mask(ROWS.index < 90, -200)).to_csv("a.csv", index=False)
    shell("sketch a.csv --na -200 --size 16 -o a.sketch")
    shell("decode a.sketch glm --target spend --columns age -o model.json")
    shell("update a.csv model.json -o a.update")
    slope = np.polyfit(ROWS.age[90:], ROWS.spend[90:], 1)[0]
    for data in ("a.update", "a.csv"):
        assert shell.json(f"refine a.sketch model.json {data}")["coef"][0] == pytest.approx(slope)


def test_a_site_answers_what_it_names_or_each_that_names_it(shell, files, tmp_path):
    with served(tmp_path / "store") as service:
        pool = service.client.create("shops", sc.load("all.sketch").spec)
        pool.push("a.csv", site="a")
        url = f"{service.url}/v1/collections/shops"
        for id in ("first", "second", "third"):
            shell(f"refine {url} model.json --id {id} --no-wait")
        assert "--refinement third" in shell.err
        assert "--refinement ID or else --any" in shell.refusal(f"update a.csv {url} --site a")
        floor = shell.refusal(
            f"update a.csv {url} --site a --refinement first --min-pooled-rows 20"
        )
        assert "--min-pooled-rows 10" in floor
        model = shell.json(f"update a.csv {url} --site a --refinement second")
        assert '"second" asks for the loss and gradient' in shell.err
        assert model["coef"] == pytest.approx(np.polyfit(ROWS.age[:400], ROWS.spend[:400], 1)[:1])
        assert [each.state for each in pool.refinements()] == ["waiting", "done", "waiting"]
        shell(f"update a.csv {url} --site a --any --timeout 2")
        assert {each.state for each in pool.refinements()} == {"done"}


def test_held_out_scores_of_sites_add_by_site(shell, files):
    shell("spec a.csv b.csv --holdout 0.3 --size 16 --no-crosstabs -o spec.json")
    shell("sketch a.csv b.csv --spec spec.json -o kept.sketch")
    shell("decode kept.sketch linear --target spend -o first.json")
    assert "held-out r2" in shell("refine kept.sketch first.json a.csv b.csv -o line.json")
    for site in "ab":
        shell(f"risk {site}.csv line.json --held-out -o {site}.json")
    total = shell.json("risk --add a.json b.json --by site")
    assert list(total["groups"]) == ["a", "b"]
    assert total["count"] == len(ROWS) - sc.load("kept.sketch").count
    assert total["metrics"] == pytest.approx(sc.Model.load("line.json").refinement.held_out.metrics)
    assert "--holdout" in shell.refusal("risk a.csv model.json --held-out")
    lines = shell("risk --add a.json b.json --by site").splitlines()
    assert lines[-3].split() == ["site", "rows", "risk", "rmse", "mae", "r2"]

import json

import pandas as pd
import pytest

import sketchcore as sc
from tests.storage.batches import rows, spec


@pytest.fixture
def shell(shell):
    agreed = spec(local_moments=(1, 1))
    for seed, (name, shift) in enumerate([("a", 0), ("b", 0), ("moved", 1)]):
        sc.sketch(rows(seed, 400) + shift, agreed).save(f"{name}.sketch")
    return shell


def test_the_verdict_comes_first_and_json_has_the_figures(shell):
    assert shell("compare a.sketch b.sketch").startswith("No drift")
    lines = shell("compare a.sketch moved.sketch").splitlines()
    assert (lines[0].startswith("Drift: effect size 0."), len(lines) < 9) == (True, True)
    expected = sc.compare(sc.load("a.sketch"), sc.load("moved.sketch"))
    assert shell.json("compare a.sketch moved.sketch") == expected.model_dump(mode="json")
    header, row = shell("compare a.sketch moved.sketch --columns y --table").splitlines()[-2:]
    assert (header.split()[:2], row.split()[:2]) == (["column", "changed"], ["y", "yes"])


def test_fail_above_has_its_own_exit_status(shell):
    statuses = [
        shell._run(f"compare a.sketch {others} --fail-above 0.2", [])
        for others in ("b.sketch", "moved.sketch", "b.sketch moved.sketch", "absent.sketch", "")
    ]
    assert statuses == [0, 3, 3, 1, 2]


def test_several_sketches_or_groups_give_a_matrix_and_two_groups_a_pair(shell):
    assert (
        shell("compare a.sketch b.sketch moved.sketch").splitlines()[3].startswith("moved.sketch")
    )
    table = rows(0, 300).assign(site=["n", "s", "e\x1b[2J"] * 100)
    sc.sketch(table, spec(by="site")).save("all.sketch")
    assert len(shell.json("compare all.sketch")["against_rest"]) == 3
    assert "\x1b" not in shell("compare all.sketch")
    assert shell.json("compare all.sketch --groups n,s")["counts"] == [100, 100]


def test_a_model_and_points_are_reported(shell, tmp_path):
    line = {"task": "linear", "columns": ["x"], "target": "y", "coef": [0], "intercept": 0}
    (tmp_path / "model.json").write_text(json.dumps(line))
    assert "Proved: the square root" in shell("compare a.sketch moved.sketch --model model.json")
    pd.DataFrame({"y": [0, 90], "x": [0.5, 90]}).to_csv("points.csv", index=False)
    given = shell("compare a.sketch b.sketch --at x=0.5,y=0 --at x=90,y=90")
    assert given == shell("compare a.sketch b.sketch --at points.csv")
    assert "first side: mean of x" in given
    assert "second side: unknown" in given


def test_refusals_name_the_file_or_flag(shell):
    sc.sketch(rows(0), spec()).save("other.sketch")
    sc.sketch(rows(0, 1), sc.load("a.sketch").spec).save("one.sketch")
    assert "a.sketch with other.sketch" in shell.refusal("compare a.sketch other.sketch")
    assert "one.sketch has only one row" in shell.refusal("compare a.sketch one.sketch")
    assert "need two" in shell.refusal("compare a.sketch b.sketch moved.sketch --explain")
    assert "--at takes" in shell.refusal("compare a.sketch b.sketch --at x=1,y")
    assert "not a number" in shell.refusal("compare a.sketch b.sketch --at x=1,y=high")
    assert "--fail-above" in shell.refusal("compare a.sketch b.sketch --fail-above nan")

import pandas as pd
import pytest

import sketchcore as sc
from tests.samples import messy


@pytest.fixture
def rows(shell):
    frame = messy(600).drop(columns="site").rename(columns={"price": "net, price"})
    frame.to_csv("rows.csv", index=False)
    return frame


@pytest.mark.parametrize("basis", ["rows.csv", "--summary site.json", "--range items=0:9"])
def test_all_columns_keeps_missing_values_unless_told_otherwise(shell, rows, basis):
    shell("summarize rows.csv -o site.json")
    for flags, missing in (("", "keep"), ("--missing skip", "skip")):
        shell(f"spec {basis} --all-columns --target items --size 16 {flags} -o spec.json")
        spec = sc.Spec.load("spec.json")
        assert (spec.missing, spec.target) == (missing, "items")
    shell(f"spec {basis} --no-crosstabs --size 16 -o spec.json")
    assert sc.Spec.load("spec.json").crosstabs is None


def test_a_condition_is_fitted_and_rows_are_drawn_after_one_pass(shell, rows):
    assert shell.json("sketch rows.csv --all-columns --size 16 -o a.sketch")["count"] == len(rows)
    condition = "\"net, price\" > 9 AND size IN ('small', 'large')"
    shell("decode a.sketch classifier -o model.json --target", condition)
    assert sc.Model.load("model.json").columns == ["weight", "items"]
    truth = (rows["net, price"] > 9) & (rows["size"] != "medium")
    confusion = shell.json("risk rows.csv model.json")["confusion"]
    assert sum(confusion["true"].values()) == truth.sum()
    shell("coreset a.sketch --rows 250 -o drawn.csv")
    drawn = pd.read_csv("drawn.csv")
    assert (len(drawn), drawn.dtypes.to_dict()) == (250, rows.dtypes.to_dict())
    assert "1,000,000" in shell.refusal("coreset a.sketch --rows 2000000 -o drawn.csv")

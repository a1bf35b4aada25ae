import re

import numpy as np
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
def test_a_spec_keeps_missing_values_unless_told_otherwise(shell, rows, basis):
    shell("summarize rows.csv -o site.json")
    for flags, missing in (("", "keep"), ("--missing skip", "skip")):
        shell(f"spec {basis} --target items --size 16 {flags} -o spec.json")
        spec = sc.Spec.load("spec.json")
        assert (spec.missing, spec.target) == (missing, "items")
    shell(f"spec {basis} --no-crosstabs --size 16 -o spec.json")
    assert sc.Spec.load("spec.json").crosstabs is None


def test_no_all_columns_takes_the_numbers_and_still_keeps_every_row(shell, rows):
    made = shell.json("sketch rows.csv --no-all-columns --size 16 -o a.sketch")
    assert (made["columns"], made["count"]) == (list(rows.select_dtypes("number")), len(rows))
    assert "Left out, since it is not a number: size" in shell.err


def test_a_spec_remembers_how_its_table_is_read_and_a_sentinel_is_a_question(shell):
    for seed, name in enumerate(["jan.csv", "feb.csv"]):
        values = np.random.default_rng(seed).normal(10, 1, 500).round(2)
        pd.DataFrame({"x": [*values, *[-999] * 5], "y": 1}).to_csv(name, index=False)
    assert re.search("--na -999.*--not-na -999", shell.refusal("spec jan.csv -o spec.json"))
    for flag, mean in (("--na", values.mean()), ("--not-na", (values.sum() - 4995) / 505)):
        shell(f"spec jan.csv {flag} -999 --size 16 -o spec.json")
        made = shell.json("sketch feb.csv --spec spec.json -o feb.sketch")
        assert (made["count"], made["mean"][0]) == (505, pytest.approx(mean))


def test_the_first_commands_on_a_clean_table_print_no_warning(shell):
    rng = np.random.default_rng(0)
    table = {"km": rng.lognormal(size=3000).round(2), "zone": rng.choice(["a", "b", "c"], 3000)}
    frame = pd.DataFrame(table).eval("fare = 3 + 2 * km")
    frame.assign(fare=(frame.fare + rng.normal(size=3000)).round(2)).to_csv("t.csv", index=False)
    for line, *more in (
        ["sketch t.csv -o t.sketch"],
        ["describe t.sketch"],
        ["query t.sketch", "SELECT zone, avg(fare) FROM t WHERE km > 2 GROUP BY zone"],
        ["decode t.sketch kmeans -k 3"],
    ):
        shell(line, *more)
        assert "Warning" not in shell.out + shell.err


def test_help_groups_the_commands_and_the_reading_flags(shell):
    assert re.search(r"^Make sketches:\n  spec .*\n  summarize ", shell("--help"), re.M)
    own, reading = shell("sketch --help").split("Reading the table:")
    assert ("--output" in own, "--na " in own, "--na " in reading) == (True, False, True)


def test_a_condition_is_fitted_and_rows_are_drawn_after_one_pass(shell, rows):
    assert shell.json("sketch rows.csv --size 16 -o a.sketch")["count"] == len(rows)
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

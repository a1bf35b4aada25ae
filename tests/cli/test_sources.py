from pathlib import Path

import pandas as pd

import sketchcore as sc
from tests.postgresql import PASSWORD, postgresql  # noqa: F401

SQL = "select sin(n) as a, n % 7 as b from generate_series(1, 60000) n order by a"


def test_query_with_no_spec_counts_each_row_once_and_keeps_no_password(shell, postgresql):  # noqa: F811
    assert shell.json("sketch -o t.sketch --size 8 --sql", SQL, postgresql)["count"] == 60_000
    assert PASSWORD not in shell.out + shell.err
    assert PASSWORD.encode() not in Path("t.sketch").read_bytes()
    assert abs(sc.load("t.sketch").spec.centre[0]) < 0.01  # The sample is not the first rows.
    refusal = shell.refusal("sketch -o t.sketch", postgresql)
    assert ("--sql" in refusal, PASSWORD in refusal) == (True, False)


def test_fields_of_a_struct_are_listed_and_the_struct_is_not_called_left_out(shell):
    pd.DataFrame({"trip": [{"km": 1.5}, {"km": 2.5}], "stops": [[1], [2]]}).to_parquet("t.parquet")
    shell("spec t.parquet -o spec.json --size 8")
    assert "Columns: trip.km.\n" in shell.err
    assert "neither numbers nor labels: stops.\n" in shell.err

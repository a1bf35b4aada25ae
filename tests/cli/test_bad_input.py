"""Bad input gets one line and harms nothing; odd but valid input just works."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SKETCH = "sketch rows.csv --size 64 -o a.sketch"


def write(text):
    Path("rows.csv").write_text(text)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (None, "", "no file or folder rows.csv"),
        ("a,b\n1,2\n", "--columns a,c", 'no column "c"'),
        ("a,b\n1,2\n", "--by c", 'no column "c"'),
        ("a,b\n1,2\n3,4\n5,six\n", "", 'line 4: column "b" holds "six"'),
        ("", "", "no rows"),
        ("a,b\n", "", "no rows"),
        ("a,b\nx,y\n", "--no-all-columns", "no numeric column"),
        ("a,b\n1,\n,2\n", "--missing skip", "each of its 2 rows lacks a value"),
        ("a,b\n1,2\n", "--spec rows.csv", "--spec already fixes --size"),
        ("a,b\n1,2\n", "--encoding nope", "not a known text encoding"),
    ],
)
def test_bad_table_leaves_the_earlier_sketch(shell, content, flags, cause):
    Path("a.sketch").write_text("earlier")
    if content is not None:
        write(content)
    assert cause in shell.refusal(f"{SKETCH} {flags}")
    assert Path("a.sketch").read_text() == "earlier"
    assert {file.name for file in Path().iterdir()} <= {"a.sketch", "rows.csv"}


@pytest.mark.parametrize("damage", ["truncated", "altered", "empty"])
@pytest.mark.parametrize(
    "line",
    [
        "info bad.sketch",
        "merge a.sketch bad.sketch -o a.sketch",
        "decode bad.sketch pca",
        "risk bad.sketch model.json",
        "coreset bad.sketch -o points.csv",
        "sketch rows.csv --spec bad.sketch -o a.sketch",
    ],
)
def test_damaged_sketch_is_named(shell, damage, line):
    write("a,b\n1,2\n3,5\n")
    shell(SKETCH)
    shell("decode a.sketch pca -o model.json")
    whole = Path("a.sketch").read_bytes()
    at = len(whole) // 2
    altered = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    Path("bad.sketch").write_bytes({"truncated": whole[:-99], "altered": altered}.get(damage, b""))
    assert "bad.sketch" in shell.refusal(line)
    assert Path("a.sketch").read_bytes() == whole


def test_merging_different_specs_names_the_difference(shell):
    write("a,b\n1,2\n3,5\n")
    shell(SKETCH)
    write("a,b\n1,2\n3,50\n")
    shell("sketch rows.csv --size 64 -o b.sketch")
    assert '"b"' in shell.refusal("merge a.sketch b.sketch -o all.sketch")


def test_k_above_the_row_count_is_refused(shell):
    write("a,b\n1,2\n3,5\n")
    shell(SKETCH)
    assert "only 2 rows" in shell.refusal("decode a.sketch kmeans -k 3 -o model.json")
    assert not Path("model.json").exists()


@pytest.mark.parametrize("centres", [(1e9, 1e9 + 1), (-1e-9, 1e-9)])
def test_clusters_are_found_at_any_scale_beside_a_constant_column(shell, centres):
    gap = centres[1] - centres[0]
    values = np.repeat(centres, 500) + 0.02 * gap * np.random.default_rng(0).normal(size=1000)
    pd.DataFrame({"a": values, "same": 7}).to_csv("rows.csv", index=False)
    shell("sketch rows.csv --size 256 -o a.sketch")
    found = np.array(sorted(shell.json("decode a.sketch kmeans -k 2")["centers"]))
    np.testing.assert_allclose(found[:, 0], centres, rtol=0, atol=0.02 * gap)
    np.testing.assert_allclose(found[:, 1], 7)


def test_three_distinct_points_give_three_clusters_and_say_so(shell):
    write("a,b\n" + "0,0\n5,1\n2,9\n" * 200)
    shell("sketch rows.csv -o a.sketch")
    found = sorted(shell.json("decode a.sketch kmeans -k 5")["centers"])
    np.testing.assert_allclose(found, [[0, 0], [2, 9], [5, 1]], atol=1e-3)
    assert "only 3 distinct" in shell.err


def test_empty_partitions_are_passed_over(shell):
    Path("parts").mkdir()
    rows = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]})
    rows[:0].to_parquet("parts/0.parquet")
    rows[:0].to_csv("parts/1.csv", index=False)
    Path("parts/2.csv").touch()
    rows.to_parquet("parts/4.parquet")
    assert shell.json("sketch parts --size 64 -o a.sketch")["mean"] == [1.5, 4]


def test_column_may_be_whole_for_a_million_rows_and_then_a_fraction(shell):
    write("a,b\n" + "1000,2000\n" * 1_000_000 + "1.5,3\n")
    found = shell.json(SKETCH)
    assert found["count"] == 1_000_001
    assert found["mean"][0] == pytest.approx((1e9 + 1.5) / 1_000_001, rel=1e-13)


def test_likely_sentinel_is_refused_with_the_options_that_settle_it(shell):
    write("a;b\n" + "".join(f"{n},5;{n}\n" for n in range(20)) + "-999;20\n")
    assert re.search("--na -999.*--not-na -999", shell.refusal(SKETCH))
    assert shell.json(f"{SKETCH} --na -999")["mean"] == pytest.approx([10, 1 / 21, 10])
    assert shell.json(f"{SKETCH} --not-na -999")["mean"] == pytest.approx([-799 / 21, 10])


def test_groups_that_look_alike_are_pointed_out(shell):
    write("a,city\n1,Oslo\n2,OSLO\n3,Caf\u00e9 X\n4,Cafe\u0301\u00a0X\n")
    assert shell.json(f"{SKETCH} --by city")["groups"] == {"Café X": 2, "OSLO": 1, "Oslo": 1}
    assert '"OSLO" and "Oslo"' in shell.err


def run_python(*words, **how):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, **how)


def test_real_process_reads_a_pipe_and_fails_with_one_line(tmp_path):
    words = ("-m", "sketchcore_service.cli", "spec", "-", "-o", tmp_path / "spec.json")
    failed = run_python(*words, input="a,b\n1,2\n3,4\nx,5\n")
    assert failed.returncode == 1
    assert failed.stderr.startswith('Error: standard input, line 4: column "a"')
    assert failed.stderr.count("\n") == 1


def test_help_loads_no_heavy_library():
    script = "import sys, sketchcore_service.cli as c; c.invoke(['--help']); print(*sys.modules)"
    loaded = set(run_python("-c", script, check=True).stdout.split())
    assert "decode" in loaded
    assert not loaded & {"numpy", "pyarrow", "pydantic", "numba", "dask", "fastapi", "sklearn"}

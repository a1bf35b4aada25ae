"""The slips of a newcomer: each gets advice that works, and no figure is left unexplained."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import sketchcore as sc
from tests.samples import blobs

OLD_PICKLES = Path(__file__).parents[1] / "golden" / "v1" / "pickles"


@pytest.fixture(autouse=True)
def files(shell):
    frame, labels = blobs(rows=400, width=2, clusters=2)
    frame = frame.assign(c1=frame.c1.mask(frame.index % 9 == 0), kind=["pq"[n] for n in labels])
    frame.to_csv("rows.csv", index=False)
    shell("sketch rows.csv --size 64 --by kind -o a.sketch")
    shell("decode a.sketch pca -o model.json")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("decode rows.csv pca", "sketch it first"),
        ("predict model.json rows.csv -o out.csv", "comes after the rows"),
        ("predict rows.csv a.sketch -o out.csv", "not a model"),
        ("predict rows.csv model.json -o out.json", ".parquet or .csv"),
        ("sketch rows.csv --missing error -o b.sketch", "--missing keep"),
        ("decode a.sketch classifier --target c0", "--categories c0"),
        ("compare a.sketch --fail-above 5", "from 0 to 1"),
    ],
)
def test_a_refusal_gives_the_fix(shell, line, advice):
    assert advice in shell.refusal(line)


def test_a_classifier_takes_its_label_as_a_target(shell):
    assert shell.json("decode a.sketch classifier --target kind")["label"] == "kind"


def test_a_model_and_its_rows_in_the_wrong_order():
    with pytest.raises(sc.TaskError, match="rows first"):
        sc.risk(sc.Model.load("model.json"), pd.read_csv("rows.csv"))


def test_a_file_named_twice_counts_once(shell):
    assert shell.json("sketch rows.csv ./*.csv --size 64 -o b.sketch")["count"] == 400


def test_blank_lines_are_not_rows(shell, tmp_path):
    (tmp_path / "blank.csv").write_text("a,b\n1,2\n3,5\n\n\n")
    assert shell.json("sketch blank.csv --size 64 -o b.sketch")["count"] == 2


def test_figures_on_a_log_scale_or_with_filled_values_say_so(shell):
    shell("sketch rows.csv --size 64 --log c0 --missing fill -o b.sketch")
    assert "c1 (filled in)" in shell("info b.sketch")
    assert "c0 (log scale)" in shell("decode b.sketch linear --target c1")
    assert shell.json("decode b.sketch linear --target c1")["risk"]["kind"] == "estimate"


def test_a_mixture_warns_of_categories(shell):
    shell("sketch rows.csv --size 64 --categories kind -o b.sketch")
    shell("decode b.sketch gmm -k 2")
    assert 'levels of "kind"' in shell.err
    shell("decode b.sketch gmm -k 2 --columns c0,c1")
    assert "levels" not in shell.err


def test_migrate_converts_an_old_pickle_once_and_leaves_a_sketch_file_alone(shell):
    shutil.copy(sorted(OLD_PICKLES.iterdir())[0], "old.pickle")
    assert shell("migrate old.pickle").startswith("Converted")
    assert "up to date" in shell("migrate old.pickle")
    assert "open as they are" in shell.refusal("migrate a.sketch")


def test_a_token_for_a_new_store_says_so(shell):
    for is_new in (True, False):
        shell("token create --role admin --store store")
        assert ("no store" in shell.err) == is_new


def test_a_csv_of_one_column_keeps_its_unscored_rows(shell):
    shell("decode a.sketch pca -k 1 -o model.json")
    shell("predict rows.csv model.json -o out.csv")
    expected = sc.Model.load("model.json").predict("rows.csv").ravel()
    assert pd.read_csv("out.csv").component_0.tolist() == pytest.approx(expected, nan_ok=True)

import shutil
from pathlib import Path

import pytest

import sketchcore as sc
from tests.storage.batches import batch, pooled, spec


@pytest.fixture(autouse=True)
def files(shell):
    for seed, name in enumerate("abc"):
        batch(seed).save(f"{name}.sketch")


def everything(output):
    return f"merge {' '.join(map(str, sorted(Path().glob('*.sketch'))))} -o {output}"


def test_merging_a_folder_again_changes_nothing(shell):
    for _ in range(3):
        shell(everything("all.sketch"))
        assert sc.load("all.sketch").close_to(pooled(range(3)))


@pytest.mark.parametrize("changed", ["a", "d"])
def test_an_output_that_is_not_the_sum_of_the_other_inputs_is_refused_and_kept(shell, changed):
    shell(everything("all.sketch"))
    batch(3).save(f"{changed}.sketch")
    assert "both an input and the output" in shell.refusal(everything("all.sketch"))
    assert sc.load("all.sketch").close_to(pooled(range(3)))


def test_a_file_counts_once_under_any_of_its_names(shell):
    Path("link.sketch").symlink_to("a.sketch")
    Path("hard.sketch").hardlink_to("a.sketch")
    shell("merge a.sketch ./a.sketch link.sketch hard.sketch b.sketch -o all.sketch")
    assert sc.load("all.sketch").close_to(pooled(range(2)))


def test_a_copy_or_a_subtotal_is_refused_unless_it_is_appended(shell):
    shutil.copy("a.sketch", "copy.sketch")
    assert "copy.sketch holds the same sums as a.sketch" in shell.refusal(everything("all"))
    Path("copy.sketch").unlink()
    shell("merge a.sketch c.sketch -o some.sketch")
    assert "some.sketch holds the same sums as a.sketch, c" in shell.refusal(everything("all"))
    assert shell.json(everything("all"), "--append")["count"] == 200


def test_many_files_and_empty_ones_are_no_repeats(shell):
    for seed in range(3, 150):
        batch(seed, 1 + seed % 5).save(f"{seed}.sketch")
    for name in ("none", "nothing"):
        sc.Sketch.empty(spec()).save(f"{name}.sketch")
    assert shell.json(everything("all"))["count"] == 120 + sum(1 + n % 5 for n in range(3, 150))

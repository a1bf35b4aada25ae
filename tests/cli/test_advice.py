"""Advice is written as each interface takes it, and following it works."""

import ast
import re
import shlex
from pathlib import Path

import pytest

import sketchcore as sc
from sketchcore_service.cli import _spell

ROOT = Path(__file__).parents[2]


def write_rows(cell):
    Path("rows.csv").write_text(
        "x,y\n" + "".join(f"{n},{n % 7}\n" for n in range(30)) + f"{cell},1\n"
    )


@pytest.mark.parametrize("cell", ["12-34", "it's $HOME", "-x-"])
def test_one_fault_is_a_keyword_in_python_and_a_flag_in_the_shell(shell, cell):
    write_rows(cell)
    with pytest.raises(sc.DataError, match=re.escape(f'na="{cell}"')) as refusal:
        sc.summarize("rows.csv", ["x"])
    assert "--" not in str(refusal.value)
    advice = refusal.value.advice[0]
    read = sc.ReadOptions(**{advice.name: advice.value})
    total = sc.sketch("rows.csv", sc.Spec.from_ranges({"x": (0, 30)}), read=read)
    assert (total.count, total.missing) == (31, {"x": 1})

    command, flag = "summarize rows.csv --columns x -o s.json", f"--na {shlex.quote(cell)}"
    message = shell.refusal(command)
    assert (flag in message, "na=" in message) == (True, False)
    assert shell.json(command, *shlex.split(flag))["count"] == 31


def test_a_users_text_is_not_taken_for_advice(shell):
    write_rows("extremes=False")
    assert 'holds "extremes=False"' in shell.refusal("summarize rows.csv --columns x -o s.json")


def test_advice_on_a_table_of_points_can_be_followed(shell):
    write_rows(3)
    shell("sketch rows.csv --size 64 --local-moments 1 -o a.sketch")
    shell("sketch rows.csv --spec a.sketch -o b.sketch")
    Path("at.csv").write_text('x,y\n"1,500",3\n')
    command = "compare a.sketch b.sketch --at at.csv"
    assert "--decimal . or --decimal ," in shell.refusal(command)
    assert shell.json(command, "--decimal", ",")["local"]


@pytest.mark.parametrize(
    ("command", "option", "expected"),
    [
        ("sketch", ("header", False), "--no-header"),
        ("sketch", ("header", True), "--header"),
        ("sketch", ("skip_rows",), "--skip-rows N"),
        ("sketch", ("skip_rows", 0), "--skip-rows 0"),
        ("sketch", ("delimiter", ";"), "--delimiter ';'"),
        ("sketch", ("na", "1,5"), "--na 1,5"),
        ("sketch", ("text", "a,b"), """--text '"a,b"'"""),
        ("sketch", ("missing", "fill"), "--missing fill"),
        ("sketch --spec s", ("missing", "fill"), "--missing fill (a flag of `sketchcore spec`)"),
        ("push", ("categories",), "--categories (a flag of `sketchcore spec`)"),
        ("push", ("start",), "--time"),
        ("token create", ("role", "admin"), "--role admin"),
    ],
)
def test_an_option_is_written_as_it_is_typed(command, option, expected):
    assert _spell(command.split(), sc.Option(*option)) == expected


def test_every_option_that_the_library_advises_is_a_flag_of_some_command():
    names = {
        node.args[0].value
        for folder in ("sketchcore", "workers", "service/sketchcore_service/client")
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("Option", "ReadOption")
        and isinstance(node.args[0], ast.Constant)
    }
    assert "na" in names
    assert {
        name for name in names if not _spell(["push"], sc.Option(name)).startswith("-")
    } == set()

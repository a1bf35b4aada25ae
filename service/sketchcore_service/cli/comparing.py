"""The command that compares sketches."""

from pathlib import Path
from typing import Annotated, Any

import typer

import sketchcore as sc
from sketchcore.comparison import (
    ComparisonMatrix,
    comparable,
    comparison_lines,
    format_p_value,
    of_groups,
)
from sketchcore.tables import ReadOptions, open_table
from sketchcore_service.cli.arguments import (
    AsJson,
    PlotColumns,
    PlotFile,
    Plotter,
    load_groups,
)
from sketchcore_service.cli.console import (
    note,
    show_json,
    show_lines,
    show_table,
)
from sketchcore_service.cli.flags import comma_list, with_flags
from sketchcore_service.cli.remote import is_collection_url, selected

# Errors exit with 1, and mistakes in the arguments with 2.
ABOVE_THRESHOLD = 3
MAX_SHOWN_MATRIX = 16


def register(app: typer.Typer) -> None:
    app.command()(compare)


@with_flags("read", ReadOptions)
def compare(
    *,
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="SKETCH...",
            help="Two sketches or collection URLs. More give a matrix, as does one with groups.",
        ),
    ],
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Find where they differ, and estimate distances. Slower."),
    ] = False,
    model: Annotated[
        Path | None, typer.Option(help="A model file: give its risk on both sides.")
    ] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A=1,B=2|FILE", help="A point, or a table of them, for local moments."
        ),
    ] = None,
    groups: Annotated[
        list[str] | None,
        typer.Option(
            "--groups",
            "--group",
            metavar="A,B",
            help="Use only these values of `by`. Two, of one sketch, are compared as a pair.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Judge only these columns.")
    ] = None,
    table: Annotated[
        bool, typer.Option("--table", help="Also show each column's figures on both sides.")
    ] = False,
    level: Annotated[float, typer.Option(help="Call it drift below this p-value.")] = 0.05,
    fail_above: Annotated[
        float | None,
        typer.Option(
            metavar="EFFECT",
            help=f"Exit with status {ABOVE_THRESHOLD} if the effect size is above this; in a "
            "matrix, if any one's against the rest is.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the decoder.")] = 0,
    plot: PlotFile = None,
    plot_columns: PlotColumns = None,
    as_json: AsJson = False,
    read: ReadOptions,
) -> int:
    """Say whether sketches differ, by how much, and where."""
    if fail_above is not None and not 0 <= fail_above <= 1:
        raise typer.BadParameter("--fail-above takes an effect size from 0 to 1, such as 0.1.")
    plotter = Plotter(plot, plot_columns, paths)
    options: dict[str, Any] = {
        "explain": explain or plot is not None,
        "model": sc.Model.load(model) if model else None,
        "level": level,
        "seed": seed,
        "columns": comma_list(columns) or None,
    }
    is_remote = len(paths) == 2 and len({path.partition("?")[0] for path in paths}) == 1
    is_remote = is_remote and is_collection_url(paths[0]) and not (at or plot)
    sides = [] if is_remote else _sides(paths, comma_list(groups))
    if is_remote:  # A site's token cannot download the others' sums, but the service can use them.
        with selected(paths[0], groups) as (pool, one), selected(paths[1], groups) as (_, other):
            result = pool.compare(one, other, **options)
        _show_pair(result, as_json=as_json, table=table)
        effect = result.effect_size
    elif len(sides) == 2:
        comparable(dict(sides), level)
        first, second = (sketch for _, sketch in sides)
        points = _points(at, first.spec.reading(read)) if at else None
        result = sc.compare(first, second, at=points, **options)
        _show_pair(result, as_json=as_json, table=table)
        plotter.draw(result, first, second, seed=seed)
        effect = result.effect_size
    elif explain or model or at or columns or table:
        raise typer.BadParameter(
            "--explain, --model, --at, --columns and --table need two sketches, or two --groups."
        )
    elif len(sides) == 1 and len(sides[0][1].groups) < 2:
        raise typer.BadParameter("give a second sketch, or one that has two or more groups.")
    elif len(dict(sides)) < len(sides):
        raise typer.BadParameter("a sketch is named twice. Name each once.")
    else:
        matrix = sc.compare_many(dict(sides) if len(sides) > 1 else sides[0][1], level=level)
        (show_json if as_json else _show_matrix)(matrix)
        plotter.draw(matrix)
        effect = max(member.effect_size for member in matrix.against_rest)
    if fail_above is None or effect <= fail_above:
        return 0
    which = (
        "effect size" if is_remote or len(sides) == 2 else "largest effect size against the rest"
    )
    note(f"The {which}, {effect:.3g}, is above {fail_above:g}.")
    return ABOVE_THRESHOLD


def _sides(paths: list[str], groups: list[str]) -> list[tuple[str, sc.Sketch]]:
    loaded = [(path, load_groups(path)) for path in paths]
    if len(loaded) == 1 and len(groups) == 2:
        return [(f'group "{group}"', of_groups(loaded[0][1], [group])) for group in groups]
    return [(name, of_groups(sketch, groups)) for name, sketch in loaded]


def _points(texts: list[str], read: ReadOptions | None) -> object:
    if not any("=" in text and not Path(text).exists() for text in texts):
        return open_table(texts, read)
    points = [[item.partition("=") for item in comma_list([text])] for text in texts]
    if not all(sign for point in points for _, sign, _ in point):
        raise typer.BadParameter("--at takes a value for each column, such as age=40,income=3e4.")
    return [{name.strip(): value.strip() for name, _, value in point} for point in points]


def _show_pair(result: sc.Comparison, *, as_json: bool, table: bool) -> None:
    if as_json:
        show_json(result)
        return
    show_lines(comparison_lines(result))
    if table:
        header, *rows = result.table()
        print()
        show_table(header, rows)


def _show_matrix(matrix: ComparisonMatrix) -> None:
    members = sorted(matrix.against_rest, key=lambda member: -member.effect_size)
    drifting = sum(member.drift for member in members)
    verdict = f"Drift: {drifting} of {len(members)} differ from the rest, {members[0].name} most."
    show_lines([verdict if drifting else "No drift found: none differs from the rest.", ""])
    show_table(
        ["name", "rows", "effect size", "against the rest", "drift"],
        (
            [m.name, m.count, f"{m.effect_size:.3f}", format_p_value(m.p_value), m.drift]
            for m in members
        ),
    )
    if len(members) > MAX_SHOWN_MATRIX:
        note("The matrix is too wide to print. It is in --json.")
        return
    print()
    rows = zip(matrix.names, matrix.effect_sizes, strict=True)
    show_table(
        ["effect size", *matrix.names], ([name, *(f"{e:.3f}" for e in row)] for name, row in rows)
    )

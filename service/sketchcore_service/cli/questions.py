"""Commands that ask about a sketch's table."""

from pathlib import Path
from typing import Annotated

import pyarrow as pa
import typer

import sketchcore as sc
from sketchcore.tables import require_table_name, write_tables
from sketchcore_service.cli.arguments import (
    AsJson,
    Groups,
    SketchFile,
    load_groups,
    require_writable,
)
from sketchcore_service.cli.console import note, show_json, show_table
from sketchcore_service.cli.flags import comma_list
from sketchcore_service.cli.remote import is_collection_url, selected

MinRows = Annotated[
    int, typer.Option(metavar="N", help="Give no figure that may rest on fewer rows.")
]
Output = Annotated[
    Path | None, typer.Option("-o", "--output", help="Also write a .parquet or .csv file.")
]


def register(app: typer.Typer) -> None:
    for command in (describe, query):
        app.command()(command)


def describe(
    path: SketchFile,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Give a study's first table by these columns, or site."),
    ] = None,
    correlations: Annotated[
        bool, typer.Option("--correlations", help="Also show the numbers' correlations.")
    ] = False,
    groups: Groups = None,
    min_rows: MinRows = 1,
    output: Output = None,
    as_json: AsJson = False,
) -> None:
    """Give each column's count, mean, deviation, range, quartiles and commonest level.

    The quartiles are estimates. Their proved limits are in the JSON and in the file.
    """
    _check_output(output, path)
    if _asks_the_service(path, min_rows):
        with selected(path, groups) as (collection, selection):
            description = collection.describe(selection, by=comma_list(by) or None)
    else:
        description = sc.describe(load_groups(path, groups), comma_list(by), min_rows=min_rows)
    if as_json:
        show_json(description)
    else:
        header, *rows = description.table(limits=False)
        show_table(header, rows)
        if by:
            note("A number has its mean (deviation), and a level its count (share).")
        if by and description.kind != "exact":
            note("A figure with ~ is an estimate. Its interval is in the JSON and in the file.")
        if correlations:
            _show_correlations(description)
    if output:
        frame = description.to_pandas().reset_index()
        # A file's column has one type, so figures are text where some are times.
        mixed = {name: "string" for name in frame if frame[name].dtype == object}
        _write(output, pa.table(frame.astype(mixed)))


def query(
    path: SketchFile,
    sql: Annotated[
        str,
        typer.Argument(
            metavar="SQL", help='Such as "SELECT a, avg(b) FROM t WHERE c > 1 GROUP BY a".'
        ),
    ],
    groups: Groups = None,
    min_rows: MinRows = 1,
    seed: Annotated[int, typer.Option(help="Seeds the decoder.")] = 0,
    output: Output = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question in SQL. Each figure is exact, or an estimate with a 90% interval.

    It is one SELECT of count, sum, avg, min, max, stddev, median, quantile and corr, with DuckDB's
    usual expressions, WHERE, GROUP BY, HAVING, windows, ORDER BY and LIMIT. In a collection, site
    and the time column are columns too.
    """
    _check_output(output, path)
    if _asks_the_service(path, min_rows):
        with selected(path, groups) as (collection, selection):
            answer = collection.query(sql, selection, seed=seed)
    else:
        answer = sc.query(load_groups(path, groups), sql, min_rows=min_rows, seed=seed)
    if as_json:
        show_json(answer)
    else:
        show_table(answer.columns, answer.rows)
        intervals = "A figure whose ends differ is an estimate, and they are its 90% interval."
        note("Every figure is exact." if answer.kind == "exact" else intervals)
        for line in answer.doubts:
            note(line)
    if output:
        _write(output, pa.table(answer.to_pandas()))


def _asks_the_service(path: str, min_rows: int) -> bool:
    """The service keeps coresets, and has its own minimum."""
    return is_collection_url(path) and min_rows == 1


def _show_correlations(description: sc.Description) -> None:
    names = [column.name for column in description.columns if column.kind == "number"]
    print()
    show_table(
        ["correlation", *names],
        (
            [name, *(each and round(each, 3) for each in row)]
            for name, row in zip(names, description.correlation, strict=True)
        ),
    )
    for name, reason in description.inexact_correlations.items():
        note(f'A correlation with "{name}" is not exact: {reason}.')


def _check_output(output: Path | None, sketch: str) -> None:
    if output:
        require_table_name(str(output))
        require_writable(output, [sketch])


def _write(output: Path, table: pa.Table) -> None:
    write_tables(str(output), [table], table.schema)
    note(f"Wrote {output}.")

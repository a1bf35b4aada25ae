"""Commands for agreeing on a spec."""

from pathlib import Path
from typing import Annotated

import typer

import sketchcore as sc
from sketchcore.sketching import SpecOptions
from sketchcore.tables import ReadOptions, Table, open_table
from sketchcore_service.cli.common import (
    AsJson,
    Data,
    comma_list,
    note,
    require_writable,
    show_json,
    show_table,
    with_flags,
)

_LISTED = 12


def register(app: typer.Typer) -> None:
    app.command()(spec)
    app.command()(summarize)


@with_flags("read", ReadOptions)
@with_flags("options", SpecOptions)
def spec(
    *,
    data: Annotated[
        list[str] | None, typer.Argument(metavar="DATA", help="A pilot table to sample.")
    ] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The spec file to write.")],
    ranges: Annotated[
        list[str] | None,
        typer.Option("--range", metavar="COLUMN=LOW:HIGH", help="Declare a numeric column."),
    ] = None,
    levels: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=A,B", help="Declare a category column.")
    ] = None,
    summaries: Annotated[
        list[str] | None,
        typer.Option("--summary", metavar="FILE", help="A site's file from `summarize`."),
    ] = None,
    as_json: AsJson = False,
    options: SpecOptions,
    read: ReadOptions,
) -> None:
    """Make the spec that every site sketches with: from data, declared ranges or summaries."""
    if sum(map(bool, (data, ranges or levels, summaries))) != 1:
        raise typer.BadParameter("give one of DATA, --range (with any --levels), or --summary.")
    require_writable(output, [*(data or ()), *(summaries or ())])
    chosen = options.model_dump(exclude_unset=True)
    if data:
        made = spec_of_table(open_table(data, read), options)
    elif summaries:
        made = sc.Spec.from_summaries(map(sc.Summary.load, comma_list(summaries)), **chosen)
    else:
        declared = dict(map(_range, comma_list(ranges)))
        made = sc.Spec.from_ranges(declared, levels=dict(map(_levels, levels or ())), **chosen)
    made.save(output)
    if as_json:
        show_json({name: getattr(made, name) for name in ("columns", "by", "size", "fingerprint")})
    else:
        rows = zip(made.coordinates, made.centre.tolist(), made.scale.tolist(), strict=True)
        show_table(["column", "centre", "scale"], rows)
    note(f"Wrote {output}.")


def spec_of_table(table: Table, options: SpecOptions) -> sc.Spec:
    """Make a spec from a table and, if the user named no columns, report the choice."""
    made = sc.Spec.from_data(table, **options.model_dump(exclude_unset=True))
    if options.columns is None:
        rest = {n: k for n, k in table.columns.items() if n not in (*made.columns, made.by)}
        reasons = {
            "not numeric": [name for name, kind in rest.items() if kind in ("text", "time")],
            "unnamed, nested or empty at first": [n for n, kind in rest.items() if kind == "other"],
        }
        left_out = (f" Left out, as {why}: {_some(held)}." for why, held in reasons.items() if held)
        note(f"Columns: {_some(made.columns)}.{''.join(left_out)}")
    return made


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def _range(text: str) -> tuple[str, tuple[float, float]]:
    try:
        name, ends = text.rsplit("=", 1)
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise typer.BadParameter(f'--range takes the form age=0:120, not "{text}".') from None
    return name, (low, high)


def _levels(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not values:
        raise typer.BadParameter(f'--levels takes the form size=small,large, not "{text}".')
    return name, comma_list([values])


@with_flags("read", ReadOptions)
def summarize(
    *,
    data: Data,
    output: Annotated[Path, typer.Option("-o", "--output", help="The summary file to write.")],
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="By default, every numeric column.")
    ] = None,
    as_json: AsJson = False,
    read: ReadOptions,
) -> None:
    """Write a table's count, means and covariance, for `spec --summary`."""
    require_writable(output, data)
    summary = sc.summarize(data, comma_list(columns) or None, read=read)
    summary.save(output)
    if as_json:
        show_json(summary)
    else:
        deviations = [abs(row[at]) ** 0.5 for at, row in enumerate(summary.covariance)]
        rows = zip(summary.columns, summary.mean, deviations, strict=True)
        show_table(["column", "mean", "std"], rows)
    note(f"Wrote {output}: {summary.count:,} rows, {summary.skipped:,} skipped.")

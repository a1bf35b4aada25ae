"""Commands that agree on a spec, and that make and show sketches."""

from pathlib import Path
from typing import Annotated

import typer

import sketchcore as sc
from sketchcore import privacy
from sketchcore.sketching import SpecOptions, additions, moment_table
from sketchcore.tables import ReadOptions, Table, open_table
from sketchcore_service.cli.arguments import (
    AsJson,
    Data,
    Delta,
    Epsilon,
    Groups,
    Renames,
    Scheduler,
    SketchFile,
    client_of,
    is_private,
    load_groups,
    load_spec,
    new_names,
    require_writable,
)
from sketchcore_service.cli.console import (
    note,
    progress_bar,
    show_facts,
    show_json,
    show_table,
)
from sketchcore_service.cli.flags import comma_list, flag_of, with_flags

Output = Annotated[Path, typer.Option("-o", "--output", help="The sketch file to write.")]
_LISTED = 12


def register(app: typer.Typer) -> None:
    for command in (spec, summarize, sketch, info):
        app.command()(command)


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
    extend: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A spec to extend with what DATA or the summaries add."),
    ] = None,
    rename: Renames = None,
    as_json: AsJson = False,
    options: SpecOptions,
    read: ReadOptions,
) -> None:
    """Make the spec that every site sketches with, or extend one for a table that has changed."""
    if rename and not extend:
        raise typer.BadParameter("--rename needs --extend, with the spec whose column it renames.")
    if extend and (ranges or levels or options.model_fields_set - {"columns"}):
        raise typer.BadParameter("--extend takes DATA or --summary, --columns and --rename.")
    if sum(map(bool, (data, ranges or levels, summaries))) != 1 and not (
        rename and not (data and summaries)
    ):
        raise typer.BadParameter("give one of DATA, --range (with any --levels), or --summary.")
    require_writable(output, [*(data or ()), *(summaries or ())])
    chosen = options.model_dump(exclude_unset=True)
    if extend:
        old = new_spec = load_spec(extend)
        new_spec = new_spec.rename(new_names(rename))
        found: list[object] = [*(data or map(sc.Summary.load, comma_list(summaries)))]
        if found:
            new_spec = new_spec.extend(found, options.columns, read=read)
        note(f"Added {'; '.join(additions(old, new_spec)) or 'nothing'}.")
        _note_left_out(new_spec, old)
    elif data:
        new_spec = _spec_of_table(open_table(data, read), options)
    elif summaries:
        new_spec = sc.Spec.from_summaries(map(sc.Summary.load, comma_list(summaries)), **chosen)
        _note_left_out(new_spec)
    else:
        declared = dict(map(_range, comma_list(ranges)))
        new_spec = sc.Spec.from_ranges(declared, levels=dict(map(_levels, levels or ())), **chosen)
    new_spec.save(output)
    if as_json:
        show_json(
            {name: getattr(new_spec, name) for name in ("columns", "by", "size", "fingerprint")}
        )
    else:
        header, *rows = new_spec.table()
        show_table(header, rows)
    note(f"Wrote {output}.")


def _spec_of_table(table: Table, options: SpecOptions) -> sc.Spec:
    """Make a spec from a table and, if the user named no columns, report the choice."""
    with progress_bar("Sampling rows for the spec"):
        new_spec = sc.Spec.from_data(table, **options.model_dump(exclude_unset=True))
    if options.columns is None:
        names = [column.name for column in new_spec.inputs if not column.part]
        note(f"Columns: {listed(names)}.")
        _note_left_out(new_spec)
    return new_spec


def _note_left_out(new_spec: sc.Spec, old: sc.Spec | None = None) -> None:
    if counted := [each.name for each in new_spec.counted if old is None]:
        note(f"Counted by value, except in a private release: {listed(counted)}.")
    left_out = {k: why for k, why in new_spec.left_out.items() if not (old and k in old.left_out)}
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name, its in left_out.items() if its == reason]
        note(f"Left out, since {reason}: {listed(names)}.")


def listed(names: list[str]) -> str:
    """Return the first few names, and how many more there are."""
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
        list[str] | None, typer.Option(metavar="A,B", help="By default, all numbers and text.")
    ] = None,
    as_json: AsJson = False,
    read: ReadOptions,
) -> None:
    """Write a table's moments, rounded quantiles and common levels, for `spec --summary`."""
    require_writable(output, data)
    summary = sc.summarize(data, comma_list(columns) or None, read=read)
    summary.save(output)
    if as_json:
        show_json(summary)
    else:
        show_table(
            ["column", "kind", "missing", "mean", "std", "levels"],
            (
                [each.name, each.kind, f"{1 - each.present:.1%}"]
                + ([None, None] if each.mean is None else [each.mean, each.deviation])
                + [len(each.levels or ()) if each.kind in ("text", "boolean") else None]
                for each in summary.distributions
                if each.kind in ("number", "boolean", "text", "empty")
            ),
        )
    note(f"Wrote {output}: {summary.count:,} rows.")


@with_flags("read", ReadOptions)
@with_flags("options", SpecOptions)
def sketch(
    *,
    data: Data,
    output: Output,
    spec: Annotated[
        Path | None,
        typer.Option(help="A spec file, or a sketch to match. Without it, a spec is made anew."),
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    options: SpecOptions,
    read: ReadOptions,
) -> None:
    """Sketch a table in one pass. Sketches merge only if they were made with one --spec."""
    import sketchcore_workers

    if spec and options.model_fields_set:
        flag = flag_of(min(options.model_fields_set))
        raise typer.BadParameter(f"--spec already fixes {flag}. Give only one of them.")
    if is_private(epsilon, delta) and not spec:
        raise typer.BadParameter(
            "--epsilon needs --spec, since a spec made from these rows would give them away. Make "
            "one with `spec --range`, or from public rows with `spec --public`."
        )
    require_writable(output, [*data, *([spec] if spec else [])])
    agreed = load_spec(spec) if spec else None
    table = open_table(data, agreed.reading(read) if agreed else read)
    agreed = agreed or _spec_of_table(table, options)
    with client_of(scheduler) as client, progress_bar("Sketching") as progress:
        if epsilon is None:
            result = sketchcore_workers.sketch(table, agreed, client=client, progress=progress)
        else:
            delta = privacy.DEFAULT_DELTA if delta is None else delta
            result = sketchcore_workers.release(
                table, agreed, epsilon=epsilon, delta=delta, client=client, progress=progress
            )
    save_sketch(result, output, as_json)


def save_sketch(result: sc.Sketch, output: Path, as_json: bool) -> None:
    result.save(output)
    if as_json:
        show_json(result.summary())
    noise = f" The counts are noisy. Privacy: {result.privacy}." if result.privacy else ""
    note(f"Wrote {output}: {result.count:,} rows, {result.skipped:,} skipped.{noise}")


def info(path: SketchFile, groups: Groups = None, as_json: AsJson = False) -> None:
    """Show a sketch's counts, columns and moments."""
    summary = load_groups(path, groups).summary()
    if as_json:
        show_json(summary)
        return
    shown = ("count", "skipped", "holdout", "kind", "privacy", "size", "by", "fingerprint")
    show_facts({name: getattr(summary, name) for name in shown})
    print()
    header, *rows = moment_table(summary)
    show_table(header, rows)
    if summary.groups:
        print()
        show_table([summary.by, "count"], summary.groups.items())

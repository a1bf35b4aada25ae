"""Commands that make, merge and show sketches."""

from pathlib import Path
from typing import Annotated

import typer

import sketchcore as sc
from sketchcore.sketching import SpecOptions, moment_table
from sketchcore.tables import ReadOptions, open_table
from sketchcore_service.cli.common import (
    AsJson,
    Data,
    Scheduler,
    client_of,
    comma_list,
    is_sketch_file,
    note,
    progress_bar,
    require_writable,
    show_facts,
    show_json,
    show_table,
    warn,
    with_flags,
)
from sketchcore_service.cli.releasing import Delta, Epsilon, privacy_asked
from sketchcore_service.cli.specs import spec_of_table

SketchFile = Annotated[Path, typer.Argument(metavar="SKETCH", help="A sketch file.")]
Groups = Annotated[
    list[str] | None,
    typer.Option("--groups", "--group", metavar="A,B", help="Use only these values of `by`."),
]
Output = Annotated[Path, typer.Option("-o", "--output", help="The sketch file to write.")]


def register(app: typer.Typer) -> None:
    app.command()(sketch)
    app.command()(merge)
    app.command()(info)


def load_groups(path: Path, groups: list[str] | None) -> sc.Sketch:
    """Load a sketch, or the groups of it that are named."""
    whole = sc.load(path)
    return whole.select(comma_list(groups)) if groups else whole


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
        flag = min(options.model_fields_set).replace("_", "-")
        raise typer.BadParameter(f"--spec already fixes --{flag}. Give only one of them.")
    if (privacy := privacy_asked(epsilon, delta)) and not spec:
        raise typer.BadParameter(
            "--epsilon needs --spec, since a spec made from these rows would give them away. Make "
            "one with `spec --range`, or from public rows with `spec --public`."
        )
    require_writable(output, [*data, *([spec] if spec else [])])
    table = open_table(data, read)
    agreed = _load_spec(spec) if spec else spec_of_table(table, options)
    with client_of(scheduler) as client, progress_bar("Sketching") as progress:
        run = sketchcore_workers.release if privacy else sketchcore_workers.sketch
        result = run(table, agreed, client=client, progress=progress, **privacy or {})
    _save(result, output, as_json)


def _load_spec(path: Path) -> sc.Spec:
    return sc.load(path).spec if is_sketch_file(str(path)) else sc.Spec.load(path)


def merge(
    sketches: Annotated[list[Path], typer.Argument(metavar="SKETCH", help="Sketch files.")],
    output: Output,
    as_json: AsJson = False,
) -> None:
    """Add up sketches that share a spec."""
    require_writable(output)
    total = sc.load(sketches[0])
    seen = {sketches[0].resolve()}
    for path in sketches[1:]:
        if path.resolve() in seen:
            warn(f"{path} is named more than once, so its rows count more than once.")
        seen.add(path.resolve())
        part = sc.load(path)
        total.spec.require_same(part.spec, f"merge {sketches[0]} with {path}")
        total += part
    _save(total, output, as_json)


def _save(result: sc.Sketch, output: Path, as_json: bool) -> None:
    result.save(output)
    if as_json:
        show_json(result.summary())
    if result.exposure:
        warn(result.exposure)
    privacy = f" The counts are noisy. Privacy: {result.privacy}." if result.privacy else ""
    note(f"Wrote {output}: {result.count:,} rows, {result.skipped:,} skipped.{privacy}")


def info(path: SketchFile, groups: Groups = None, as_json: AsJson = False) -> None:
    """Show a sketch's counts, columns and moments."""
    summary = load_groups(path, groups).summary()
    for message in summary.warnings:
        warn(message)
    if as_json:
        show_json(summary)
        return
    shown = ("count", "skipped", "kind", "privacy", "size", "by", "fingerprint")
    show_facts({name: getattr(summary, name) for name in shown})
    print()
    header, *rows = moment_table(summary)
    show_table(header, rows)
    if summary.groups:
        print()
        show_table([summary.by, "count"], summary.groups.items())

"""Commands that fit models to a sketch, and apply them."""

import operator
import re
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

import typer

import sketchcore as sc
from sketchcore.files import read_file, write_file
from sketchcore.records import parse_json
from sketchcore.sketching import Period
from sketchcore.tables import ReadOptions, require_table_name
from sketchcore.tasks import MAX_SWEEP, TASKS, require_sample_size, task_named
from sketchcore_service.cli.arguments import (
    AsJson,
    Data,
    Groups,
    PlotColumns,
    PlotFile,
    Plotter,
    Scheduler,
    SketchFile,
    client_of,
    is_sketch_file,
    load_groups,
    require_not_an_input,
    require_writable,
)
from sketchcore_service.cli.console import (
    note,
    progress_bar,
    show_facts,
    show_json,
    show_table,
    warn,
)
from sketchcore_service.cli.flags import comma_list, union_of, with_flags
from sketchcore_service.cli.remote import is_collection_url, load_model, selected

ModelFile = Annotated[
    str, typer.Argument(metavar="MODEL", help="A file from `decode`, or a stored model's URL.")
]
_ANY_TASK = union_of({name: kind.Options for name, kind in TASKS.items()})
_CONDITION = re.compile(r"[<>=']| (in|is|between)\b", re.I)
_SPAN = re.compile(r"(\d{1,9})(?:-|:|\.\.)(\d{1,9})")


def register(app: typer.Typer) -> None:
    for command in (decode, risk, predict, coreset):
        app.command()(command)


@with_flags("options", _ANY_TASK, leave_out={"k", "target"}, unchecked=True)
def decode(
    *,
    path: SketchFile,
    task: Annotated[str, typer.Argument(metavar="TASK", help=f"One of: {', '.join(TASKS)}.")],
    k: Annotated[
        list[str] | None,
        typer.Option(
            "-k",
            "--k",
            metavar="N|A,B|A-B",
            help="How many clusters, components or atoms. Several, such as 2-12, make a sweep.",
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT|A,B", help=_ANY_TASK.model_fields["target"].description),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The model file; a sweep adds -k2, -k3, ... to it."),
    ] = None,
    plot: PlotFile = None,
    plot_columns: PlotColumns = None,
    as_json: AsJson = False,
    options: dict[str, Any],
) -> None:
    """Fit a model to a sketch, and give its risk and a verdict on it."""
    task_named(task)
    counts = _counts(comma_list(k))
    if target:
        # A target may be a condition, whose quotes and commas are its own.
        is_list = task == "linear" or (task == "mlp" and not _CONDITION.search(target[0]))
        targets = comma_list(target) if is_list else target
        options["target"] = targets[0] if len(targets) == 1 else targets
    require_writable(output, [path])
    plotter = Plotter(plot, plot_columns, [path])
    sketch = None if is_collection_url(path) and not plot else load_groups(path)
    models = _fitted(sketch or path, task, counts, options)
    if len(counts) > 1:
        _report_sweep(dict(zip(counts, models, strict=True)), output, as_json)
        plotter.draw(models)
        return
    (model,) = models
    if output:
        model.save(output)
    (show_json if as_json else show_model)(model)
    if output:
        note(f"Wrote {output}.")
    if sketch and plot:
        fitted = sketch.select(options["groups"]) if "groups" in options else sketch
        plotter.draw(model, fitted, seed=int(options.get("seed", 0)))


def _fitted(
    source: sc.Sketch | str, task: str, counts: list[int], options: dict[str, Any]
) -> list[sc.Model]:
    """Fit here, or on the service: it keeps its coresets, and lets a site fit the whole pool."""
    one = options | ({"k": counts[0]} if counts else {})
    if isinstance(source, sc.Sketch):
        if len(counts) > 1:
            return sc.sweep(source, task, counts, **options)
        return [sc.decode(source, task, **one)]
    TASKS[task].Options.checked(one, sc.TaskError, f"Cannot fit {task}")
    with selected(source) as (collection, selection):
        if len(counts) > 1:
            return collection.sweep(task, counts, select=selection, **options)
        return [collection.decode(task, select=selection, **one)]


def _counts(items: list[str]) -> list[int]:
    counts: list[int] = []
    for item in items:
        if (span := _SPAN.fullmatch(item)) and 0 <= int(span[2]) - int(span[1]) < MAX_SWEEP:
            counts += range(int(span[1]), int(span[2]) + 1)
        elif re.fullmatch(r"-?\d{1,9}", item):
            counts.append(int(item))
        else:
            raise typer.BadParameter(
                f"-k takes a whole number, a list such as 5,10,20, or a rising range of at most "
                f'{MAX_SWEEP} values such as 2-12, not "{item}".'
            )
    return list(dict.fromkeys(counts))


def _report_sweep(models: dict[int, sc.Model], output: Path | None, as_json: bool) -> None:
    files = [output.with_stem(f"{output.stem}-k{k}") for k in models] if output else []
    for file, model in zip(files, models.values(), strict=False):
        model.save(file)
    if as_json:
        show_json(list(models.values()))
    else:
        _show_sweep(models)
    if files:
        note(f"Wrote {files[0]} to {files[-1]}.")


@with_flags("read", ReadOptions)
def risk(
    *,
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="SKETCH|DATA... MODEL",
            help="A sketch, a collection's URL or rows, and then a model file.",
        ),
    ],
    groups: Groups = None,
    target: Annotated[
        str | None, typer.Option(help="The column that a LightGBM or XGBoost dump predicts.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Also score each of its values. With --add, `site` is each file."
        ),
    ] = None,
    period: Annotated[
        Period | None, typer.Option(help="--by holds times: score each period.")
    ] = None,
    zone: Annotated[str, typer.Option(help="The time zone of the periods.")] = "UTC",
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Score only the rows that the spec held out.")
    ] = False,
    min_rows: Annotated[
        int, typer.Option(min=1, metavar="N", help="Pool any group of fewer rows with others.")
    ] = 1,
    add: Annotated[
        bool, typer.Option("--add", help="Add up files of exact risks, such as several sites'.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Also write the risk as JSON.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    read: ReadOptions,
) -> None:
    """Estimate a model's mean loss from a sketch, or compute it and its metrics from rows."""
    require_writable(output, paths)
    *data, last = paths
    choices: dict[str, Any] = {"by": by, "period": period, "zone": zone, "held_out": held_out}
    if add and (period or held_out or by not in (None, "site")):
        raise typer.BadParameter("--add takes only --by site. Give the rest at each site.")
    if add:
        parts = list(map(_load_risk, paths))
        if by:
            alone = (part.copy_with(by=None, groups=None) for part in parts)
            parts = [
                part.copy_with(by=by, groups={path.removesuffix(".json"): part})
                for path, part in zip(paths, alone, strict=True)
            ]
        result = reduce(operator.add, parts)
    elif not data or (is_sketch_file(last) and "/models/" not in last):
        raise typer.BadParameter("give a sketch or rows, and then the model file.")
    elif any(map(is_sketch_file, data)):
        if len(data) > 1:
            raise typer.BadParameter("give one sketch. To add several up, use `sketchcore merge`.")
        result = _estimated_risk(data[0], groups, _load_model(last, target), choices)
    elif groups:
        raise typer.BadParameter("--groups selects from a sketch, not from rows.")
    else:
        import sketchcore_workers

        model = _load_model(last, target)
        with client_of(scheduler) as client, progress_bar("Scoring") as progress:
            result = sketchcore_workers.risk(
                data, model, **choices, client=client, read=read, progress=progress
            )
    if min_rows > 1:
        result = result.withholding(min_rows)
    if output:
        write_file(output, result.model_dump_json(indent=1).encode())
    (show_json if as_json else show_risk)(result)


def _load_model(path: str, target: str | None) -> sc.Model:
    model = load_model(path)
    if target and (model.task != "boosted" or model.risk):
        raise typer.BadParameter("--target is for a dump of trees. This model names its own.")
    return model.copy_with(target=target) if target else model


def _estimated_risk(
    path: str, groups: list[str] | None, model: sc.Model, choices: dict[str, Any]
) -> sc.Risk:
    if not is_collection_url(path):
        return sc.risk(load_groups(path, groups), model, **choices)
    with selected(path, groups) as (collection, selection):
        return collection.risk(model, selection, **choices)


def _load_risk(path: str) -> sc.Risk:
    content = parse_json(read_file(path, sc.TaskError), sc.TaskError, path)
    loaded = sc.Risk.checked(content, sc.TaskError, f"{path} is not a file from `risk -o`")
    for message in loaded.warnings:
        warn(message)
    return loaded


@with_flags("read", ReadOptions)
def predict(
    *,
    data: Data,
    model: ModelFile,
    output: Annotated[
        str,
        typer.Option(
            "-o", "--output", help="A folder or s3:// prefix, or one .parquet or .csv file."
        ),
    ],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns to copy to the output.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    read: ReadOptions,
) -> None:
    """Write one row for each input row, in order, with nulls where a value is missing."""
    import sketchcore_workers

    require_not_an_input(Path(output), [*data, model])
    loaded = load_model(model)
    with client_of(scheduler) as client, progress_bar("Predicting") as progress:
        written = sketchcore_workers.predict(
            data, loaded, output, keep=comma_list(keep), client=client, read=read, progress=progress
        )
    if as_json:
        show_json(vars(written))
    note(f"Wrote {output}: {written.rows:,} rows, {written.unscored:,} not scored.")


def coreset(
    path: SketchFile,
    output: Annotated[Path, typer.Option("-o", "--output", help="A .parquet or .csv file.")],
    groups: Groups = None,
    rows: Annotated[
        int | None,
        typer.Option(metavar="N", help="Write N unweighted rows instead; at most 1,000,000."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the decoder, and the draw of --rows.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Export weighted synthetic rows that stand in for the table. The last column is the weight."""
    require_table_name(str(output))
    require_writable(output, [path])
    sketch = load_groups(path, groups)
    if rows is not None:
        require_sample_size(rows, sketch.spec)
    points = sc.coreset(sketch, seed=seed)
    points.save(output, rows=rows, seed=seed)
    if as_json:
        shown = {"points": len(points), "count": sketch.count, "columns": points.columns}
        show_json({**shown, "rows": rows, "verdict": points.verdict})
    written = f"{len(points):,} weighted points" if rows is None else f"{rows:,} synthetic rows"
    note(f"Wrote {output}: {written} for {sketch.count:,} rows.")


def show_model(model: sc.Model) -> None:
    """Print what was fitted, its risk and the verdict on it."""
    if table := model.parameter_table():
        show_table(table[0], table[1:])
        print()
    verdict = model.verdict
    show_facts(
        {
            "task": model.task,
            **model.facts(),
            "verdict": _verdict(model),
            "feature error": verdict.feature_error,
            "moment error": verdict.moment_error,
        }
    )


def _show_sweep(models: dict[int, sc.Model]) -> None:
    """Print the risk for each k."""
    scored = [(k, model.risk, _verdict(model)) for k, model in models.items() if model.risk]
    show_table(
        ["k", scored[0][1].loss, "low", "high", "kind", "verdict"],
        (
            [k, risk.estimate, risk.low, risk.high, risk.kind, verdict]
            for k, risk, verdict in scored
        ),
    )


def show_risk(risk: sc.Risk) -> None:
    """Print a risk, its groups and, for a classifier, its calibration and confusion matrix."""
    show_facts(risk.facts())
    if risk.groups:
        print()
        show_table(
            [risk.by or "", "rows", "risk", *risk.metrics],
            (
                [label, each.count, each.estimate, *map(each.metrics.get, risk.metrics)]
                for label, each in risk.groups.items()
            ),
        )
    if risk.calibration:
        print()
        bins = (list(each.model_dump().values()) for each in risk.calibration)
        show_table(["class", "rows", "predicted", "observed"], bins)
    if risk.confusion:
        classes = sorted({*risk.confusion}.union(*risk.confusion.values()))
        print()
        show_table(
            ["true \\ predicted", *classes],
            ([true, *(row.get(c, 0) for c in classes)] for true, row in risk.confusion.items()),
        )


def _verdict(model: sc.Model) -> str:
    count = len(model.warnings)
    return {0: "no warnings", 1: "1 warning"}.get(count, f"{count} warnings")

"""Commands that refine a model: with files, with rows at hand, or over a service's sites."""

import math
import shlex
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import sketchcore as sc
from sketchcore import refinement
from sketchcore.files import read_file
from sketchcore.sketching import FEW_ROWS, Period
from sketchcore.tables import ReadOptions
from sketchcore_service import client
from sketchcore_service.cli.arguments import (
    AsJson,
    Scheduler,
    SketchFile,
    client_of,
    load_groups,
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
from sketchcore_service.cli.flags import comma_list, with_flags
from sketchcore_service.cli.models import ModelFile, show_model, show_risk
from sketchcore_service.cli.remote import connected, is_collection_url, selected

if TYPE_CHECKING:
    from sketchcore.storage import RoundsStatus
    from sketchcore_service.client import RemoteCollection

ModelOutput = Annotated[Path | None, typer.Option("-o", "--output", help="The refined model file.")]
Timeout = Annotated[
    float | None, typer.Option(min=0, metavar="X", help="The most seconds to wait for others.")
]


def register(app: typer.Typer) -> None:
    for command in (update, refine, rounds):
        app.command()(command)


@with_flags("read", ReadOptions)
def update(
    *,
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA... MODEL|COLLECTION_URL",
            help="Rows, and then a model file. With a collection's URL instead, take this site's "
            "part in a refinement: wait, compute and send until it is done.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The update's file; with a URL, the refined model's."),
    ] = None,
    min_rows: Annotated[
        int, typer.Option(min=1, metavar="N", help="Leave out any sum over fewer rows than this.")
    ] = 1,
    site: Annotated[
        str | None, typer.Option(envvar="SKETCHCORE_SITE", help="With a URL, who is sending.")
    ] = None,
    id: Annotated[
        str | None,
        typer.Option(
            "--refinement", "--id", metavar="ID", help="With a URL, the refinement to answer."
        ),
    ] = None,
    any_refinement: Annotated[
        bool,
        typer.Option(
            "--any", help="With a URL, answer each refinement that names this site, until stopped."
        ),
    ] = False,
    min_pooled_rows: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="With a URL, refuse to sum over fewer rows of the pool."
        ),
    ] = FEW_ROWS,
    show_own_sums: Annotated[
        bool,
        typer.Option(
            "--show-own-sums",
            help="With a URL, let terms of `site` show the sums that the site's releases hide.",
        ),
    ] = False,
    timeout: Timeout = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    read: ReadOptions,
) -> None:
    """Make one pass over rows, which gives the small file that `refine` improves a model with."""
    import sketchcore_workers

    *data, last = paths
    if not data:
        raise typer.BadParameter("give the rows, and then a model file or a collection's URL.")
    require_writable(output, paths)
    if is_collection_url(last):
        if site is None or bool(id) == any_refinement:
            raise typer.BadParameter("with a URL, give --site, and --refinement ID or else --any.")
        if min_rows > 1:
            raise typer.BadParameter("with a URL, the floor is --min-pooled-rows, not --min-rows.")
        if "-" in data:
            raise typer.BadParameter("each round reads the rows again, so save them to a file.")
        with connected(last, patience=timeout or math.inf) as pool, client_of(scheduler) as dask:

            def answer(id: str) -> None:
                model = pool.send_updates(
                    data,
                    site=site,
                    id=id,
                    min_pooled_rows=min_pooled_rows,
                    show_own_sums=show_own_sums,
                    timeout=timeout,
                    report=_reporter(),
                    tell=note,
                    client=dask,
                    read=read,
                )
                _finish(model, output, as_json, pool.refinement(id))

            note(f'Site "{site}" is waiting for ' + (f'"{id}".' if id else "a refinement."))
            answer(id) if id else _answer_each(pool, site, timeout, answer)
        return
    if id or any_refinement or min_pooled_rows != FEW_ROWS:
        raise typer.BadParameter("--refinement, --any and --min-pooled-rows go with a URL.")
    if output is None:
        raise typer.BadParameter("name the update's file with -o.")
    model = sc.Model.load(last)
    with client_of(scheduler) as dask, progress_bar("Updating") as progress:
        made = sketchcore_workers.update(
            data, model, min_rows=min_rows, client=dask, read=read, progress=progress
        )
    made.save(output)
    if as_json:
        show_json({"task": made.task, "model": made.model, "step": made.step, "risk": made.risk})
    else:
        show_facts({"model": made.model, "step": made.step, **made.risk.facts()})
    note(f"Wrote {output}: {output.stat().st_size / 1000:,.1f} KB.")


def _answer_each(
    pool: "RemoteCollection", site: str, timeout: float | None, answer: Callable[[str], None]
) -> None:
    """Answer refinements until none comes in time. One that fails does not stop the next."""
    seen: set[str] = set()
    failure = None
    while True:
        try:
            id = pool.next_refinement(site, skip=seen, timeout=timeout).id
        except client.ServiceError as error:
            if error.status or not seen:
                raise
            break
        seen.add(id)
        try:
            answer(id)
        except sc.SketchError as error:
            failure = sc.SketchError(f'Site "{site}" did not finish "{id}".')
            warnings.warn(sc.SketchWarning(f"{failure} ", *error.args), stacklevel=1)
    if failure:
        raise failure


@with_flags("read", ReadOptions)
def refine(
    *,
    path: SketchFile,
    model_file: ModelFile,
    data: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[UPDATE...|DATA...]",
            help="The sites' updates, for one step; or rows, for several passes. With neither, the "
            "collection's sites refine the model in rounds, by each running `sketchcore update`.",
        ),
    ] = None,
    output: ModelOutput = None,
    passes: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The most passes or rounds that lead to a step. By default 3, and a linear model "
            "goes on until it converges. In rounds, 0 only scores the model.",
        ),
    ] = None,
    check: Annotated[
        bool, typer.Option(help="If the last step could raise the loss, check it in one more pass.")
    ] = True,
    final: Annotated[
        bool, typer.Option("--final", help="With updates, give the best model that they scored.")
    ] = False,
    any_count: Annotated[
        bool,
        typer.Option("--any-count", help="Take other rows than were sketched."),
    ] = False,
    sites: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="In rounds, the sites; by default all.")
    ] = None,
    id: Annotated[str | None, typer.Option(help="In rounds, a name for the refinement.")] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="In rounds, score by this category, or by `site`."),
    ] = None,
    period: Annotated[Period | None, typer.Option(help="In rounds, score each period.")] = None,
    wait_seconds: Annotated[
        float | None,
        typer.Option(metavar="X", help="Drop sites missing this long after another has answered."),
    ] = None,
    wait: Annotated[bool, typer.Option(help="In rounds, wait for the result.")] = True,
    timeout: Timeout = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    read: ReadOptions,
) -> None:
    """Bring a model to full-data quality, with further passes over the sketched rows."""
    require_writable(output, [path, *(data or ())])
    model = sc.Model.load(model_file)
    if not data:
        if not is_collection_url(path) or final:
            raise typer.BadParameter("give update files or rows, or a collection's URL as SKETCH.")
        if output and not wait:
            raise typer.BadParameter("with --no-wait, fetch the model with `sketchcore rounds -o`.")
        with selected(path) as (pool, selection):
            if sites:
                selection = selection.model_validate(dict(selection) | {"sites": comma_list(sites)})
            status = pool.start_refinement(
                model,
                selection,
                id=id,
                passes=passes,
                check=check,
                any_count=any_count,
                wait_seconds=wait_seconds,
                by=by,
                period=period,
            )
            command = f"update DATA URL --site SITE --refinement {shlex.quote(status.id)}"
            note(f'Started "{status.id}". Each site runs `sketchcore {command}`.')
            if not wait:
                (show_json if as_json else _show_status)(status)
                return
            model = pool.refined_model(status.id, timeout=timeout, report=_reporter())
            _finish(model, output, as_json, pool.refinement(status.id))
        return
    if sites or id or by or period or wait_seconds or not wait:
        raise typer.BadParameter(
            "--sites, --id, --by, --period and the waits are for rounds, which take no DATA."
        )
    if any(map(_is_update_file, data)):
        files = ((each, read_file(each, sc.SketchFileError)) for each in data)
        total = refinement.add_files(model, files)
        sketch = load_groups(path)
        model = sc.refine(sketch, model, total, passes=passes, final=final, any_count=any_count)
    elif final:
        raise typer.BadParameter("--final goes with update files.")
    else:
        import sketchcore_workers

        sketch = load_groups(path)
        with client_of(scheduler) as dask, progress_bar("Refining") as progress:
            model = sketchcore_workers.refine(
                sketch,
                model,
                data,
                passes=passes,
                check=check,
                any_count=any_count,
                client=dask,
                read=read,
                progress=progress,
            )
    _finish(model, output, as_json)


def rounds(
    url: Annotated[
        str, typer.Argument(metavar="COLLECTION_URL", help="http://HOST/v1/collections/NAME")
    ],
    id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="One refinement; by default all are listed."),
    ] = None,
    drop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Go on without these sites, or end if that would expose them."
        ),
    ] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="End it where it stands.")] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Wait until it is done; write the model.")
    ] = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Show a collection's refinements, drop a site from one, cancel it, or fetch its model."""
    if id is None and (drop or cancel or output):
        raise typer.BadParameter("name the refinement. With no flags, this command lists them.")
    require_writable(output)
    with connected(url) as pool:
        if id is None:
            listed = pool.refinements()
            lines = ([s.id, s.task, s.state, s.round, s.named("waiting")] for s in listed)
            header = ["id", "task", "state", "round", "not yet sent"]
            show_json(listed) if as_json else show_table(header, lines)
            return
        for site in comma_list(drop):
            pool.drop_site(id, site)
        status = pool.cancel_refinement(id) if cancel else pool.refinement(id)
        if output:
            model = pool.refined_model(id, wait=not cancel, timeout=timeout, report=_reporter())
            _finish(model, output, as_json)
        else:
            (show_json if as_json else _show_status)(status)


def _is_update_file(path: str) -> bool:
    """A sketch passes too, so that it gets the error of a file that is no update."""
    if path.endswith((".update", ".sketch")):
        return True
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "zarr.json" in archive.namelist()


def _reporter() -> Callable[["RoundsStatus"], None]:
    said = [""]

    def report(status: "RoundsStatus") -> None:
        doing = status.state if status.has_ended else f"adding the sites' {status.asks}"
        line = f"Round {status.round}: {doing}."
        if line != said[0]:
            note(line)
        said[0] = line

    return report


def _finish(
    model: sc.Model, output: Path | None, as_json: bool, status: "RoundsStatus | None" = None
) -> None:
    if output:
        model.save(output)
    if status and status.risk and status.plan.passes == 0:
        for message in status.risk.warnings:
            warn(message)
        (show_json if as_json else show_risk)(status.risk)
    else:
        (show_json if as_json else show_model)(model)
        if status and not as_json:
            _show_scores(status)
    if output:
        note(f"Wrote {output}.")


def _show_status(status: "RoundsStatus") -> None:
    facts = status.model_dump(include={"id", "task", "state", "round", "converged", "error"})
    facts["waiting for"] = f"each site's {status.phase}" if status.missing else None
    show_facts(
        facts
        | {"exact risks": status.losses or None, "held-out risks": status.held_out_losses or None}
    )
    print()
    lines = ([site, each.state, each.rounds] for site, each in status.sites.items())
    show_table(["site", "state", "rounds summed"], lines)
    _show_scores(status)


def _show_scores(status: "RoundsStatus") -> None:
    if status.risk:
        print()
        show_risk(status.risk)

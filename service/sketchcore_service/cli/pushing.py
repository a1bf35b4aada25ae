"""The command with which a site contributes."""

import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from sketchcore.storage import Receipt
from sketchcore.tables import ReadOptions
from sketchcore_service.cli.arguments import (
    AsJson,
    Delta,
    Epsilon,
    Scheduler,
    client_of,
    is_sketch_file,
    load_groups,
)
from sketchcore_service.cli.console import (
    note,
    progress_bar,
    show_json,
    warn,
)
from sketchcore_service.cli.flags import with_flags
from sketchcore_service.cli.remote import CollectionUrl, Token, connected
from sketchcore_service.schemas import Splitting

OutboxFolder = Annotated[
    Path | None,
    typer.Option(
        "--outbox",
        metavar="DIR",
        envvar="SKETCHCORE_OUTBOX",
        help="Where releases are kept for retries. [default: ~/.local/state/sketchcore/outbox]",
    ),
]


_VERBS = {"added": "add", "replaced": "replace", "removed": "remove", "twin": "skip"}


def register(app: typer.Typer) -> None:
    app.command()(push)


@with_flags("read", ReadOptions)
@with_flags("split", Splitting, leave_out=("start", "end"), unchecked=True)
def push(
    *,
    data: Annotated[
        list[str],
        typer.Argument(metavar="SKETCH|DATA...", help="A sketch file, or rows to sketch here."),
    ],
    url: CollectionUrl,
    site: Annotated[str, typer.Option(envvar="SKETCHCORE_SITE", help="Who is contributing.")],
    id: Annotated[str | None, typer.Option(help="The source's name. By default, its path.")] = None,
    time: Annotated[
        str | None, typer.Option(help="When the rows start: 2013-03-01 or RFC 3339, in --zone.")
    ] = None,
    end: Annotated[str | None, typer.Option(help="When the rows end.")] = None,
    follow: Annotated[
        bool,
        typer.Option("--follow", help="Keep reading a log file, or keep a folder or lake in step."),
    ] = False,
    flush_rows: Annotated[
        int | None, typer.Option(min=1, help="Follow a stream, and push every this many rows.")
    ] = None,
    flush_seconds: Annotated[
        float | None, typer.Option(min=0.1, help="Follow a stream, and push this often.")
    ] = None,
    token: Token = None,
    patience: Annotated[
        float | None,
        typer.Option(min=0, help="Seconds to keep trying: 60, or no end for a followed stream."),
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    max_epsilon: Annotated[
        float,
        typer.Option(
            metavar="E", envvar="SKETCHCORE_MAX_EPSILON", help="The site's own limit on epsilon."
        ),
    ] = 8,
    exact: Annotated[
        bool,
        typer.Option(
            "--exact", envvar="SKETCHCORE_EXACT", help="Let a site send exact sums, not a release."
        ),
    ] = False,
    outbox: OutboxFolder = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    split: dict[str, Any],
    read: ReadOptions,
) -> None:
    """Sketch rows here, and send that to a collection. A site's token sends a private release."""
    times = _times(split, time, end)
    privacy = {"epsilon": epsilon, "delta": delta, "max_epsilon": max_epsilon, "exact": exact}
    options: dict[str, Any] = (
        times | privacy | {"site": site, "id": id, "outbox": outbox, "read": read}
    )
    follows = bool(follow or flush_rows or flush_seconds)
    if follow and len(data) == 1 and "://" in data[0]:  # As in `push URL --follow FILE`.
        data, url = [url], data[0]
    sketches = [path for path in data if is_sketch_file(path)]
    if sketches and (len(data) > 1 or follows or "time_column" in split):
        raise typer.BadParameter("a sketch file is pushed whole, and by itself.")
    if follows and (scheduler or "dry_run" in options):
        raise typer.BadParameter("a followed stream takes neither --dry-run nor --scheduler.")
    if epsilon is not None and sketches:
        raise typer.BadParameter(
            "--epsilon takes rows: a sketch's can no longer be clipped. A private sketch file "
            "needs no flag."
        )
    if patience is None:
        patience = math.inf if follows else 60
    with connected(url, token, patience) as collection:
        if follows:
            with _stop_on_signal() as stop:
                added = collection.follow(
                    data,
                    flush_rows=flush_rows,
                    flush_seconds=flush_seconds,
                    tail=follow,
                    stop=stop,
                    on_receipt=partial(_show_receipt, as_json=as_json),
                    **options,
                )
            if not added:
                note("No new rows were counted.")
            return
        with client_of(scheduler) as cluster, progress_bar("Sketching") as progress:
            # A sketch file is known by its path, if the client can tell it by its ending.
            rows = sketches[0] if sketches else data
            is_plain = not sketches or (rows.endswith(".sketch") and "://" not in rows)  # type: ignore[union-attr]
            source = rows if is_plain else load_groups(sketches[0])
            receipt = collection.push(source, cluster=cluster, progress=progress, **options)
        _show_receipt(receipt, as_json)
        if receipt.new and (share := collection.spec.holdout):
            note(f"The spec holds out {share:.0%} of the rows, which are not among these.")


def _times(split: dict[str, Any], time: str | None, end: str | None) -> dict[str, Any]:
    """Return the flags about time as keywords. --zone is also the zone of --time and --end."""
    if not (time or end):
        return split
    zone = split.get("zone") if "time_column" in split else split.pop("zone", None)
    try:
        rules = ZoneInfo(zone) if zone else UTC
        moments = [text and datetime.fromisoformat(text) for text in (time, end)]
    except (ValueError, KeyError, OSError) as error:
        raise typer.BadParameter(
            f"{error}. Write a time like 2013-03-01T09:00:00-05:00, and a zone like Asia/Tokyo."
        ) from None
    first, last = (m.replace(tzinfo=m.tzinfo or rules) if m else None for m in moments)
    return {**split, "start": first, "end": last}


def _show_receipt(receipt: Receipt, as_json: bool) -> None:
    for message in receipt.warnings:
        warn(message)
    if as_json:
        show_json(receipt)
    else:
        print(_describe(receipt))
    sys.stdout.flush()


def _describe(receipt: Receipt) -> str:
    about = "about " if receipt.epsilon else ""
    if receipt.outcome == "replayed":
        rows = f"Already counted: {about}{receipt.count:,} rows"
    elif receipt.outcome == "replaced":
        verbs = ("Would add", "remove") if receipt.dry_run else ("Replaced: added", "removed")
        rows = f"{verbs[0]} {about}{receipt.new:,} rows and {verbs[1]} {receipt.removed:,}"
    else:
        rows = f"{'Would add' if receipt.dry_run else 'Added'} {about}{receipt.new:,} rows"
    if receipt.outcome != "replayed" and receipt.new < receipt.count:
        rows += f", beside {receipt.count - receipt.new:,} already counted"
    rows += f", {receipt.skipped:,} skipped" * bool(receipt.skipped)
    rows += f", {receipt.held:,} held back" * bool(receipt.held)
    rows += f", released at epsilon {receipt.epsilon:g}" if receipt.epsilon else ""
    lines = [
        f"  {_VERBS[one.outcome]} {one.name}: "
        + (f"the same as {one.twin}" if one.twin else f"+{one.new:,} -{one.removed:,} rows")
        for one in receipt.sources
        if receipt.dry_run
    ]
    if receipt.extended:
        lines.append(
            f"The spec {'would gain' if receipt.dry_run else 'gained'} "
            f"{'; '.join(receipt.extended)}."
        )
    return "\n".join([f"{rows} ({receipt.batch}).", *lines])


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """Let the first Ctrl-C or SIGTERM push what has been read. A second one ends the command."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        note("Pushing the rows read so far. Interrupt again to drop them.")
        stop.set()

    before = {kind: signal.signal(kind, on_signal) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)

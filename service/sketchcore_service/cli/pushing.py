"""The command with which a site contributes."""

import math
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

import sketchcore as sc
from sketchcore.storage import Receipt, Selection
from sketchcore.tables import ReadOptions, Table, open_table
from sketchcore_service.cli.common import (
    AsJson,
    Scheduler,
    client_of,
    is_sketch_file,
    note,
    progress_bar,
    show_json,
    warn,
    with_flags,
)
from sketchcore_service.cli.releasing import Delta, Epsilon, OutboxFolder, privacy_asked
from sketchcore_service.client import Client, RemoteCollection, split_collection_url
from sketchcore_service.schemas import Splitting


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
    url: Annotated[
        str, typer.Argument(metavar="COLLECTION_URL", help="http://HOST/v1/collections/NAME")
    ],
    site: Annotated[str, typer.Option(envvar="SKETCHCORE_SITE", help="Who is contributing.")],
    id: Annotated[str | None, typer.Option(help="By default derived from the content.")] = None,
    time: Annotated[
        str | None, typer.Option(help="When the rows start: 2013-03-01 or RFC 3339, in --zone.")
    ] = None,
    end: Annotated[str | None, typer.Option(help="When the rows end.")] = None,
    flush_rows: Annotated[
        int | None, typer.Option(min=1, help="Follow a stream, and push every this many rows.")
    ] = None,
    flush_seconds: Annotated[
        float | None, typer.Option(min=0.1, help="Follow a stream, and push this often.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="SKETCHCORE_TOKEN", help="Safer in the environment.")
    ] = None,
    patience: Annotated[
        float | None,
        typer.Option(min=0, help="Seconds to keep trying: 60, or no end for a followed stream."),
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    outbox: OutboxFolder = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    split: dict[str, Any],
    read: ReadOptions,
) -> None:
    """Send a sketch to a collection. Rows are sketched here with its spec, and never leave."""
    by_time = Splitting()
    if (privacy := privacy_asked(epsilon, delta)) and "time_column" in split:
        # A private release is split over a declared span, so it has both kinds of time.
        by_time = _placement(dict(split), None, None)
        split = {"replace": by_time.replace} | ({"zone": by_time.zone} if time or end else {})
    placed = _placement(split, time, end)
    follows = bool(flush_rows or flush_seconds)
    sketches = [path for path in data if is_sketch_file(path)]
    if sketches and (len(data) > 1 or follows or placed.time_column):
        raise typer.BadParameter("a sketch file is pushed whole, and by itself.")
    if follows and (placed.replace or scheduler):
        raise typer.BadParameter("a followed stream takes neither --replace nor --scheduler.")
    if privacy and (sketches or follows):
        raise typer.BadParameter(
            "--epsilon takes a table, once: a sketch's rows can no longer be clipped, and when a "
            "stream is flushed would show when rows came. A private sketch file needs no flag."
        )
    base, name = split_collection_url(url)
    if patience is None:
        patience = math.inf if follows else 60
    with Client(base, token, patience=patience) as client:
        collection = client.collection(name)
        send = partial(_send, collection, site, placed, as_json)
        if sketches:
            send(id, sc.load(sketches[0]))
        elif privacy:
            from sketchcore.privacy import Release
            from sketchcore_service.client import Outbox, PrivatePush

            job = Release.of(collection.spec, **privacy)
            with client_of(scheduler) as cluster, progress_bar("Sketching") as progress:
                PrivatePush(
                    collection, site, id, data, read, placed, by_time, job, cluster, progress
                ).run(Outbox(outbox), partial(send, id))
        elif follows:
            table = open_table(data, read)
            _follow(collection, site, table, placed, flush_rows, flush_seconds, id, send)
        else:
            table, spec = open_table(data, read), collection.spec
            with client_of(scheduler) as cluster, progress_bar("Sketching") as progress:
                content = placed.sketch(table, spec, cluster, progress)
            send(id, content)


def _placement(split: dict[str, Any], time: str | None, end: str | None) -> Splitting:
    zone = split.pop("zone", None) if time or end else None
    try:
        rules = ZoneInfo(zone) if zone else UTC
        moments = [text and datetime.fromisoformat(text) for text in (time, end)]
    except (ValueError, KeyError, OSError) as error:
        raise typer.BadParameter(
            f"{error}. Write a time like 2013-03-01T09:00:00-05:00, and a zone like Asia/Tokyo."
        ) from None
    first, last = (m.replace(tzinfo=m.tzinfo or rules) if m else None for m in moments)
    fields = {**split, "start": first, "end": last}
    return Splitting.checked(fields, sc.SketchError, "The options do not fit together")


def _send(
    collection: RemoteCollection,
    site: str,
    placed: Splitting,
    as_json: bool,
    id: str | None,
    content: Any,
) -> None:
    if isinstance(content, sc.Sketch):
        receipt = collection.push(
            content, site=site, id=id, start=placed.start, end=placed.end, replace=placed.replace
        )
    else:
        receipt = collection.push_periods(content, site=site, id=id, replace=placed.replace)
    for message in receipt.warnings:
        warn(message)
    if as_json:
        show_json(receipt)
    else:
        print(_describe(receipt))
    sys.stdout.flush()


def _describe(receipt: Receipt) -> str:
    verb = {"added": "Added", "replaced": "Replaced with", "replayed": "Already counted:"}
    ids = receipt.ids
    held = f"id {ids[0]}" if len(ids) == 1 else f"{len(ids):,} periods, {ids[0]} to {ids[-1]}"
    rows = f"{receipt.count:,} rows"
    if 0 < receipt.new < receipt.count:
        rows = f"{receipt.new:,} rows, beside {receipt.count - receipt.new:,} already counted"
    return f"{verb[receipt.outcome]} {rows}, {receipt.skipped:,} skipped ({held})."


def _follow(
    collection: RemoteCollection,
    site: str,
    table: Table,
    placed: Splitting,
    rows: int | None,
    seconds: float | None,
    prefix: str | None,
    send: Callable[[str, Any], None],
) -> None:
    from sketchcore_service.client import Follower

    stop, summary = threading.Event(), collection.summary()
    held = collection.contributions(Selection(sites=(site,))) if site in summary.sites else []
    follower = Follower(
        table,
        collection.spec,
        placed,
        rows=rows,
        seconds=seconds,
        min_rows=summary.policy.min_rows,
        prefix=f"{prefix}-" if prefix else "",
        sent={one.batch for one in held},
        stop=stop,
    )
    with _stopping_gently(stop):
        for id, batch in follower:
            if undated := getattr(batch, "undated", 0):
                warn(f'{undated:,} rows have no time in "{placed.time_column}", and are left out.')
            send(id, batch)
    if follower.unsent:
        warn(f"The last {follower.unsent:,} rows each lack a value, and were not sent.")


@contextmanager
def _stopping_gently(stop: threading.Event) -> Iterator[None]:
    """Let the first Ctrl-C or SIGTERM push what has been read. A second one ends the command."""

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        note("Pushing the rows read so far. Interrupt again to drop them.")
        stop.set()

    before = {kind: signal.signal(kind, on_signal) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)

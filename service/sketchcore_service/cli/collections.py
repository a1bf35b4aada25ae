"""Commands that manage a service's collections, and take contributions back."""

import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

import sketchcore as sc
from sketchcore.storage import CollectionSummary, Contribution, Policy
from sketchcore.tables import ReadOptions
from sketchcore_service.cli.arguments import AsJson, Renames, load_spec, new_names, require_writable
from sketchcore_service.cli.console import confirm, note, show_facts, show_json, show_table, warn
from sketchcore_service.cli.flags import comma_list, new_app, with_flags
from sketchcore_service.cli.remote import (
    PATIENCE,
    CollectionUrl,
    Patience,
    Token,
    connected,
    selected,
)
from sketchcore_service.client import Client, split_collection_url

Yes = Annotated[bool, typer.Option("-y", "--yes", help="Do not ask for a confirmation.")]


def register(app: typer.Typer) -> None:
    collections = new_app(help="Create, list, show, change and delete a service's collections.")
    collections.command()(create)
    collections.command("list")(list_collections)
    collections.command()(show)
    collections.command("spec")(download_spec)
    collections.command()(extend)
    collections.command("send-summary")(send_summary)
    collections.command("set")(set_policy)
    collections.command()(delete)
    app.add_typer(collections, name="collection")
    contributions = new_app(help="List what has been sent to a collection, and take it back.")
    contributions.command("list")(list_contributions)
    contributions.command()(retract)
    app.add_typer(contributions, name="contribution")


@with_flags("policy", Policy)
def create(
    *,
    url: CollectionUrl,
    spec: Annotated[Path, typer.Option(help="A spec file, or a sketch to match.")],
    token: Token = None,
    patience: Patience = PATIENCE,
    as_json: AsJson = False,
    policy: Policy,
) -> None:
    """Create an empty collection. Doing so again with the same spec changes nothing."""
    base, name = split_collection_url(url)
    agreed = load_spec(spec)
    with Client(base, token, patience=patience) as client:
        existed = any(each.name == name for each in client.collections())
        summary = client.create(name, agreed, **policy.model_dump(exclude_unset=True)).summary()
    if as_json:
        show_json(summary)
    elif existed:
        print(f"The collection already exists with this spec, and has {summary.count:,} rows.")
    else:
        print(f"Created the collection, with {len(summary.columns):,} columns and no rows.")


def list_collections(
    url: Annotated[str, typer.Argument(metavar="SERVICE_URL", help="Such as http://HOST:8000.")],
    token: Token = None,
    patience: Patience = PATIENCE,
    as_json: AsJson = False,
) -> None:
    """List the collections that the token can see."""
    with Client(url.rstrip("/").removesuffix("/collections"), token, patience=patience) as client:
        summaries = client.collections()
    if as_json:
        show_json(summaries)
        return
    show_table(
        ["name", "rows", "sites", "columns", "contributions"],
        ([s.name, s.count, len(s.sites), len(s.columns), s.contributions] for s in summaries),
    )


def show(
    url: CollectionUrl, token: Token = None, patience: Patience = PATIENCE, as_json: AsJson = False
) -> None:
    """Show a collection's counts, columns, policy and sites. A site sees no other site listed."""
    with connected(url, token, patience) as collection:
        _show_summary(collection.summary(), as_json)


def download_spec(
    url: CollectionUrl,
    output: Annotated[Path, typer.Option("-o", "--output", help="The spec file to write.")],
    token: Token = None,
    patience: Patience = PATIENCE,
) -> None:
    """Download a collection's spec, to sketch with on a machine that cannot reach the service."""
    require_writable(output)
    with connected(url, token, patience) as collection:
        collection.spec.save(output)
    note(f"Wrote {output}.")


@with_flags("read", ReadOptions)
def extend(
    *,
    url: CollectionUrl,
    data: Annotated[
        list[str] | None, typer.Argument(metavar="DATA", help="A table that has changed.")
    ] = None,
    summaries: Annotated[
        list[str] | None,
        typer.Option("--summary", metavar="FILE", help="By default, those that sites have sent."),
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="By default, each usable new one.")
    ] = None,
    rename: Renames = None,
    token: Token = None,
    patience: Patience = PATIENCE,
    read: ReadOptions,
) -> None:
    """Give a collection's spec new columns, levels and bins, or rename its columns."""
    found = [*(data or ()), *map(sc.Summary.load, comma_list(summaries))]
    with connected(url, token, patience) as collection:
        added = collection.extend(
            found or None, comma_list(columns) or None, rename=new_names(rename), read=read
        )
    print(f"The spec gained {'; '.join(added) or 'nothing'}.")


def send_summary(
    url: CollectionUrl,
    summary: Annotated[Path, typer.Argument(help="A file from `summarize`.")],
    site: Annotated[str, typer.Option(envvar="SKETCHCORE_SITE", help="Who sends it.")],
    token: Token = None,
    patience: Patience = PATIENCE,
) -> None:
    """Leave a summary of a site's table, from which the admin can extend the spec."""
    with connected(url, token, patience) as collection:
        collection.send_summary(sc.Summary.load(summary), site=site)
    print("Sent the summary. The admin's `collection extend` will use it.")


@with_flags("changes", Policy, unchecked=True)
def set_policy(
    *,
    url: CollectionUrl,
    token: Token = None,
    patience: Patience = PATIENCE,
    yes: Yes = False,
    as_json: AsJson = False,
    changes: dict[str, Any],
) -> None:
    """Change what a collection accepts, shows and keeps. The value `none` lifts a limit."""
    if not changes:
        raise typer.BadParameter("name a setting to change, such as --min-rows 10.")
    values = {name: None if value == "none" else value for name, value in changes.items()}
    with connected(url, token, patience) as collection:
        if days := values.get("retention_days"):
            kept, today = Policy(retention_days=days).retention_days or 0, datetime.now(UTC)
            old = [c for c in collection.contributions() if today - c.end > timedelta(kept)]
            rows = sum(one.count for one in old)
            _confirm(f"This erases the {rows:,} rows that are over {kept:,} days old.", yes)
        _show_summary(collection.set_policy(**values), as_json)


def delete(
    url: CollectionUrl, token: Token = None, patience: Patience = PATIENCE, yes: Yes = False
) -> None:
    """Delete a collection, and erase all that it holds. Its sites' tokens stop working."""
    with connected(url, token, patience) as collection:
        rows = collection.summary().count
        _confirm(f"This erases the collection and the sums of its {rows:,} rows.", yes)
        collection.delete()
    print(f"Deleted the collection, which had {rows:,} rows.")


def list_contributions(
    url: Annotated[
        str,
        typer.Argument(
            metavar="COLLECTION_URL", help="It may select, as in URL?sites=north&start=2025-06-01."
        ),
    ],
    site: Annotated[
        str | None,
        typer.Option(envvar="SKETCHCORE_SITE", help="Only this site's. A site's token needs it."),
    ] = None,
    periods: Annotated[
        bool, typer.Option("--periods", help="Give each period of a table or stream its own line.")
    ] = False,
    retracted: Annotated[
        bool, typer.Option("--retracted", help="List what has been taken back instead.")
    ] = False,
    token: Token = None,
    patience: Patience = PATIENCE,
    as_json: AsJson = False,
) -> None:
    """List the tables and streams that count, with the names by which they can be retracted."""
    with selected(url, token=token, patience=patience) as (collection, selection):
        if site and not selection.sites:
            selection = selection.copy_with(sites=(site,))
        listed = collection.contributions(selection, retracted=retracted)
        zone = ZoneInfo(collection.summary().zone or "UTC")
    if as_json:
        show_json(listed)
        return
    by_id: dict[tuple[str, str], list[Contribution]] = {}
    for one in listed:
        by_id.setdefault((one.site, one.id if periods else one.stream or one.source), []).append(
            one
        )
    show_table(
        [
            "site",
            "id" if periods else "source",
            "rows",
            "skipped",
            "periods",
            f"start ({zone})",
            "end",
        ],
        (
            [
                *(site, id, sum(one.count for one in parts)),
                *(sum(one.skipped for one in parts), len(parts)),
                *_minutes((parts[0].start, max(one.end for one in parts)), zone),
            ]
            for (site, id), parts in by_id.items()
        ),
    )


def retract(
    url: CollectionUrl,
    site: Annotated[str, typer.Option(envvar="SKETCHCORE_SITE", help="Who sent it.")],
    id: Annotated[
        str | None, typer.Argument(help="A file, folder, stream or id, from `contribution list`.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Retract all that the site has sent.")
    ] = False,
    token: Token = None,
    patience: Patience = PATIENCE,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Take rows back, and erase their sums. To restore them, push them with --replace."""
    if everything == (id is not None):
        raise typer.BadParameter("give either an id from `contribution list`, or --all.")
    with connected(url, token, patience) as collection:
        if id is None:
            _confirm("This erases the sums of all the site's rows.", yes)
        taken = collection.retract_site(site) if id is None else collection.retract(site, id)
    if as_json:
        show_json(taken)
    elif taken.ids:
        print(f"Retracted {taken.count:,} rows, in {len(taken.ids):,} contribution(s).")
    else:
        print("Those rows were already retracted, so nothing changed.")


def _confirm(consequence: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise typer.BadParameter(f"{consequence} To go ahead, pass --yes.")
    confirm(f"{consequence} Go ahead?")


def _minutes(moments: Iterable[datetime], zone: ZoneInfo) -> list[str]:
    return [f"{moment.astimezone(zone):%Y-%m-%d %H:%M}" for moment in moments]


def _show_summary(summary: CollectionSummary, as_json: bool) -> None:
    for message in summary.warnings:
        warn(message)
    if as_json:
        show_json(summary)
        return
    shown = (
        "name",
        "count",
        "skipped",
        "contributions",
        "columns",
        "versions",
        "by",
        "time_column",
        "period",
        "zone",
    )
    policy = summary.policy.model_dump(exclude_defaults=True)
    show_facts({name: getattr(summary, name) for name in shown} | policy)
    if summary.sites:
        zone = ZoneInfo(summary.zone or "UTC")
        print()
        show_table(
            ["site", "rows", "skipped", "contributions", f"start ({zone})", "end"],
            (
                [name, s.count, s.skipped, s.contributions, *_minutes((s.start, s.end), zone)]
                for name, s in summary.sites.items()
            ),
        )

"""The commands that check a stream for drift, and keep a service's monitors and alarms."""

import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import typer

import sketchcore as sc
from sketchcore.monitoring import DriftHistory, DriftOptions, check_windows, windows_needed
from sketchcore.sketching import Period, Span, span_of, zone_named
from sketchcore.storage import EVERYTHING, Alarm, Monitor, MonitorSettings, Selection
from sketchcore_service.cli.arguments import AsJson, Groups
from sketchcore_service.cli.console import note, show_json, show_lines, show_table
from sketchcore_service.cli.flags import comma_list, new_app, with_flags
from sketchcore_service.cli.remote import (
    CollectionUrl,
    Token,
    connected,
    is_collection_url,
    selected,
)
from sketchcore_service.cli.sketch_folders import SketchFolder

# Errors exit with 1, and mistakes in the arguments with 2.
ALARM = 3
REASONS_SHOWN = 3

MonitorName = Annotated[str, typer.Argument(metavar="NAME", help="The monitor's name.")]
ReferenceSpan = Annotated[
    str | None,
    typer.Option(metavar="START..END", help="A fixed reference, such as 2025-01-01..2025-04-01."),
]
Start = Annotated[
    str | None, typer.Option(metavar="TIME", help="Check the windows that start at or after this.")
]
End = Annotated[
    str | None,
    typer.Option(metavar="TIME|now", help="Check those before this, and expect rows until then."),
]
Sites = Annotated[
    list[str] | None, typer.Option("--sites", "--site", metavar="A,B", help="Use only these sites.")
]
PeriodFlag = Annotated[
    Period | None, typer.Option(help="A window's length; by default, as the rows were split.")
]
Zone = Annotated[
    str | None, typer.Option(help="The time zone of the windows, and of times that name none.")
]
ModelFile = Annotated[
    Path | None, typer.Option(help="A model file, or a stored model's name: check its risk too.")
]


def register(app: typer.Typer) -> None:
    app.command()(drift)
    monitors = new_app(help="Keep monitors, which a service evaluates as each window closes.")
    monitors.command("save")(save_monitor)
    monitors.command("edit", help="Change only the settings that are given.")(save_monitor)
    monitors.command("normal")(accept_normal)
    monitors.command("list")(list_monitors)
    monitors.command("history")(monitor_history)
    monitors.command("delete")(delete_monitor)
    app.add_typer(monitors, name="monitor")
    alarms = new_app(help="List and acknowledge the alarms of a service's monitors.")
    alarms.command("list")(list_alarms)
    alarms.command("acknowledge")(acknowledge)
    app.add_typer(alarms, name="alarm")


@with_flags("options", DriftOptions)
def drift(
    *,
    source: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER|COLLECTION_URL",
            help="Sketch files with a date in each name, and a subfolder for each site if there "
            "are several; or a collection.",
        ),
    ],
    reference: ReferenceSpan = None,
    start: Start = None,
    end: End = None,
    latest: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Report only the last N windows.")
    ] = None,
    sites: Sites = None,
    groups: Groups = None,
    period: PeriodFlag = None,
    zone: Zone = None,
    model: ModelFile = None,
    token: Token = None,
    as_json: AsJson = False,
    options: DriftOptions,
) -> int:
    """Check each window of a stream, and say why any alarms. An alarm exits with status 3."""
    if is_collection_url(source):
        with selected(source, token=token) as (collection, in_url):
            times = _Times(zone or collection.summary().zone, in_url)
            select, usual = times.selections(options, reference, start, end, sites, groups)
            history = collection.drift(
                usual, select=select, period=period, zone=zone, **_fields(options, model)
            )
    else:
        times = _Times(zone)
        select, usual = times.selections(options, reference, start, end, sites, groups)
        history = _of_folder(
            SketchFolder(Path(source), times.zone, period), select, usual, options, model, latest
        )
    if latest:
        history = history.latest(latest)
    return _report(history, times.zone, as_json)


def _of_folder(
    folder: SketchFolder,
    select: Selection,
    usual: Selection | None,
    options: DriftOptions,
    model: Path | None,
    latest: int | None,
) -> DriftHistory:
    by_site = options.by == "site" or (options.peers and options.by is None)
    spans = folder.spans(select)
    chosen = [span for span in spans if span[0] >= (select.start or span[0])][-(latest or 0) :]
    if not chosen:
        raise sc.TaskError(f"{folder.path} has no window in this time. Widen --start and --end.")
    reference = None
    if usual:
        covered = [s for s in folder.spans(usual) if s[0] >= (usual.start or s[0])]
        reference = folder.streams(covered, usual, by_site=by_site)
    needed = windows_needed(spans, set(chosen), options, folder.zone)
    history = check_windows(
        folder.streams(needed, select, by_site=by_site),
        reference,
        options,
        model=sc.Model.load(model) if model else None,
        zone=folder.zone,
        only=chosen,
    )
    for message in history.warnings:
        warnings.warn(message, sc.SketchWarning, stacklevel=1)
    return history


@with_flags("options", DriftOptions)
def save_monitor(
    *,
    context: typer.Context,
    url: CollectionUrl,
    name: MonitorName,
    reference: ReferenceSpan = None,
    start: Start = None,
    end: End = None,
    sites: Sites = None,
    groups: Groups = None,
    period: PeriodFlag = None,
    zone: Zone = None,
    model: ModelFile = None,
    delay_seconds: Annotated[
        float | None,
        typer.Option(metavar="X", help="A window closes this long after its end. [default: 900]"),
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The service's webhooks to use: by default all; '' none."),
    ] = None,
    token: Token = None,
    as_json: AsJson = False,
    options: DriftOptions,
) -> None:
    """Make or replace a monitor. The alarms of past windows are listed, and not sent."""
    given = _fields(options, model) | {"period": period, "zone": zone}
    given |= {"delay_seconds": delay_seconds, "notify": comma_list(notify) if notify else None}
    with selected(url, token=token) as (collection, in_url):
        old = _settings(collection.monitors(), name) if context.info_name == "edit" else None
        base = old.select.copy_with(**in_url.model_dump(exclude_none=True)) if old else in_url
        times = _Times(zone or (old and old.zone) or collection.summary().zone, base)
        keeps = old is not None and reference is None and not options.is_moving
        select, usual = times.selections(
            options, ".." if keeps else reference, start, end, sites, groups
        )
        if old and keeps:
            changes = {k: value for k, value in select if value != getattr(old.select, k)}
            members = {k: changes[k] for k in changes.keys() - {"start", "end"}}
            usual = old.reference and old.reference.copy_with(**members)
        given |= {"select": select, "reference": usual}
        save = collection.edit_monitor if old else collection.save_monitor
        monitor = save(name, **{key: value for key, value in given.items() if value is not None})
    (show_json if as_json else lambda one: _show_monitors([one]))(monitor)


def accept_normal(
    url: CollectionUrl,
    name: MonitorName,
    start: Annotated[str, typer.Option(metavar="TIME", help="The first window after the change.")],
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Accept a deliberate change as the new normal: its windows become the reference."""
    with connected(url, token) as collection:
        times = _Times(_settings(collection.monitors(), name).zone or collection.summary().zone)
        monitor = collection.accept_normal(name, start=times.of(start) or start)
    (show_json if as_json else lambda one: _show_monitors([one]))(monitor)


def _settings(monitors: list[Monitor], name: str) -> MonitorSettings:
    for monitor in monitors:
        if monitor.name == name:
            return monitor.settings
    raise sc.TaskError(f'There is no monitor "{name}". `sketchcore monitor list` has their names.')


def list_monitors(url: CollectionUrl, token: Token = None, as_json: AsJson = False) -> None:
    """List a collection's monitors."""
    with connected(url, token) as collection:
        (show_json if as_json else _show_monitors)(collection.monitors())


def monitor_history(
    url: CollectionUrl,
    name: MonitorName,
    start: Start = None,
    end: End = None,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Show a monitor's windows. With --json, every check's values and limits too."""
    with connected(url, token) as collection:
        times = _Times(collection.summary().zone)
        history = collection.monitor_history(name, start=times.of(start), end=times.of(end))
    _report(history, times.zone, as_json)


def delete_monitor(url: CollectionUrl, name: MonitorName, token: Token = None) -> None:
    """Delete a monitor, with its alarms."""
    with connected(url, token) as collection:
        collection.delete_monitor(name)
    note(f'Deleted the monitor "{name}".')


def list_alarms(
    url: CollectionUrl,
    monitor: Annotated[str | None, typer.Option(help="Only this monitor's.")] = None,
    state: Annotated[
        Literal["open", "acknowledged", "resolved", "all"], typer.Option(help="Which to list.")
    ] = "open",
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List alarms, the latest window first."""
    with connected(url, token) as collection:
        alarms = collection.alarms(monitor, state=None if state == "all" else state)
        zone = _Times(collection.summary().zone).zone
    if as_json:
        show_json(alarms)
    else:
        show_table(["id", "monitor", "window", "state", "reason"], (_row(a, zone) for a in alarms))


def acknowledge(
    url: CollectionUrl,
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="From `alarm list`.")],
    token: Token = None,
) -> None:
    """Mark alarms as seen."""
    with connected(url, token) as collection:
        for id in ids:
            note(f"Alarm {id} is {collection.acknowledge(id).state}.")


def _fields(options: DriftOptions, model: Path | None) -> dict[str, Any]:
    checked = model and (sc.Model.load(model) if model.is_file() else str(model))
    return options.model_dump(exclude_unset=True) | {"model": checked}


class _Times:
    """Reads the flags' times in the windows' zone, and adds them to a URL's selection."""

    def __init__(self, zone: str | None, base: Selection = EVERYTHING) -> None:
        self.zone, self._base = zone_named(zone or "UTC"), base

    def of(self, text: str | None) -> datetime | None:
        if not text or text == "now":
            return datetime.now(UTC) if text else None
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise typer.BadParameter(
                f'"{text}" is not a time. Write one like 2025-03-01 or 2025-03-01T08:00Z.'
            ) from None
        return moment if moment.tzinfo else moment.replace(tzinfo=self.zone)

    def selections(
        self,
        options: DriftOptions,
        reference: str | None,
        start: str | None,
        end: str | None,
        sites: list[str] | None,
        groups: list[str] | None,
    ) -> tuple[Selection, Selection | None]:
        """Return what is checked, and any fixed reference."""
        if (reference is None) != options.is_moving:
            raise typer.BadParameter("give one of --reference, --peers, and --last or --same.")
        if reference is not None and ".." not in reference:
            raise typer.BadParameter("--reference takes START..END, and either can be left out.")
        base = self._base

        def between(first: datetime | None, last: datetime | None) -> Selection:
            return Selection(
                sites=comma_list(sites) or base.sites,
                exclude_sites=base.exclude_sites,
                groups=comma_list(groups) or base.groups,
                start=first,
                end=last,
            )

        usual = between(*map(self.of, reference.split("..", 1))) if reference else None
        return between(self.of(start) or base.start, self.of(end) or base.end), usual


def _name(span: Span, member: str | None, zone: ZoneInfo) -> str:
    start = span[0].astimezone(zone)
    is_days = span_of(start, "day", zone)[0] == span[0] and span_of(start, "hour", zone) != span
    return f"{start:%Y-%m-%d}" + f" {start:%H:%M}" * (not is_days) + f" {member}" * bool(member)


def _report(history: DriftHistory, zone: ZoneInfo, as_json: bool) -> int:
    # The reference's own outliers are shown, and are no news to whoever chose it.
    alarms = [window for window in history.windows if window.alarm and not window.in_reference]
    if as_json:
        show_json(history)
        return ALARM if alarms else 0
    checked = sum(w.alarm or w.can_alarm for w in history.windows if not w.in_reference)
    lines = [
        f"{'Alarm' if alarms else 'No alarm'}: {len(alarms):,} of {checked:,} windows checked."
    ]
    for window in history.windows:
        name = _name((window.start, window.end), window.member, zone)
        for at, reason in enumerate(window.reasons[:REASONS_SHOWN]):
            usual = " (in the reference)" * (window.in_reference and not at)
            lines.append(f"{' ' * len(name) if at else name}  {reason.message}{usual}")
    show_lines(lines)
    if figures := list(dict.fromkeys(k for window in history.windows for k in window.quality)):
        print()
        show_table(
            ["window", "rows", *figures],
            (
                [_name((w.start, w.end), w.member, zone), w.count]
                + [w.quality[k].value if k in w.quality else None for k in figures]
                for w in history.windows
            ),
        )
        if any(name.startswith("implied") for name in figures):
            note("The implied figures are estimates that assume calibrated probabilities.")
    return ALARM if alarms else 0


def _show_monitors(monitors: list[Monitor]) -> None:
    def row(one: Monitor) -> list[object]:
        until = one.checked_until and one.checked_until.isoformat()
        end = one.settings.select.end
        has_ended = end is not None and end <= datetime.now(UTC)
        can_fire = (
            "yes" if one.can_fire else "only on late rows, as it has ended" if has_ended else "no"
        )
        return [one.name, until, can_fire, one.open_alarms, one.unsent, " ".join(one.warnings)]

    header = ["name", "checked until", "can fire", "open alarms", "unsent", "warnings"]
    show_table(header, map(row, monitors))


def _row(alarm: Alarm, zone: ZoneInfo) -> list[str]:
    window = _name((alarm.start, alarm.end), alarm.member, zone)
    reasons = [reason.message for reason in alarm.reasons[:REASONS_SHOWN]]
    return [alarm.id, alarm.monitor, window, alarm.state, "; ".join(reasons)]

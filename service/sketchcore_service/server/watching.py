"""Evaluating saved monitors: each window once it closes, and again if its rows change."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sketchcore import comparison, monitoring
from sketchcore.errors import TaskError
from sketchcore.sketching import Span, span_of, zone_named
from sketchcore.storage import (
    Collection,
    Monitor,
    MonitorSettings,
    NotFoundError,
    PolicyError,
    window_key,
)
from sketchcore_service.server.problems import in_json
from sketchcore_service.server.windows import MAX_WINDOWS, Drift, model_of

# While rows keep coming, a monitor waits for a pause, but no longer than this.
LONGEST_PAUSE = timedelta(seconds=60)
# Periods begin on a quarter of an hour, in every zone.
QUARTER_SECONDS = 900
# A new fixed reference covers a day's or a week's cycle.
CYCLES = {"hour": 24, "day": 7}
NO_REFERENCE = {"reference": None, "last": None, "same": None, "peers": False}


def require_valid(
    collection: Collection, settings: MonitorSettings, webhooks: Sequence[str]
) -> None:
    """Refuse a monitor that no rows could make work. One whose rows are yet to come is fine."""
    for name in set(settings.notify or ()) - set(webhooks):
        raise TaskError(
            f'The service has no webhook "{name}". It has: {", ".join(webhooks) or "none"}. Only '
            "its operator can name one, with `sketchcore serve --webhook NAME=URL`."
        )
    usual = collection.split
    period = settings.period or ("day" if usual.period == "hour" else usual.period)
    zone_named(settings.zone or usual.zone)
    monitoring.require_checkable(collection.spec, settings, period)
    if model := model_of(collection, settings):
        comparison.chosen_columns(collection.spec, model.columns)


def edited(settings: MonitorSettings, changes: dict[str, Any]) -> MonitorSettings:
    """Return the settings with some fields replaced. A null resets one."""
    is_new_reference = any(changes.get(name) not in (None, False) for name in NO_REFERENCE)
    fields = settings.model_dump() | (NO_REFERENCE if is_new_reference else {}) | changes
    given = {name: value for name, value in fields.items() if value is not None}
    return MonitorSettings.checked(given, TaskError, "Cannot change the monitor")


def with_new_normal(collection: Collection, monitor: Monitor, start: datetime) -> MonitorSettings:
    """Return the settings under which the windows from `start` on are what is usual."""
    settings = monitor.settings
    if settings.peers:
        raise TaskError(
            "This monitor compares sites or groups with each other, and not with their past. "
            "Edit it to leave one out, or to hold each against its own past."
        )
    drift = closed_windows(collection, monitor.copy_with(settings=settings.copy_with(since=start)))
    if not drift.selected:
        raise TaskError("The monitor has no closed window from this time on. Give an earlier one.")
    start = end = drift.selected[0][0]
    period, zone = drift.timeline.period, drift.timeline.zone
    for _ in range(CYCLES.get(period, monitoring.MIN_REFERENCE_WINDOWS)):
        end = span_of(end, period, zone)[1]
    usual = settings.select.copy_with(start=start, end=max(end, drift.selected[-1][1]))
    return settings.copy_with(since=start, reference=settings.reference and usual)


def closed_by(monitor: Monitor) -> datetime:
    """Return the time by which a window must have ended, to be closed now."""
    moment = datetime.now(UTC) - timedelta(seconds=monitor.settings.delay_seconds)
    return min(moment, monitor.settings.select.end or moment)


def closed_windows(collection: Collection, monitor: Monitor) -> Drift:
    """Return the monitor's question about the latest windows that have closed."""
    drift = Drift(collection, monitor.settings, closed_by(monitor))
    moment = datetime.now(UTC) - timedelta(seconds=monitor.settings.delay_seconds)
    drift.selected = [span for span in drift.selected if span[1] <= moment]
    drift.usual_spans = [span for span in drift.usual_spans if span[1] <= moment][-MAX_WINDOWS:]
    return drift


def evaluate(collection: Collection, monitor: Monitor, webhooks: Sequence[str]) -> None:
    """Check the closed windows that are new or have changed, and commit what is found."""
    monitor = monitor.copy_with(position=collection.position)
    known = collection.monitors.digests(monitor.name)
    digests: dict[str, str] = {}
    windows: list[monitoring.Window] = []
    try:
        drift = closed_windows(collection, monitor)
        current = _digests(drift, monitor)
        # Older windows keep what was found, for as long as the collection has them.
        kept = {window_key(span[0]) for span in (*drift.earlier, *current)}
        digests = dict.fromkeys(known.keys() - kept, "")
        due = [
            span
            for span in drift.selected[-MAX_WINDOWS:]
            if known.get(window_key(span[0])) != current[span]
            or (span == drift.selected[-1] and not monitor.can_fire)
        ]
        if not current:
            monitor = monitor.copy_with(warnings=(), checked_until=None, can_fire=False)
        elif due:
            history = drift.history(due)
            digests |= {window_key(span[0]): current[span] for span in due}
            windows = history.windows
            monitor = monitor.copy_with(checked_until=drift.selected[-1][1])
            if due[-1] == drift.selected[-1]:
                can_fire = any(_can_follow(w, monitor) for w in windows if w.end == due[-1][1])
                monitor = monitor.copy_with(warnings=tuple(history.warnings), can_fire=can_fire)
        end = monitor.settings.select.end
        can_fire = monitor.can_fire and closed_by(monitor) != end
        monitor = monitor.copy_with(can_fire=can_fire, is_caught_up=True)
    except (TaskError, PolicyError, NotFoundError) as error:
        monitor = monitor.copy_with(
            warnings=(f"This monitor cannot fire. {error.spelled(in_json)}",), can_fire=False
        )
        if not collection.contributions() or isinstance(error, NotFoundError):
            digests, monitor = dict.fromkeys(known, ""), monitor.copy_with(is_caught_up=True)
    notify = monitor.settings.notify
    collection.monitors.record(monitor, digests, windows, webhooks if notify is None else notify)


def _can_follow(window: monitoring.Window, monitor: Monitor) -> bool:
    """Say whether the window after this one could alarm. One inside the reference cannot."""
    end = monitor.settings.reference and monitor.settings.reference.end
    return window.can_alarm and (not window.in_reference or bool(end and end <= window.end))


def _digests(drift: Drift, monitor: Monitor) -> dict[Span, str]:
    """Name all that a window's result rests on, except the rows of a reference that moves."""
    common = monitor.settings.model_dump_json(exclude={"notify", "delay_seconds"})
    common += drift.usual.digest(*drift.usual_spans) if drift.usual else ""
    if drift.model and isinstance(monitor.settings.model, str):
        common += drift.model.fingerprint
    common = hashlib.sha256(common.encode()).hexdigest()
    digests, earlier, selected = {}, 0, set(drift.selected)
    for span in drift.spans:
        if span in selected:
            # Earlier days that arrive late can give a window the reference that it lacked.
            has_reference = earlier >= monitoring.MIN_REFERENCE_WINDOWS
            content = f"{common}{span[1]}{has_reference}{drift.timeline.digest(span)}"
            digests[span] = hashlib.sha256(content.encode()).hexdigest()[:16]
        earlier += bool(drift.timeline.within(span))
    return digests


class Watcher:
    """Spares the monitors of a collection that has not changed, or is still changing."""

    def __init__(self, webhooks: Sequence[str]) -> None:
        self._webhooks = webhooks
        self._done: dict[str, tuple[object, ...]] = {}
        self._seen: dict[str, tuple[int, datetime]] = {}

    def step(self, collection: Collection, monitor: Monitor) -> None:
        now, position = datetime.now(UTC), collection.position
        state = position, monitor.saved, closed_by(monitor).timestamp() // QUARTER_SECONDS
        if self._done.get(monitor.id) == state:
            return
        before, since = self._seen.get(monitor.id, (-1, now))
        self._seen[monitor.id] = position, since
        if position == before or now - since > LONGEST_PAUSE:
            del self._seen[monitor.id]
            evaluate(collection, monitor, self._webhooks)
            self._done[monitor.id] = state

"""Evaluating saved monitors: each window once it closes, and again if its rows change."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sketchcore import comparison, monitoring, tasks
from sketchcore.errors import TaskError
from sketchcore.sketching import Span, zone_named
from sketchcore.storage import (
    Collection,
    Monitor,
    MonitorSettings,
    NotFoundError,
    PolicyError,
    window_key,
)
from sketchcore_service.server.problems import in_json
from sketchcore_service.server.windows import MAX_WINDOWS, Drift

# While rows keep coming, a monitor waits for a pause, but no longer than this.
LONGEST_PAUSE = timedelta(seconds=60)
# Periods begin on a quarter of an hour, in every zone.
QUARTER_SECONDS = 900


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
    if settings.model is not None:
        model = tasks.Model.from_dict(settings.model)
        comparison.chosen_columns(collection.spec, model.columns)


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
        digests = dict.fromkeys(known.keys() - {window_key(span[0]) for span in current}, "")
        due = [
            s for s in drift.selected[-MAX_WINDOWS:] if known.get(window_key(s[0])) != current[s]
        ]
        if not current:
            monitor = monitor.copy_with(warnings=(), checked_until=None)
        elif due:
            history = drift.history(due)
            digests |= {window_key(span[0]): current[span] for span in due}
            windows = history.windows
            monitor = monitor.copy_with(checked_until=drift.selected[-1][1])
            if due[-1] == drift.selected[-1]:
                monitor = monitor.copy_with(warnings=tuple(history.warnings))
    except (TaskError, PolicyError, NotFoundError) as error:
        monitor = monitor.copy_with(
            warnings=(f"This monitor cannot fire. {error.spelled(in_json)}",)
        )
        if not collection.contributions() or isinstance(error, NotFoundError):
            digests = dict.fromkeys(known, "")
    notify = monitor.settings.notify
    collection.monitors.record(monitor, digests, windows, webhooks if notify is None else notify)


def _digests(drift: Drift, monitor: Monitor) -> dict[Span, str]:
    """Name all that a window's result rests on, except the rows of a reference that moves."""
    common = monitor.settings.model_dump_json(exclude={"notify", "delay_seconds"})
    common += drift.usual.digest(*drift.usual_spans) if drift.usual else ""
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
        state = position, monitor.settings, closed_by(monitor).timestamp() // QUARTER_SECONDS
        if self._done.get(monitor.id) == state:
            return
        before, since = self._seen.get(monitor.id, (-1, now))
        self._seen[monitor.id] = position, since
        if position == before or now - since > LONGEST_PAUSE:
            del self._seen[monitor.id]
            evaluate(collection, monitor, self._webhooks)
            self._done[monitor.id] = state

"""A collection's saved monitors and their alarms."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

from sketchcore import monitoring
from sketchcore.storage import Alarm, AlarmState, Monitor
from sketchcore_service.client.connection import json_fields, parsed, segment
from sketchcore_service.client.endpoint import Endpoint, warn
from sketchcore_service.schemas.monitors import Alarms, MonitorList

if TYPE_CHECKING:
    from sketchcore.monitoring import DriftHistory


class Monitoring(Endpoint):
    """The methods of `RemoteCollection` for saved monitors."""

    def save_monitor(self, name: str, **settings: Any) -> Monitor:
        """Make or replace a monitor. The service evaluates each window once it closes.

        The alarms of windows that have already closed are listed, and sent to no webhook.

        Parameters
        ----------
        name : str
        **settings
            Those of `drift`. Also `delay_seconds` (900), how long after its end a window closes,
            and `notify`, the names of the service's webhooks to use (by default all).

        Returns
        -------
        Monitor
            Its `settings`, `open_alarms`, `can_fire`, `checked_until` and `warnings`.

        Examples
        --------
        >>> trips.save_monitor("daily", last=28).open_alarms
        0
        """
        return self._saved("PUT", _path(name), json_fields(**settings))

    def edit_monitor(self, name: str, **changes: Any) -> Monitor:
        """Change some of a monitor's settings. None resets one, and a reference replaces the old.

        Examples
        --------
        >>> _ = trips.save_monitor("daily", last=28, level=0.02)
        >>> settings = trips.edit_monitor("daily", same="weekday").settings
        >>> settings.last, settings.same, settings.level
        (None, 'weekday', 0.02)
        """
        return self._saved("PATCH", _path(name), dict.fromkeys(changes) | json_fields(**changes))

    def accept_normal(self, name: str, *, start: datetime | str) -> Monitor:
        """Accept a deliberate change: the windows from `start` on become a monitor's reference.

        Examples
        --------
        >>> days = client.create("days", spec)
        >>> dated = rows.assign(at=pd.date_range("2025-01-01", periods=600, freq="h"))
        >>> _ = days.push(dated, site="east", time_column="at")
        >>> _ = days.save_monitor("daily", last=14, select=Selection(end="2025-01-26T00:00:00Z"))
        >>> days.accept_normal("daily", start="2025-01-05T00:00:00Z").settings.since.day
        5
        """
        return self._saved("POST", f"{_path(name)}/normal", json_fields(start=start))

    def _saved(self, method: str, path: str, body: dict[str, Any]) -> Monitor:
        monitor = parsed(self._send(method, path, json=body), Monitor)
        warn(monitor.warnings)
        return monitor

    def monitors(self) -> list[Monitor]:
        """List the saved monitors.

        Examples
        --------
        >>> _ = trips.save_monitor("daily", last=28)
        >>> [monitor.name for monitor in trips.monitors()]
        ['daily']
        """
        return parsed(self._send("GET", "/monitors"), MonitorList).monitors

    def delete_monitor(self, name: str) -> None:
        """Delete a monitor, with its alarms.

        Examples
        --------
        >>> trips.delete_monitor(trips.save_monitor("daily", last=28).name)
        >>> trips.monitors()
        []
        """
        self._send("DELETE", _path(name))

    def monitor_history(
        self, name: str, *, start: datetime | str | None = None, end: datetime | str | None = None
    ) -> DriftHistory:
        """Return a monitor's closed windows, with every check's values and limits.

        Parameters
        ----------
        name : str
        start, end : datetime or str, optional
            Take the windows that start in [start, end). By default, the latest 1,000.

        Returns
        -------
        DriftHistory

        Examples
        --------
        >>> days = client.create("days", spec)
        >>> dated = rows.assign(at=pd.date_range("2025-01-01", periods=600, freq="h"))
        >>> _ = days.push(dated, site="east", time_column="at")
        >>> _ = days.save_monitor("daily", last=14, select=Selection(end="2025-01-26T00:00:00Z"))
        >>> days.monitor_history("daily").windows[0].count
        24
        """
        answer = self._send(
            "GET", f"{_path(name)}/history", params=json_fields(start=start, end=end)
        )
        history = parsed(answer, monitoring.DriftHistory)
        warn(history.warnings)
        return history

    def alarms(self, monitor: str | None = None, *, state: AlarmState | None = None) -> list[Alarm]:
        """List the alarms, the latest window first.

        Parameters
        ----------
        monitor : str, optional
        state : {"open", "acknowledged", "resolved"}, optional

        Returns
        -------
        list of Alarm
            Each has an `id`, `monitor`, `member`, `start`, `end`, `state` and `reasons`.

        Examples
        --------
        >>> trips.alarms(state="open")
        []
        """
        listed: list[Alarm] = []
        while True:
            chosen = json_fields(monitor=monitor, state=state, offset=len(listed))
            page = parsed(self._send("GET", "/alarms", params=chosen), Alarms)
            listed += page.alarms
            if len(listed) >= page.total:
                return listed

    def acknowledge(self, id: str) -> Alarm:
        """Mark an open alarm as seen.

        Examples
        --------
        >>> [trips.acknowledge(alarm.id).state for alarm in trips.alarms(state="open")]
        []
        """
        return parsed(self._send("POST", f"/alarms/{segment(id, 'alarm')}/acknowledge"), Alarm)


def _path(name: str) -> str:
    return f"/monitors/{segment(name, 'monitor')}"

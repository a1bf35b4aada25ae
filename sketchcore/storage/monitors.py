"""A collection's saved monitors, their alarms, and the notices that wait to be sent.

They have a ledger of their own. An alarm and its notices are one commit, and so is the claim to
send one, so processes that share a store raise each alarm once and take turns to send.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AwareDatetime, Field, model_validator

from sketchcore.monitoring import DriftOptions, Reason, Window
from sketchcore.records import Record
from sketchcore.sketching import Period
from sketchcore.storage.backends import Backend, unique_name
from sketchcore.storage.entries import Message, Name, Selection, Time, check_name
from sketchcore.storage.errors import DamageError, NotFoundError, PolicyError
from sketchcore.storage.ledger import Entry, Ledger, now

MAX_MONITORS = 64
# A sender has this long to report, and then another may try.
LEASE = timedelta(seconds=60)
LONGEST_WAIT = timedelta(minutes=15)
GIVE_UP = timedelta(days=3)

AlarmState = Literal["open", "acknowledged", "resolved"]
Result = TypeVar("Result")


class DriftQuestion(DriftOptions, Message):
    """Give one reference: `reference`, `peers`, or one or both of `last` and `same`."""

    select: Selection = Selection()
    reference: Selection | None = Field(
        default=None, description="A fixed reference: at least five windows, for alarms."
    )
    period: Period | None = Field(default=None, description="Day, or the collection's if longer.")
    zone: str | None = Field(
        default=None, description="The IANA time zone in which periods begin: the collection's."
    )
    since: Time | None = Field(
        default=None, description="Earlier windows are neither checked nor in a moving reference."
    )
    model: dict[str, Any] | Name | None = Field(
        default=None, description="A model whose risk to check, or the name of a stored one."
    )

    @model_validator(mode="after")
    def _one_reference(self) -> Self:
        if (self.reference is None) != self.is_moving:
            raise ValueError("give one of reference, peers, and last or same")
        return self


class MonitorSettings(DriftQuestion):
    """What a monitor checks, and whom it tells."""

    delay_seconds: float = Field(
        default=900, ge=0, le=10**8, description="A window closes this long after its end."
    )
    notify: Annotated[tuple[Name, ...], Field(max_length=64)] | None = Field(
        default=None, description="The names of the service's webhooks to use; by default all."
    )


class Monitor(Record):
    """A saved monitor, and how its last evaluation went."""

    name: str
    id: str
    settings: MonitorSettings
    created: AwareDatetime
    evaluated: AwareDatetime | None = Field(default=None, description="When it last found work.")
    checked_until: AwareDatetime | None = Field(default=None, description="The last window's end.")
    position: int = Field(default=0, description="The collection's commits at that time.")
    warnings: tuple[str, ...] = Field(default=(), description="Such as that it cannot fire.")
    can_fire: bool = Field(default=False, description="Whether the next window could alarm.")
    saved: AwareDatetime | None = Field(default=None, description="When its settings were set.")
    is_caught_up: bool = Field(default=False, description="It has checked the past since then.")
    open_alarms: int = 0
    unsent: int = Field(default=0, description="Notices that no webhook has accepted yet.")

    def restarted(self, **changes: Any) -> Monitor:
        """Return the monitor with the past to check again, of which it then sends nothing."""
        return self.copy_with(**changes, saved=now(), is_caught_up=False, can_fire=False)


class StoredModel(Record):
    """A model that a collection keeps by name."""

    name: str
    task: str
    columns: list[str] = Field(description="Those that it reads.")
    fingerprint: str = Field(description="A hash of its parameters.")
    saved: AwareDatetime
    file: str = Field(description="Its name in the store.")


class Alarm(Record):
    """A window that failed a monitor's checks. Late rows can change its reasons, or resolve it."""

    id: str
    monitor: str
    member: str | None = Field(default=None, description="The site or group, under `by`.")
    start: AwareDatetime
    end: AwareDatetime
    state: AlarmState
    reasons: tuple[Reason, ...] = Field(description="Worst first.")
    raised: AwareDatetime
    changed: AwareDatetime = Field(description="When `state` last changed.")
    notices: int = Field(default=1, description="Raisings and resolvings that were news.")


class Notice(Record):
    """That an alarm was raised or resolved, for one webhook."""

    webhook: str
    alarm: Alarm
    due: AwareDatetime
    attempts: int = 0

    @property
    def id(self) -> str:
        return f"{self.alarm.id}-{self.alarm.notices}"

    @property
    def key(self) -> str:
        return f"{self.id}/{self.webhook}"


class MonitorChange(Entry):
    """One commit, applied in the order of these fields."""

    deleted: tuple[str, ...] = ()
    saved: tuple[Monitor, ...] = ()
    digests: dict[str, dict[str, str]] = Field(default={}, description="An empty one forgets it.")
    dropped: tuple[str, ...] = ()
    alarms: tuple[Alarm, ...] = ()
    settled: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    paused: dict[str, AwareDatetime] = Field(default={}, description="By webhook, until when.")
    models: dict[str, StoredModel | None] = Field(default={}, description="None deletes one.")


class MonitorState:
    def __init__(self) -> None:
        self.monitors: dict[str, Monitor] = {}
        # By monitor and window, a digest of what was evaluated.
        self.digests: dict[str, dict[str, str]] = {}
        self.alarms: dict[str, Alarm] = {}
        self.notices: dict[str, Notice] = {}
        self.paused: dict[str, datetime] = {}
        self.models: dict[str, StoredModel] = {}

    def apply(self, entry: MonitorChange) -> None:
        for name in entry.deleted:
            del self.monitors[name]
            self.digests.pop(name, None)
            self.alarms = {k: each for k, each in self.alarms.items() if each.monitor != name}
            self.notices = {k: n for k, n in self.notices.items() if n.alarm.monitor != name}
        self.monitors.update({monitor.name: monitor for monitor in entry.saved})
        for name, digests in entry.digests.items():
            known = self.digests.get(name, {}) | digests
            self.digests[name] = {window: digest for window, digest in known.items() if digest}
        for id in entry.dropped:
            del self.alarms[id]
        self.alarms.update({alarm.id: alarm for alarm in entry.alarms})
        for key in entry.settled:
            del self.notices[key]
        self.notices.update({notice.key: notice for notice in entry.notices})
        self.paused.update(entry.paused)
        self.models = {name: one for name, one in (self.models | entry.models).items() if one}

    def as_entry(self) -> MonitorChange:
        return MonitorChange(
            saved=tuple(self.monitors.values()),
            digests=dict(self.digests),
            alarms=tuple(self.alarms.values()),
            notices=tuple(self.notices.values()),
            paused=dict(self.paused),
            models=dict(self.models),
        )

    def watching(self, model: str) -> list[Monitor]:
        return [each for each in self.monitors.values() if each.settings.model == model]

    def monitor(self, name: str) -> Monitor:
        if name not in self.monitors:
            raise NotFoundError(f'There is no monitor "{name}". List the monitors to find it.')
        alarms = (each for each in self.alarms.values() if each.monitor == name)
        return self.monitors[name].copy_with(
            open_alarms=sum(each.state == "open" for each in alarms),
            unsent=sum(each.alarm.monitor == name for each in self.notices.values()),
        )


class _NoMonitorsError(Exception):
    """The ledger is begun by the first monitor or stored model."""


def window_key(start: datetime) -> str:
    return str(round(start.timestamp()))


class Monitors:
    def __init__(self, backend: Backend, folder: str) -> None:
        self._backend, self._folder = backend, f"{folder}/monitors"
        self._ledger = Ledger(backend, self._folder, MonitorState, MonitorChange, _NoMonitorsError)

    def all(self) -> list[Monitor]:
        return self.read(lambda state: [state.monitor(name) for name in sorted(state.monitors)])

    def get(self, name: str) -> Monitor:
        return self.read(lambda state: state.monitor(name))

    def save(self, name: str, settings: MonitorSettings) -> Monitor:
        """Make or change a monitor. Alarms that it still finds keep their state."""
        new = Monitor(
            name=check_name(name, "monitor"), id=unique_name(), settings=settings, created=now()
        )

        def decide(state: MonitorState) -> tuple[MonitorChange | None, Monitor]:
            if name not in state.monitors and len(state.monitors) >= MAX_MONITORS:
                raise PolicyError(
                    f"A collection keeps at most {MAX_MONITORS} monitors. Delete one."
                )
            if name in state.monitors and state.monitors[name].settings == settings:
                return None, state.monitors[name]
            monitor = state.monitors.get(name, new).restarted(settings=settings)
            return MonitorChange(saved=(monitor,)), monitor

        self.begin()
        return self.commit(decide)

    def begin(self) -> None:
        if not self.all() and not self._backend.names(f"{self._folder}/log"):
            self._ledger.begin(MonitorChange())

    def delete(self, name: str) -> None:
        self.commit(lambda state: (MonitorChange(deleted=(state.monitor(name).name,)), None))

    def digests(self, name: str) -> dict[str, str]:
        return self.read(lambda state: state.digests.get(name, {}))

    def alarms(self) -> list[Alarm]:
        """Return every alarm, the latest window first."""
        alarms = self.read(lambda state: list(state.alarms.values()))
        return sorted(alarms, key=lambda each: (-each.start.timestamp(), each.monitor, each.id))

    def acknowledge(self, id: str) -> Alarm:
        """Mark an open alarm as seen. Any other is returned as it is."""

        def decide(state: MonitorState) -> tuple[MonitorChange | None, Alarm]:
            if (alarm := state.alarms.get(id)) is None:
                raise NotFoundError(f'There is no alarm "{id}". List the alarms to find its id.')
            if alarm.state != "open":
                return None, alarm
            alarm = alarm.copy_with(state="acknowledged", changed=now())
            return MonitorChange(alarms=(alarm,)), alarm

        return self.commit(decide)

    def record(
        self,
        monitor: Monitor,
        digests: Mapping[str, str],
        windows: Sequence[Window],
        webhooks: Collection[str],
    ) -> None:
        """Commit an evaluation of the windows that `digests` names, unless it is out of date.

        An empty digest drops a window that is no longer monitored, with its alarms.
        """

        def decide(state: MonitorState) -> tuple[MonitorChange | None, None]:
            current = state.monitors.get(monitor.name)
            if current is None or (current.id, current.saved) != (monitor.id, monitor.saved):
                return None, None
            known = state.digests.get(monitor.name, {})
            fresh = {key: new for key, new in digests.items() if known.get(key, "") != new}
            found = ("warnings", "can_fire", "is_caught_up")
            is_news = fresh or any(getattr(current, n) != getattr(monitor, n) for n in found)
            if current.position > monitor.position or not is_news:
                return None, None
            alarms, dropped, announced = _judge(state, current, fresh, windows)
            notices = [Notice(webhook=w, alarm=a, due=now()) for a in announced for w in webhooks]
            return MonitorChange(
                saved=(monitor.copy_with(evaluated=now(), open_alarms=0, unsent=0),),
                digests={monitor.name: fresh},
                dropped=tuple(dropped),
                alarms=tuple(alarms),
                notices=tuple(notices),
            ), None

        self.commit(decide)

    def claim(self, webhook: str) -> Notice | None:
        """Take the notice that has been due longest. It replaces earlier ones of its alarm."""

        def decide(state: MonitorState) -> tuple[MonitorChange | None, Notice | None]:
            ours, moment = [n for n in state.notices.values() if n.webhook == webhook], now()
            first = min(ours, key=lambda each: each.due, default=None)
            if first is None or max(first.due, state.paused.get(webhook, moment)) > moment:
                return None, None
            claimed = first.copy_with(attempts=first.attempts + 1)
            alike = (each for each in ours if each.alarm.id == first.alarm.id)
            stale = tuple(each.key for each in alike if each.alarm.notices < first.alarm.notices)
            paused = {webhook: moment + LEASE}
            return MonitorChange(settled=stale, notices=(claimed,), paused=paused), claimed

        return self.commit(decide)

    def report(self, notice: Notice, *, accepted: bool, pause: timedelta = timedelta()) -> None:
        """End a claim. A refused notice waits twice as long each time, and all wait out `pause`."""

        def decide(state: MonitorState) -> tuple[MonitorChange, None]:
            change = MonitorChange(paused={notice.webhook: now() + pause})
            if accepted and notice.key in state.notices:
                return change.copy_with(settled=(notice.key,)), None
            if state.notices.get(notice.key) != notice:
                return change, None
            wait = min(timedelta(seconds=2 ** min(notice.attempts - 1, 20)), LONGEST_WAIT)
            return change.copy_with(notices=(notice.copy_with(due=now() + wait),)), None

        self.commit(decide)

    def compact(self) -> int:
        """Give up on old notices, return how many, and keep the ledger short."""

        def decide(state: MonitorState) -> tuple[MonitorChange | None, int]:
            old = [k for k, each in state.notices.items() if each.alarm.changed < now() - GIVE_UP]
            return MonitorChange(settled=tuple(old)) if old else None, len(old)

        abandoned = self.commit(decide)
        self._ledger.checkpoint(trim=lambda _: True)
        return abandoned

    def verify(self) -> Iterator[DamageError]:
        if self._backend.names(f"{self._folder}/log"):
            yield from self._ledger.verify()

    def read(self, read: Callable[[MonitorState], Result]) -> Result:
        return self.commit(lambda state: (None, read(state)))

    def commit(
        self, decide: Callable[[MonitorState], tuple[MonitorChange | None, Result]]
    ) -> Result:
        with suppress(_NoMonitorsError):
            return self._ledger.commit(decide)
        return decide(MonitorState())[1]


def _judge(
    state: MonitorState, monitor: Monitor, digests: Mapping[str, str], windows: Sequence[Window]
) -> tuple[list[Alarm], list[str], list[Alarm]]:
    """Return the alarms that change, the ids of those that go, and the alarms to announce."""
    ours = {id: each for id, each in state.alarms.items() if each.monitor == monitor.name}
    stale = {id: each for id, each in ours.items() if window_key(each.start) in digests}
    outages = {(a.member, a.end) for a in ours.values() if a.id not in stale and _is_outage(a)}
    changed, announced, moment = [], [], now()
    # What had closed when the monitor was saved is listed, and is no news.
    delay = timedelta(seconds=monitor.settings.delay_seconds)
    past = monitor.saved - delay if monitor.saved else monitor.checked_until

    def is_news(alarm: Alarm) -> bool:
        return monitor.is_caught_up or past is None or alarm.end > past

    for window in windows:
        if not window.alarm or window.in_reference or window_key(window.start) not in digests:
            continue
        place = repr((monitor.id, window.member, window_key(window.start))).encode()
        id = hashlib.sha256(place).hexdigest()[:20]
        fields = {name: getattr(window, name) for name in ("member", "start", "end", "reasons")}
        alarm = Alarm(
            id=id, monitor=monitor.name, state="open", raised=moment, changed=moment, **fields
        )
        before, worst = stale.pop(id, None), alarm.reasons[0]
        told = {(each.check, each.column) for each in before.reasons} if before else set()
        if before and before.state != "resolved" and (worst.check, worst.column) in told:
            alarm = before.copy_with(end=alarm.end, reasons=alarm.reasons)
        else:
            notices = (before.notices if before else 0) + is_news(alarm)
            alarm = alarm.copy_with(raised=(before or alarm).raised, notices=notices)
            # A stream that has stopped is announced once, and not for every window.
            if is_news(alarm) and not (
                _is_outage(alarm) and (alarm.member, alarm.start) in outages
            ):
                announced.append(alarm)
        if _is_outage(alarm):
            outages.add((alarm.member, alarm.end))
        changed.append(alarm)
    dropped = [id for id, each in stale.items() if not digests[window_key(each.start)]]
    for id, alarm in stale.items():
        if id not in dropped and alarm.state != "resolved":
            is_told = is_news(alarm) and alarm.notices > 0
            notices = alarm.notices + is_told
            changed.append(alarm.copy_with(state="resolved", changed=moment, notices=notices))
            announced += changed[-1:] * is_told
    return changed, dropped, announced


def _is_outage(alarm: Alarm) -> bool:
    return alarm.state != "resolved" and alarm.notices > 0 and alarm.reasons[0].check == "empty"

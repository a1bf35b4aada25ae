"""What the routes and the client exchange about monitors and stored models."""

from __future__ import annotations

from pydantic import Field

from sketchcore.records import Record
from sketchcore.storage import Alarm, AlarmState, Message, Monitor, Name, StoredModel, Time


class ModelList(Record):
    models: list[StoredModel]


class MonitorList(Record):
    monitors: list[Monitor]
    webhooks: list[str] = Field(description="The names that a monitor's `notify` can use.")
    gone: list[str] = Field(default=[], description="Those that answered 410, and get no more.")


class NewNormal(Message):
    start: Time = Field(description="A time in the first window after the change.")


class HistorySpan(Message):
    start: Time | None = Field(default=None, description="Windows starting at or after this.")
    end: Time | None = Field(default=None, description="Windows starting before this.")


class AlarmPage(Message):
    monitor: Name | None = None
    state: AlarmState | None = None
    offset: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=1000, ge=1, le=10_000)


class Alarms(Record):
    total: int = Field(description="How many are selected, on all pages.")
    alarms: list[Alarm]

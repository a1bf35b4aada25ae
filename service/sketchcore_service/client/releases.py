"""Pushing rows as a private release, so that no retry draws the noise a second time.

A release is known by its id, or else by its sources and times. It is never known by its rows:
a resend that depended on them would tell the service whether one row had changed.
"""

from __future__ import annotations

import base64
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from sketchcore.errors import DataError, PrivacyError, SketchWarning
from sketchcore.privacy import Release, ReleaseByTime
from sketchcore.sketching import Sketch
from sketchcore.storage import ByPeriod, Selection, budgets
from sketchcore.tables import ReadOptions
from sketchcore_service.client.connection import ServiceError
from sketchcore_service.client.outbox import Letter, Outbox
from sketchcore_service.schemas import BatchLine, Placement, Splitting
from sketchcore_workers.passes import Pass, Progress, tally_of

if TYPE_CHECKING:
    from distributed import Client

    from sketchcore_service.client.collection import RemoteCollection


@dataclass(frozen=True)
class PrivatePush:
    """Some rows, where they go, and how they are released."""

    collection: RemoteCollection
    site: str
    id: str | None
    sources: Sequence[str]
    read: ReadOptions
    placed: Placement
    split: Splitting
    release: Release
    cluster: Client | None = None
    progress: Progress | None = None

    def run(self, outbox: Outbox, send: Callable[[Sketch | ByPeriod], None]) -> None:
        """Send the release that the outbox holds, or else make one and store it first."""
        if self.placed.replace and self.id is None:
            raise PrivacyError("Replacing needs the id of what is replaced. Give an --id.")
        earlier = outbox.find(self._name)
        superseded = earlier and (earlier.acknowledged or earlier.settings != self._settings)
        if earlier and not (self.placed.replace and superseded):
            letter, rows = earlier, None
        else:
            made = self._make()
            letter, rows = outbox.put(self._name, made, earlier), made.rows
        way_out = "Give a new --id to add them as well, or the old --id with --replace."
        if letter.settings != self._settings:
            raise PrivacyError(
                f"These rows were already released, with {letter.settings}. {way_out}"
            )
        send(self._unpacked(letter.content))
        outbox.acknowledge(self._name, letter)
        if (rows or self._rows_now()) not in (None, letter.rows):
            raise PrivacyError(
                "The rows have changed since they were released under this name. That release "
                f"was sent again, and the present rows were NOT sent. {way_out}"
            )

    @property
    def _times(self) -> str:
        split = self.split
        by = split.time_column and f"by {split.period} of {split.time_column} in {split.zone}"
        start, end = (moment and moment.isoformat() for moment in self._span)
        return " ".join(filter(None, [start and f"from {start}", end and f"to {end}", by]))

    @property
    def _span(self) -> tuple[Any, Any]:
        return self.placed.start, self.placed.end

    @property
    def _name(self) -> str:
        places = (s if s == "-" or "://" in s else str(Path(s).resolve()) for s in self.sources)
        known_by = self.id or [sorted(places), self._times]
        collection = self.collection
        return json.dumps([collection.name, collection.spec.fingerprint, self.site, known_by])

    @property
    def _settings(self) -> str:
        guarantee = self.release.guarantee
        return f"epsilon {guarantee.epsilon!r} and delta {guarantee.delta!r} {self._times}".strip()

    def _open(self) -> tuple[Pass, Release | ReleaseByTime]:
        run = Pass.over(list(self.sources), self.read, self.cluster, self.progress, None)
        if (column := self.split.time_column) is None:
            return run, self.release
        period, zone = self.split.period, self.split.zone
        return run, ReleaseByTime.of(self.release, run.table, column, period, zone, self._span)

    def _make(self) -> Letter:
        run, job = self._open()
        self._ask_first(job.spans if isinstance(job, ReleaseByTime) else [self._span])
        tally = tally_of(run, job)
        return Letter(self._settings, tally.digest(), _packed(job.finish(tally, run.table.name)))

    def _ask_first(self, spans: Sequence[tuple[Any, Any]]) -> None:
        """Find out what the service would refuse, since it sees even a release that it refuses."""
        budget = self.collection.budget(self.site)
        spent = {spending.period: spending.rho for spending in budget.spent}
        costs = [(start, end, self.release.guarantee.rho) for start, end in spans]
        budgets.charge(budget.policy, self.site, spent, costs)
        if self.id is None or self.placed.replace:
            return
        try:
            held = self.collection.contributions(Selection(sites=(self.site,)))
        except ServiceError as error:
            if error.status != 404:
                raise
            return
        if any(self.id in (one.id, one.batch) for one in held):
            raise PrivacyError(
                f'The collection already holds "{self.id}" from this site, and this outbox has no '
                "record of it. Give the --outbox that it was sent from, a new --id, or --replace."
            )

    def _rows_now(self) -> str | None:
        try:
            return str(tally_of(*self._open()).digest())
        except DataError as error:
            message = f"The earlier release was sent again, unchecked against the rows. {error}"
            warnings.warn(message, SketchWarning, stacklevel=3)
            return None

    def _unpacked(self, content: bytes) -> Sketch | ByPeriod:
        spec = self.collection.spec
        if self.split.time_column is None:
            return Sketch.from_bytes(content, spec, "The release in the outbox")
        lines = TypeAdapter(list[BatchLine]).validate_json(content)
        return {(line.start, line.end): Sketch.from_bytes(line.sketch, spec) for line in lines}


def _packed(content: Sketch | ByPeriod) -> bytes:
    if isinstance(content, Sketch):
        return content.to_bytes()
    lines = [
        BatchLine(start=start, end=end, sketch=base64.b64encode(part.to_bytes()))
        for (start, end), part in content.items()
    ]
    return TypeAdapter(list[BatchLine]).dump_json(lines)

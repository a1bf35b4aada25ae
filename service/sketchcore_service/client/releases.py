"""Pushing rows as a private release, so that no retry draws the noise a second time.

A release is known by its id, or else by its sources and times. It is never known by its rows:
a resend that depended on them would tell the service whether one row had changed.
"""

from __future__ import annotations

import base64
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from sketchcore.errors import DataError, MessagePart, Option, PrivacyError, SketchWarning
from sketchcore.privacy import Release, ReleaseByTime
from sketchcore.sketching import Sketch, Spec
from sketchcore.storage import ByPeriod, Receipt, Split
from sketchcore.tables import ReadOptions
from sketchcore_service.client.outbox import Account, Cost, Outbox, PendingRelease
from sketchcore_service.schemas import BatchLine, Placement, Splitting
from sketchcore_workers.passes import Pass, Progress, tally_of

if TYPE_CHECKING:
    from distributed import Client

OpenSpan = tuple[datetime | None, datetime | None]

_NEW_ID_OR_REPLACE: list[MessagePart] = [
    "Give a new ",
    Option("id"),
    " to add them as well, or the old one with ",
    Option("replace", True),
    ".",
]


@dataclass(frozen=True)
class PrivatePush:
    """Some rows, where they go, and how they are released."""

    spec: Spec
    id: str | None
    data: object
    read: ReadOptions | None
    placement: Placement
    split: Splitting
    release: Release
    cluster: Client | None = None
    progress: Progress | None = None

    def run(
        self,
        outbox: Outbox,
        account: Account,
        check: Callable[[Sequence[Cost], Sequence[Cost]], None],
        send: Callable[[Sketch | ByPeriod], Receipt],
    ) -> Receipt:
        """Send the release that the outbox holds, or else make one and store it first.

        Before the rows are read, `check` is given the earlier costs and the new, and may refuse.
        """
        if self.placement.replace and self.id is None:
            raise PrivacyError(
                "Replacing needs the id of what is replaced. Pass ", Option("id"), "."
            )
        # A database's URL may hold a password, and does not say which rows are meant.
        files = None if self.read and self.read.sql else self.data
        name = account.name_of(self.id or [_paths_of(files), self._times])
        earlier = outbox.find(name)
        superseded = earlier and (earlier.acknowledged or earlier.settings != self._settings)
        if earlier and not (self.placement.replace and superseded):
            pending, digest = earlier, None
        else:
            fresh = self._make(partial(check, outbox.spent(account)))
            pending, digest = outbox.put(name, fresh, earlier), fresh.digest
            outbox.spent(account)  # This charges it before it leaves.
        if pending.settings != self._settings:
            raise PrivacyError(
                f"These rows were already released, with {pending.settings}. ", *_NEW_ID_OR_REPLACE
            )
        receipt = send(self._unpacked(pending.content))
        outbox.acknowledge(name, pending)
        if (digest or self._current_digest()) not in (None, pending.digest):
            raise PrivacyError(
                "The rows have changed since they were released under this name. That release "
                "was sent again, and the present rows were NOT sent. ",
                *_NEW_ID_OR_REPLACE,
            )
        return receipt

    @property
    def _times(self) -> str:
        column, periods = self.split.time_column, self._periods
        by = column and f"by {periods.period} of {column} in {periods.zone}"
        start, end = (moment.isoformat() if moment else None for moment in self._span)
        return " ".join(filter(None, [start and f"from {start}", end and f"to {end}", by]))

    @property
    def _span(self) -> OpenSpan:
        return self.placement.start, self.placement.end

    @property
    def _periods(self) -> Split:
        # They are part of a release's name, so what the collection remembers must not change them.
        return self.split.split_or(Split())

    @property
    def _settings(self) -> str:
        guarantee = self.release.guarantee
        return f"epsilon {guarantee.epsilon!r} and delta {guarantee.delta!r} {self._times}".strip()

    def _open(self) -> tuple[Pass, Release | ReleaseByTime]:
        run = Pass.over(self.data, self.read, self.cluster, self.progress, None)
        if (column := self.split.time_column) is None:
            return run, self.release
        period, zone = self._periods.period, self._periods.zone
        return run, ReleaseByTime.of(self.release, run.table, column, period, zone, self._span)

    def _make(self, check: Callable[[Sequence[Cost]], None]) -> PendingRelease:
        run, job = self._open()
        spans = job.spans if isinstance(job, ReleaseByTime) else [self._span]
        check([(start, end, self.release.guarantee.rho) for start, end in spans])
        tally = tally_of(run, job)
        return PendingRelease(
            self._settings, tally.digest(), _packed(job.finish(tally, run.table.name))
        )

    def _current_digest(self) -> str | None:
        try:
            return str(tally_of(*self._open()).digest())
        except DataError as error:
            message = "The earlier release was sent again, unchecked against the rows. "
            warnings.warn(SketchWarning(message, *error.args), stacklevel=4)
            return None

    def _unpacked(self, content: bytes) -> Sketch | ByPeriod:
        spec = self.spec
        if self.split.time_column is None:
            return Sketch.from_bytes(content, spec, "The release in the outbox")
        lines = TypeAdapter(list[BatchLine]).validate_json(content)
        return {(line.start, line.end): Sketch.from_bytes(line.sketch, spec) for line in lines}


def _paths_of(data: object) -> list[str]:
    """Return the paths and URLs by which a release with no id is known."""
    sources = data if isinstance(data, list | tuple) else [data]
    paths = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    if len(paths) < len(sources):
        raise PrivacyError(
            "Rows that are not in files need a name, by which a retry is known. Pass ",
            Option("id"),
            ".",
        )
    return sorted(p if p == "-" or "://" in p else str(Path(p).resolve()) for p in paths)


def _packed(content: Sketch | ByPeriod) -> bytes:
    if isinstance(content, Sketch):
        return content.to_bytes()
    lines = [
        BatchLine(start=start, end=end, sketch=base64.b64encode(part.to_bytes()))
        for (start, end), part in content.items()
    ]
    return TypeAdapter(list[BatchLine]).dump_json(lines)

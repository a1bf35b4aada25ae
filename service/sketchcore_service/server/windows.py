"""A collection as a stream of windows, for a question about drift or for a saved monitor."""

from __future__ import annotations

import hashlib
from collections.abc import Collection as Container
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property

from sketchcore import comparison, monitoring, tasks
from sketchcore.errors import Option, TaskError
from sketchcore.sketching import Sketch, Span, span_of, zone_named
from sketchcore.storage import (
    Collection,
    Contribution,
    DriftQuestion,
    NotFoundError,
    PolicyError,
    Selection,
    WindowSelection,
)
from sketchcore.threads import stopping_point
from sketchcore_service.server.problems import in_json

MAX_WINDOWS = 1000
ALL_TIME = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class WindowTimeline:
    """A selection's contributions, by the window in which each starts."""

    def __init__(
        self, collection: Collection, question: DriftQuestion, selection: Selection
    ) -> None:
        self.collection, self.selection = collection, selection
        usual = collection.split
        self.zone = zone_named(question.zone or usual.zone)
        self.period = question.period or ("day" if usual.period == "hour" else usual.period)
        self._filled: dict[Span, list[Contribution]] = {}
        self.refusals: list[str] = []
        span = None
        whole = selection.copy_with(start=None, end=None)
        timed = collection.contributions(_within(whole, ALL_TIME))
        self.undated = len(collection.contributions(whole)) - len(timed)
        for each in timed:
            if (each.count or each.skipped) and not (selection.end and each.start >= selection.end):
                span = span if span and each.start < span[1] else self._span_of(each.start)
                self._filled.setdefault(span, []).append(each)

    def spans(self, until: datetime | None) -> list[Span]:
        """Return the windows with rows, those between them, and any after that end by `until`."""
        ends = {span: max(each.end for each in held) for span, held in self._filled.items()}
        return monitoring.expected_spans(ends, until, self.period, self.zone)

    def is_selected(self, span: Span) -> bool:
        start = self.selection.start
        return not start or span[0] >= start or any(e.start >= start for e in self.within(span))

    def within(self, span: Span) -> list[Contribution]:
        return self._filled.get(span, [])

    def digest(self, *spans: Span) -> str:
        """Return a name for the rows that these windows hold now."""
        held = [each.model_dump_json() for span in spans for each in self.within(span)]
        return hashlib.sha256("".join(held).encode()).hexdigest()

    @cached_property
    def first_windows(self) -> dict[str, Span]:
        first: dict[str, Span] = {}
        for span, contributions in self._filled.items():
            for each in contributions:
                first.setdefault(each.site, span)
        return first

    def streams(self, spans: Sequence[Span], *, by_site: bool) -> monitoring.Streams:
        """Return the windows' sums from each stream's first on, less any that are withheld."""
        streams: dict[str | None, dict[Span, Sketch]] = {}
        for site in sorted(self.first_windows) if by_site else [None]:
            begun = (s for s in spans if site is None or s >= self.first_windows[site])
            sketches = {span: self._sketch(span, site) for span in begun}
            streams[site] = {span: each for span, each in sketches.items() if each is not None}
        return streams

    def _sketch(self, span: Span, site: str | None) -> Sketch | None:
        stopping_point()
        selection, (start, end) = self.selection, span
        if self.is_selected(span):
            start, end = max(start, selection.start or start), min(end, selection.end or end)
        sites = {"sites": (site,)} if site else {}
        try:
            whole = selection.copy_with(start=None, end=None, groups=None, **sites)
            sketch = self.collection.sketch(_within(whole, (start, end)), or_skipped=True)
        except (TaskError, NotFoundError):
            return Sketch.empty(self.collection.spec)
        except PolicyError as refusal:
            self.refusals.append(refusal.spelled(in_json))
            return None
        return comparison.within_groups(sketch, selection.groups) if selection.groups else sketch

    def _span_of(self, moment: datetime) -> Span:
        try:
            return span_of(moment, self.period, self.zone)
        except OverflowError:
            raise TaskError(
                "A contribution is dated near year 1 or 9999. Select by time."
            ) from None


def model_of(collection: Collection, question: DriftQuestion) -> tasks.Model | None:
    if isinstance(question.model, str):
        return collection.models.get(question.model)
    return None if question.model is None else tasks.Model.from_dict(question.model)


class Drift:
    """A question about a collection as it is now. No window is expected that ends after `until`."""

    def __init__(self, collection: Collection, question: DriftQuestion, until: datetime | None):
        self.collection, self.question = collection, question
        self.model = model_of(collection, question)
        self.timeline = WindowTimeline(collection, question, question.select)
        spans, since = self.timeline.spans(until), question.since or ALL_TIME[0]
        self.earlier = [span for span in spans if span[1] <= since]
        self.spans = spans[len(self.earlier) :]
        self.selected = [span for span in self.spans if self.timeline.is_selected(span)]
        self.usual = (
            WindowTimeline(collection, question, question.reference) if question.reference else None
        )
        self.usual_spans: list[Span] = []
        if self.usual:
            self.usual_spans = [s for s in self.usual.spans(None) if self.usual.is_selected(s)]

    def require_few(self) -> None:
        sides = [(self.timeline, self.selected), (self.usual, self.usual_spans)]
        for timeline, spans in sides:
            count = sum(bool(timeline.within(span)) for span in spans) if timeline else 1
            if count > MAX_WINDOWS or (timeline and not spans):
                raise TaskError(
                    f"The selection and the reference must each have rows in 1 to {MAX_WINDOWS:,} "
                    f"windows, and one has {count:,}. Change its start and end, or the ",
                    Option("period"),
                    ".",
                )

    def history(self, only: Container[Span]) -> monitoring.DriftHistory:
        """Check some of the windows."""
        question, timeline, reference = self.question, self.timeline, None
        by_site = question.by == "site" or (question.peers and question.by is None)
        needed = monitoring.windows_needed(self.spans, set(only), question, timeline.zone)
        windows, is_same = timeline.streams(needed, by_site=by_site), True
        if self.usual:
            ours, theirs = (set(each.first_windows) for each in (timeline, self.usual))
            by_site = by_site and bool(ours & theirs)
            reference = self.usual.streams(self.usual_spans, by_site=by_site)
            is_same = _source(question.select) == _source(self.usual.selection) or ours == theirs
            is_same = (is_same or by_site) and question.select.groups == self.usual.selection.groups
        for side, streams in ((timeline, windows), (self.usual, reference)):
            if side and side.refusals and not any((streams or {}).values()):
                raise PolicyError(side.refusals[0])
        self._require_groups(windows, reference or {})
        result = monitoring.check_windows(
            windows,
            reference,
            question,
            model=self.model,
            zone=timeline.zone,
            only=only,
            same_source=is_same,
        )
        notes = list(self._notes((timeline, windows), (self.usual, reference or {})))
        if timeline.undated > 0:
            notes.append(
                f"{timeline.undated:,} contribution(s) have no time, and are in no window. To "
                "check their rows, retract them and add them again with their time."
            )
        return result.copy_with(warnings=[*dict.fromkeys([*notes, *result.warnings])])

    def _require_groups(self, *sides: monitoring.Streams) -> None:
        """Leaving out a misspelt group would give a plausible, wrong answer."""
        seen = {k for side in sides for s in side.values() for w in s.values() for k in w.parts}
        for timeline in filter(None, (self.timeline, self.usual)):
            if set(timeline.selection.groups or ()) - seen:
                self.collection.sketch(timeline.selection.copy_with(start=None, end=None))

    @staticmethod
    def _notes(*sides: tuple[WindowTimeline | None, monitoring.Streams]) -> Iterator[str]:
        for timeline, streams in sides:
            if timeline and (refusals := timeline.refusals):
                total = len(refusals) + sum(map(len, streams.values()))
                yield f"{len(refusals):,} of {total:,} are left out. {refusals[0]}"


def _within(selection: Selection, span: Span) -> WindowSelection:
    return WindowSelection.model_construct(**dict(selection), windows=(span,))


def _source(selection: Selection) -> tuple[object, ...]:
    return set(selection.sites or ()), set(selection.exclude_sites or ())

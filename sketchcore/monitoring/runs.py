"""Holding each window of a stream against its reference, and saying why it alarms."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.comparison import Snapshot, chosen_columns, kind_of, usually
from sketchcore.errors import TaskError
from sketchcore.monitoring import table_checks
from sketchcore.monitoring.column_checks import HistogramChecks, own_measures
from sketchcore.monitoring.limits import AlarmLimits, Finding, Measure, Subject, limits_of
from sketchcore.monitoring.pair_checks import PairChecks, RelationCheck
from sketchcore.monitoring.quality import Quality
from sketchcore.monitoring.reasons import PAIR_CHECKS, Failure, severity, worst_first
from sketchcore.monitoring.records import (
    MIN_REFERENCE_WINDOWS,
    CheckName,
    DriftHistory,
    DriftOptions,
    Reason,
    Series,
    Window,
)
from sketchcore.monitoring.references import Calendar, Reference, length_of, median_length
from sketchcore.questions import binning_of
from sketchcore.sketching import Sketch, Span
from sketchcore.tasks import Model
from sketchcore.threads import stopping_point

# Windows by site. A lone stream is under None.
Streams = Mapping[str | None, Mapping[Span, Sketch]]

# The checks that users count on, and are told of if one cannot fire.
MAIN_CHECKS = {"volume", "distribution", "missing"}
# The joint check gets this share of the level, and the others equal shares of the rest.
JOINT_SHARE = 1 / 3
# A window with no rows is no surprise where the usual one has fewer than this.
FEW_ROWS = 8
# A noisy count within this many deviations of 0 is taken to be of no rows.
NO_ROWS = 4
TESTED_AT_ONCE, MOVING_AT_ONCE = 512, 32


@dataclass(eq=False)
class _Entry:
    """One window of one site or group, and what is found of it."""

    member: str | None
    span: Span
    snapshot: int
    is_tested: bool = True
    in_reference: bool = False
    can_alarm: bool = False
    effect_size: float | None = None
    p_value: float | None = None
    failures: list[Failure] = field(default_factory=list)
    reference: list[Span] = field(default_factory=list)


class _Check(NamedTuple):
    """A measure that awaits its limits. `rows` are those of the `tested` windows in it."""

    measure: Measure
    level: float
    reference: Reference
    tested: list[_Entry]
    rows: Integers
    usual_length: timedelta


class Evaluation:
    """One evaluation of some streams. A sketch that is on both sides is measured once."""

    def __init__(
        self,
        windows: Streams,
        reference: Streams | None,
        options: DriftOptions,
        zone: tzinfo,
        only: set[Span] | None,
    ) -> None:
        self.options, self.notes = options, list[str]()
        self.sketches: list[Sketch] = []
        self.fixed = {
            member: [self._entry(member, span, stream[span]) for span in sorted(stream)]
            for member, stream in (reference or {}).items()
        }
        self.streams = {
            member: self._stream(member, stream, only) for member, stream in windows.items()
        }
        self.entries = sorted(
            (entry for stream in self.streams.values() for entry in stream if entry.is_tested),
            key=lambda entry: (entry.span, entry.member or ""),
        )
        self.spec = self.sketches[0].spec
        spans = [e.span for side in (self.fixed, self.streams) for s in side.values() for e in s]
        self.calendar = Calendar(median_length(spans), zone)
        self.calendar.require(options.same)
        # Each measure's values, low limits and high limits, as 3 x entries x subjects.
        self.charts: dict[tuple[CheckName, Subject], tuple[Measure, Floats]] = {}
        self.threshold: float | None = None

    def _entry(self, member: str | None, span: Span, sketch: Sketch) -> _Entry:
        self.sketches.append(sketch)
        return _Entry(member, span, len(self.sketches) - 1)

    def _stream(
        self, member: str | None, stream: Mapping[Span, Sketch], only: set[Span] | None
    ) -> list[_Entry]:
        twins = {entry.span: entry.snapshot for entry in self.fixed.get(member, ())}
        entries = []
        for span, sketch in sorted(stream.items()):
            twin = self.sketches[twins[span]] if span in twins else None
            if twin is sketch or (twin and twin.close_to(sketch)):
                entries.append(_Entry(member, span, twins[span], in_reference=True))
            else:
                entries.append(self._entry(member, span, sketch))
            entries[-1].is_tested = only is None or span in only
        return entries

    def _assignments(self) -> Iterator[tuple[list[_Entry], list[_Entry]]]:
        """Yield each reference, with the windows that are held against it."""
        if self.options.peers:
            by_span: dict[Span, list[_Entry]] = {}
            for entry in self.entries:
                by_span.setdefault(entry.span, []).append(entry)
            for entries in by_span.values():
                yield from (([e for e in entries if e is not one], [one]) for one in entries)
            return
        for member, stream in self.streams.items():
            if self.options.is_moving:
                earlier = self.calendar.earlier([entry.span for entry in stream], self.options)
                for entry, places in zip(stream, earlier, strict=True):
                    if entry.is_tested:
                        filled = [at for at in places if self.snapshots[stream[at].snapshot].rows]
                        first = min(filled[-length_of(self.options) :], default=0)
                        yield [stream[at] for at in places if at >= first], [entry]
                continue
            tested = [entry for entry in stream if entry.is_tested]
            for start in range(0, len(tested), TESTED_AT_ONCE):
                members = self.fixed.get(member, self.fixed.get(None, []))
                yield members, tested[start : start + TESTED_AT_ONCE]

    def history(self, model: Model | None, same_source: bool) -> DriftHistory:
        self.same_source = same_source
        options, binning = self.options, binning_of(self.spec)
        columns = chosen_columns(self.spec, options.columns)
        self.snapshots = snapshots = [Snapshot(_denoised(each), binning) for each in self.sketches]
        if (
            not any(e.sketch.count > 1 for e in self._snapshots_of(*self.fixed.values()))
            and self.fixed
        ):
            raise TaskError("The reference has no window of two or more rows. Widen the reference.")
        quality = Quality(self.spec, options, model)
        figures = quality.figures(snapshots)
        pairs, relations = PairChecks(snapshots, columns), RelationCheck(snapshots, columns)
        self.own = [*own_measures(snapshots, columns), *pairs.own_measures()]
        self.own += [*relations.own_measures(), *quality.measures(figures)]
        if options.by != "group" and options.columns is None:
            self.own += table_checks.group_shares(snapshots)
        self.relative: list[HistogramChecks | RelationCheck] = [
            *HistogramChecks.of(snapshots, columns),
            relations,
        ]
        self.joint = table_checks.JointCheck(snapshots)
        self.places = {id(entry): at for at, entry in enumerate(self.entries)}
        assignments = list(self._assignments()) or [(next(iter(self.fixed.values()), []), [])]
        step = MOVING_AT_ONCE if options.is_moving else 1
        for start in range(0, len(assignments), step):
            self._judge(
                [c for each in assignments[start : start + step] for c in self._checks(*each)]
            )
        references = [[s for s in self._snapshots_of(each) if s.rows] for each, _ in assignments]
        longest = max(references, key=len)
        self._note_blind_spots(len(longest))
        numbers = {column.name for column in self.spec.encoding.numbers}
        windows = [
            Window(
                start=entry.span[0],
                end=entry.span[1],
                member=entry.member,
                count=self.sketches[entry.snapshot].count,
                skipped=self.sketches[entry.snapshot].skipped,
                effect_size=entry.effect_size,
                p_value=entry.p_value,
                alarm=bool(entry.failures),
                can_alarm=entry.can_alarm,
                in_reference=entry.in_reference,
                reference=entry.reference,
                reasons=worst_first(entry.failures, numbers),
                quality={check: each[0] for check, each in figures[entry.snapshot].items()},
            )
            for entry in self.entries
        ]
        return DriftHistory(
            windows=windows,
            threshold=self.threshold if len(self.fixed) == 1 else None,
            reference_windows=len(longest),
            reference_count=sum(each.sketch.count for each in longest),
            level=options.level,
            kind=kind_of(*self.sketches),
            warnings=list(dict.fromkeys([*self.notes, *quality.notes])),
            series=list(self._series()),
        )

    def _snapshots_of(self, *streams: Sequence[_Entry]) -> list[Snapshot]:
        return [self.snapshots[entry.snapshot] for stream in streams for entry in stream]

    def _checks(self, members: list[_Entry], tested: list[_Entry]) -> Iterator[_Check]:
        stopping_point()
        filled = [entry.snapshot for entry in members if self.snapshots[entry.snapshot].rows]
        if not filled:
            return
        rows = {snapshot: row for row, snapshot in enumerate(filled)}
        for entry in tested:
            rows.setdefault(entry.snapshot, len(rows))
            entry.can_alarm = len(filled) >= MIN_REFERENCE_WINDOWS
            entry.reference = _joined(e.span for e in members if e.snapshot != entry.snapshot)
        numbers = np.array(list(rows))
        reference = Reference(
            numbers[: len(filled)], numbers[len(filled) :], not self.options.peers
        )
        places = np.array([rows[entry.snapshot] for entry in tested], np.intp)

        joint = self.joint.measure(reference)
        for entry, row, pair in zip(
            tested, places, self.joint.sides(reference, places), strict=True
        ):
            if pair:
                entry.effect_size = float(joint.values[row, 0])
                entry.p_value = self.joint.p_value(pair)
        self._check_for_rows(members, tested, reference)
        measures = [measure.take(reference.rows) for measure in self.own]
        measures += [joint] * (self.options.columns is None)
        # Only a stream's own past says how many rows it should have.
        if self.same_source and all(entry.member == members[0].member for entry in tested):
            measures.append(table_checks.volume(self.snapshots, reference))
        if reference.size >= MIN_REFERENCE_WINDOWS:
            measures += [each for checks in self.relative for each in checks.measures(reference)]
        subjects: Counter[CheckName] = Counter()
        for measure in measures:
            subjects[measure.rule.check] += len(measure.subjects)
        length = median_length([entry.span for entry in members])
        for measure in measures:
            share = JOINT_SHARE if measure is joint else (1 - JOINT_SHARE) / len(subjects)
            level = self.options.level * share / subjects[measure.rule.check]
            yield _Check(measure, level, reference, tested, places, length)

    def _judge(self, checks: list[_Check]) -> None:
        alike: dict[tuple[int, float, object], list[Measure]] = {}
        for measure, level, reference, *_ in checks:
            kind = measure.rule.check, measure.subjects[0], measure.values.shape
            alike.setdefault((reference.size, level, kind), []).append(measure)
        learnt: dict[Measure, AlarmLimits] = {}
        for (size, level, _), measures in alike.items():
            found = limits_of(measures, size, level, in_time=not self.options.peers)
            learnt.update(zip(measures, found, strict=True))
        for check in checks:
            limits = learnt[check.measure]
            if check.measure.rule.check == "joint":
                self.threshold = _finite(np.fmin.reduce(limits.high[:, 0]))
                rows = check.rows[(check.measure.values > limits.high)[check.rows, 0]]
                for row, pair in zip(rows, self.joint.sides(check.reference, rows), strict=True):
                    if pair:  # The null law says what chance does to this window.
                        floor = self.joint.effect_floor(pair, check.level)
                        limits.high[row] = np.maximum(limits.high[row], floor)
            self._record(check, limits)

    def _check_for_rows(
        self, members: list[_Entry], tested: list[_Entry], reference: Reference
    ) -> None:
        counts = np.array([float(self.snapshots[at].rows) for at in reference.members])
        had_rows = [(entry.span, self.snapshots[entry.snapshot].rows > 0) for entry in members]
        for entry in tested:
            if self.snapshots[entry.snapshot].rows or _is_open(entry.span):
                continue
            if not reference.in_time:
                is_expected = reference.size > len(members) / 2
            else:
                is_expected = self.calendar.expects_rows(entry.span, had_rows)
            noise = _count_deviation(self.sketches[entry.snapshot])
            if is_expected and np.median(counts) >= FEW_ROWS + 2 * NO_ROWS * noise:
                usual = usually(reference.usual(counts), lambda end: f"{end:,.0f}")
                found = "No rows that show through the privacy noise" if noise else "No rows"
                reason = Reason(check="empty", message=f"{found}, {usual}", value=0, limit=1)
                entry.failures.append(Failure(math.inf, reason))

    def _record(self, check: _Check, limits: AlarmLimits) -> None:
        measure, _, reference, tested, rows, usual_length = check
        rule, values = measure.rule, measure.values[rows]
        low, high = limits.low[rows], limits.high[rows]
        for at, entry in enumerate(tested if rule.check == "volume" else ()):
            if _is_open(entry.span) or not values[at, 0]:  # No rows is a check of its own.
                low[at] = np.nan
            if abs(entry.span[1] - entry.span[0] - usual_length) > 0.15 * usual_length:
                low[at] = high[at] = np.nan
        slack = 1e-12 * np.abs(values)
        fails = (values + slack < low) | ((values - slack > high) & (high < rule.ends[1]))
        key = rule.check, measure.subjects[0]
        if key not in self.charts:
            shape = 3, len(self.entries), len(measure.subjects)
            self.charts[key] = measure, np.full(shape, np.nan)
        self.charts[key][1][:, [self.places[id(entry)] for entry in tested]] = values, low, high
        for at, subject in zip(*np.nonzero(fails), strict=True):
            row, value = int(rows[at]), float(values[at, subject])
            usual = tuple(limits.usual[:, subject].tolist())
            found = Finding(row, subject, value, usual, reference.members, tested[at].snapshot)
            is_high = value > limits.high[row, subject]
            reason = Reason(
                check=rule.check,
                column=measure.subjects[subject][0],
                other=measure.subjects[subject][1],
                message=measure.explain(found),
                value=value,
                limit=(limits.high if is_high else limits.low)[row, subject],
            )
            way = usual[int(is_high)], rule.ends[1] if is_high else math.inf
            tested[at].failures.append(Failure(severity(value, reason.limit, *way), reason))

    def _series(self) -> Iterator[Series]:
        for measure, chart in self.charts.values():
            rule, (values, low, high) = measure.rule, chart
            is_shown = ~np.isnan(values)
            if rule.check in PAIR_CHECKS:
                is_shown = (values < low) | (values > high)
            # A limit that no value can pass is none.
            low[low <= rule.ends[0]] = high[high >= rule.ends[1]] = np.nan
            for at in np.flatnonzero(is_shown.any(axis=0)).tolist():
                yield Series.model_construct(
                    check=rule.check,
                    column=measure.subjects[at][0],
                    other=measure.subjects[at][1],
                    values=_listed(values[:, at]),
                    low=_listed(low[:, at]) if -1 in rule.sides else None,
                    high=_listed(high[:, at]) if 1 in rule.sides else None,
                )

    def _blind_checks(self) -> Iterator[str]:
        """Yield the checks that users count on, if no value could fail them for some stream."""
        members = np.array([entry.member or "" for entry in self.entries])
        for measure, (values, low, high) in self.charts.values():
            rule = measure.rule
            if rule.check not in MAIN_CHECKS:
                continue
            is_judged = ~np.isnan(values + high)
            can_fire = is_judged & (low > 1 if rule.check == "volume" else high < rule.ends[1])
            can_fire |= is_judged & (rule.check == "missing") & (low > 0.5)  # A new column's.
            for member in np.unique(members):
                rows = members == member
                for at in np.flatnonzero(is_judged[rows].any(0) & ~can_fire[rows].any(0)).tolist():
                    column = measure.subjects[at][0]
                    yield f"{rule.check} of `{column}`" if column else "low volume"

    def _note_blind_spots(self, longest: int) -> None:
        blind = [entry for entry in self.entries if not entry.can_alarm]
        if longest < MIN_REFERENCE_WINDOWS:
            what = "other site(s) or group(s)" if self.options.peers else "window(s)"
            fix = "Wait for more windows" if self.options.is_moving else "Widen the reference"
            fix = "Hold each against its own past" if self.options.peers else fix
            self.notes.append(
                f"This monitor cannot fire, except for a window with no rows. The reference has "
                f"only {longest} {what}, and an alarm needs {MIN_REFERENCE_WINDOWS}. {fix}, or use "
                "shorter windows."
            )
        elif blind and (not self.options.is_moving or self.entries[-1] in blind):
            members = sorted({entry.member for entry in blind if entry.member})
            whose = f" ({', '.join(members[:5])}{', ...' * (len(members) > 5)})" * bool(members)
            self.notes.append(
                f"{len(blind):,} window(s){whose} cannot alarm, since their reference has fewer "
                f"than {MIN_REFERENCE_WINDOWS} windows with rows. Widen the reference."
            )
        if names := list(dict.fromkeys(self._blind_checks())):
            more = f" and {len(names) - 8:,} more" * (len(names) > 8)
            self.notes.append(
                f"These checks cannot fire: {', '.join(names[:8])}{more}. The reference's own "
                "windows vary too much, or have too few rows, for any value to be unusual. Use a "
                "longer or steadier reference, or longer windows."
            )


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Return the spans, with those that touch made one."""
    joined: list[Span] = []
    for start, end in spans:
        joined.append((joined.pop()[0] if joined and start <= joined[-1][1] else start, end))
    return joined


def _count_deviation(sketch: Sketch) -> float:
    return math.sqrt(sum(part.noise.count for part in sketch.parts.values()))


def _denoised(sketch: Sketch) -> Sketch:
    """A release of no rows has a count all the same, and its other sums are pure noise."""
    is_noise = sketch.count + sketch.skipped < NO_ROWS * _count_deviation(sketch)
    return Sketch.empty(sketch.spec) if is_noise else sketch


def _is_open(span: Span) -> bool:
    return span[0] <= datetime.now(UTC) < span[1]


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _listed(values: Floats) -> list[float | None]:
    listed = values.astype(object)
    listed[~np.isfinite(values)] = None
    return list(listed)

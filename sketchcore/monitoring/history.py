"""Checking a stream for drift: the arguments, and the windows that they imply."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal

import numpy as np
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from sketchcore.comparison import chosen_columns, comparable, warn, within_groups
from sketchcore.errors import Option, TaskError
from sketchcore.monitoring.quality import Quality
from sketchcore.monitoring.records import (
    DriftHistory,
    DriftOptions,
)
from sketchcore.monitoring.references import (
    Calendar,
    gaps_between,
    median_length,
)
from sketchcore.monitoring.runs import Evaluation, Streams
from sketchcore.sketching import (
    Period,
    Periods,
    Sketch,
    Span,
    Spec,
    require_sketch,
    span_of,
    zone_named,
)
from sketchcore.tasks import Model
from sketchcore.threads import single_threaded_blas

MAX_WINDOWS = 20_000

_AwareSpan = tuple[AwareDatetime, AwareDatetime]


def drift_over_time(
    windows: Mapping[Span, Sketch] | Mapping[str, Mapping[Span, Sketch]],
    reference: Mapping[Span, Sketch] | Mapping[str, Mapping[Span, Sketch]] | None = None,
    *,
    level: float = 0.01,
    last: int | None = None,
    same: Literal["weekday", "hour", "month"] | None = None,
    peers: bool = False,
    by: Literal["site", "group"] | None = None,
    columns: Iterable[str] | None = None,
    prediction: str | None = None,
    label: str | None = None,
    positive: str | None = None,
    model: Model | dict[str, Any] | None = None,
    zone: str = "UTC",
) -> DriftHistory:
    """Check each window of a stream against a reference, and give the reasons for any alarm.

    Each column, each pair, the volume and the groups' shares have checks, whose limits are learnt
    from the reference's own windows. That takes at least five. Nothing is decoded.

    Parameters
    ----------
    windows : dict
        From (start, end), as datetimes with a time zone, to a Sketch; or from sites to such dicts.
        A window that is absent from a run of them is listed as one with no rows.
    reference : dict, optional
        A fixed reference, in either form. Give this, `peers`, or one or both of `last` and `same`.
    level : float
        The intended chance of a false alarm in each window, over all of its checks.
    last : int, optional
        Hold each window against this many before it.
    same : {"weekday", "hour", "month"}, optional
        Hold each window against earlier ones of the same weekday, hour or month.
    peers : bool
        Hold each site or group against the others in the same window.
    by : {"site", "group"}, optional
        "group" checks each value of the spec's `by` on its own. Sites are otherwise kept apart.
    columns : list of str, optional
        The columns to check. The joint effect size then raises no alarm.
    prediction, label, positive : str, optional
        Sketched columns of a model's predictions and their labels, and the class whose probability
        is predicted. Each window's `quality` then has the error, or the accuracy and AUC.
    model : Model or dict, optional
        Check its risk too. Unless the moments give the risk, each window is decoded.
    zone : str
        The time zone in which `same` reads the windows' times.

    Returns
    -------
    DriftHistory

    Examples
    --------
    >>> from itertools import pairwise
    >>> *days, today = pairwise(pd.date_range("2025-01-01", periods=7, tz="UTC"))
    >>> usual = {day: sc.sketch(rows[at::5], spec) for at, day in enumerate(days)}
    >>> stuck = sc.sketch(rows[::5].assign(x=7), spec)
    >>> print(sc.drift_over_time({today: stuck}, usual).windows[0].reasons[0].message)
    `x`: every value is 7, where the median is usually ...
    """
    comparable({}, level)
    chosen: dict[str, Any] = {
        "last": last,
        "same": same,
        "peers": peers,
        "by": by,
        "columns": columns,
    }
    chosen |= {"prediction": prediction, "label": label, "positive": positive, "level": level}
    options = DriftOptions.checked(chosen, TaskError, "Cannot check for drift")
    streams, fixed = _streams(windows), None if reference is None else _streams(reference)
    history = check_windows(
        _with_gaps(streams, fixed or {}),
        fixed and _with_gaps(fixed, streams),
        options,
        model=model,
        zone=zone_named(zone),
    )
    warn(history.warnings)
    return history


def _streams(given: Any) -> Streams:
    try:
        is_nested = bool(given) and all(isinstance(each, Mapping) for each in given.values())
        streams: Any = {str(k): each for k, each in given.items()} if is_nested else {None: given}
        spans = [span for stream in streams.values() for span in stream.keys()]  # noqa: SIM118
        TypeAdapter(list[_AwareSpan]).validate_python(spans, strict=True)
    except (AttributeError, TypeError, ValueError, ValidationError):
        raise TaskError(
            "Give the windows and the reference as dicts from (start, end) to a sketch, with "
            "datetimes that have a time zone."
        ) from None
    sketches = (sketch for stream in streams.values() for sketch in stream.values())
    for sketch in sketches:
        require_sketch(sketch)
    return dict(streams)


def _with_gaps(streams: Streams, others: Streams) -> Streams:
    """Add the windows with no rows. A few windows picked from a long time are left as they are."""
    spans = sorted({span for stream in streams.values() for span in stream})
    gaps = list(gaps_between(spans))
    if len(gaps) > len(spans) and not any(isinstance(s, Periods) for s in streams.values()):
        gaps = []
    filled = {}
    for member, stream in streams.items():
        if stream:
            first, empty = min(stream), Sketch.empty(next(iter(stream.values())).spec)
            elsewhere = others.get(member, {})
            absent = (span for span in (*spans, *gaps) if span > first and span not in elsewhere)
            filled[member] = dict.fromkeys(absent, empty) | dict(stream)
    return filled or streams


def check_windows(
    windows: Streams,
    reference: Streams | None,
    options: DriftOptions,
    *,
    model: Model | dict[str, Any] | None = None,
    zone: tzinfo = UTC,
    only: Iterable[Span] | None = None,
    same_source: bool = True,
) -> DriftHistory:
    """Check these windows and no others, or `only` some, with the rest as their references.

    Unless the reference is from the `same_source`, its volume says nothing of theirs.
    """
    if (reference is None) != options.is_moving:
        raise TaskError(
            "Give one reference: a fixed one, the windows before with ",
            Option("last", 28),
            " or ",
            Option("same", "weekday"),
            ", or the other sites with ",
            Option("peers", True),
            ".",
        )
    if isinstance(model, dict):
        model = Model.from_dict(model)
    if not isinstance(model, Model | None):
        raise TaskError("model must be a Model from sc.decode, or its JSON.")
    given = [
        sketch
        for side in (reference or {}, windows)
        for s in side.values()
        for sketch in s.values()
    ]
    if not (any(map(any, reference.values())) if reference is not None else given):
        raise TaskError("The reference has no window of two or more rows. Widen the reference.")
    named = {f"window {at}": sketch for at, sketch in enumerate(given, 1)}
    taken = iter(comparable(named, 0.5, least=0).values())

    def as_compared(streams: Streams) -> Streams:
        return {name: {span: next(taken) for span in each} for name, each in streams.items()}

    reference = reference and as_compared(reference)
    windows = as_compared(windows)
    if options.by == "group":
        windows, reference = _by_group(windows), reference and _by_group(reference)
    elif (options.by or options.peers) and None in windows:
        raise TaskError(
            "There is one stream, and no site to tell apart. Give each site's windows, or use ",
            Option("by", "group"),
            ".",
        )
    if sum(map(len, windows.values())) > MAX_WINDOWS:
        raise TaskError(
            f"There are more than {MAX_WINDOWS:,} windows over all sites or groups. Check a "
            "shorter time, or use longer windows."
        )
    with single_threaded_blas(), np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        run = Evaluation(windows, reference, options, zone, None if only is None else set(only))
        return run.history(model, same_source)


def require_checkable(spec: Spec, options: DriftOptions, period: Period) -> None:
    """Raise if no sketches under this spec could be checked with these options."""
    comparable({"the collection": Sketch.empty(spec)}, options.level, least=0)
    spec = spec.timeless
    chosen_columns(spec, options.columns)
    Quality(spec, options, None)
    if options.by == "group" and spec.by is None:
        raise _no_groups()
    start, end = span_of(datetime(2001, 1, 1, tzinfo=UTC), period, zone_named("UTC"))
    Calendar(end - start, UTC).require(options.same)


def _no_groups() -> TaskError:
    return TaskError("The sketches have no groups. Make their spec with ", Option("by"), ".")


def windows_needed(
    spans: Sequence[Span], tested: Collection[Span], options: DriftOptions, zone: tzinfo
) -> list[Span]:
    """Return the tested ones among a run of windows, and those that they are held against."""
    needed = set(tested)
    if (options.last or options.same) and spans:
        earlier = Calendar(median_length(spans), zone).earlier(spans, options)
        for span, places in zip(spans, earlier, strict=True):
            needed.update(spans[at] for at in places if span in tested)
    return sorted(needed)


def _by_group(streams: Streams) -> Streams:
    pooled: dict[Span, Sketch] = {}
    for stream in streams.values():
        for span, sketch in stream.items():
            pooled[span] = pooled[span] + sketch if span in pooled else sketch
    if any(sketch.spec.by is None for sketch in pooled.values()):
        raise _no_groups()
    groups: dict[str | None, dict[Span, Sketch]] = {}
    for span, sketch in sorted(pooled.items()):
        for label in sorted({*sketch.parts, *filter(None, groups)}):
            groups.setdefault(label, {})[span] = within_groups(sketch, [label])
    return groups

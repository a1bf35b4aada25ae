"""A folder of sketch files as a stream. A file holds no time, so its name must."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import sketchcore as sc
from sketchcore.comparison import within_groups
from sketchcore.monitoring import Streams, expected_spans
from sketchcore.sketching import Period, Span, span_of
from sketchcore.storage import Selection

_DATE = re.compile(
    r"(?<!\d)(?P<year>\d{4})(?P<dash>-?)(?P<month>\d\d)"
    r"(?:(?P=dash)(?P<day>\d\d)(?:T(?P<hour>\d\d)\d*)?)?(?!\d)"
)
_PERIODS: list[Period] = ["hour", "day", "week", "month"]


class SketchFolder:
    """Files such as `2025-03-01.sketch` or `north/2025-03-01T08.sketch`, whose folder is a site."""

    def __init__(self, path: Path, zone: ZoneInfo, period: Period | None) -> None:
        self.path, self.zone = path, zone
        files = sorted(path.rglob("*.sketch")) if path.is_dir() else []
        if not files:
            raise sc.TaskError(
                f"{path} is not a folder with .sketch files in it. Give one, or a collection's URL."
            )
        dated = {file: self._time_of(file) for file in files}
        self.period = max((each for _, each in dated.values()), key=_PERIODS.index)
        starts = sorted({start.date() for start, _ in dated.values()})
        steps = {(b - a).days for a, b in pairwise(starts)}
        if self.period == "day" and len(starts) > 2 and not any(step % 7 for step in steps):
            self.period = "week"
        if period and _PERIODS.index(period) < _PERIODS.index(self.period):
            raise sc.TaskError(f"The files are by {self.period}, so a window cannot be shorter.")
        self.period = period or self.period
        self._files = {file: start.astimezone(UTC) for file, (start, _) in dated.items()}
        self._load = cache(self._read)
        self._spec: sc.Spec | None = None

    def spans(self, selection: Selection) -> list[Span]:
        """Return the windows with files and those that lack them, up to the selection's end."""
        until = selection.end and min(selection.end, datetime.now(UTC))
        filled = {span: span[1] for span in self._by_window(selection)}
        return expected_spans(filled, until, self.period, self.zone)

    def streams(self, spans: Sequence[Span], selection: Selection, *, by_site: bool) -> Streams:
        files = self._by_window(selection)
        first: dict[str | None, Span] = {}
        for span in files:
            for file in files[span]:
                first.setdefault(self._site_of(file) if by_site else None, span)
        empty = sc.Sketch.empty(self._load(next(iter(self._files))).spec)
        streams: dict[str | None, dict[Span, sc.Sketch]] = {site: {} for site in first}
        for site, stream in streams.items():
            for span in (span for span in spans if span >= first[site]):
                ours = [f for f in files.get(span, ()) if not by_site or self._site_of(f) == site]
                stream[span] = sc.merge(map(self._load, ours)) if ours else empty
        if groups := selection.groups:
            seen = {k for s in streams.values() for each in s.values() for k in each.parts}
            for group in set(groups) - seen if seen else ():
                raise sc.TaskError(f'No file has the group "{group}". Check its spelling.')
            return {
                site: {span: within_groups(each, groups) for span, each in stream.items()}
                for site, stream in streams.items()
            }
        return streams

    def _by_window(self, selection: Selection) -> dict[Span, list[Path]]:
        for site in set(selection.sites or ()) - set(map(self._site_of, self._files)):
            raise sc.TaskError(f'{self.path} has no subfolder "{site}". Check its spelling.')
        windows: dict[Span, list[Path]] = {}
        for file, start in sorted(self._files.items(), key=lambda item: item[1]):
            is_chosen = not selection.sites or self._site_of(file) in selection.sites
            if is_chosen and not (selection.end and start >= selection.end):
                windows.setdefault(span_of(start, self.period, self.zone), []).append(file)
        return windows

    def _read(self, file: Path) -> sc.Sketch:
        if self._spec is None:
            self._spec = sc.load(file).spec
        try:
            return sc.Sketch.from_bytes(file.read_bytes(), self._spec, str(file))
        except OSError:
            return sc.load(file)  # For its error.

    def _site_of(self, file: Path) -> str | None:
        folder = file.relative_to(self.path).parts[:-1][:1]
        return folder[0] if folder and not _DATE.search(folder[0]) else None

    def _time_of(self, file: Path) -> tuple[datetime, Period]:
        for name in reversed(file.relative_to(self.path).parts):
            for match in _DATE.finditer(name):
                year, month, day, hour = match.group("year", "month", "day", "hour")
                try:
                    start = datetime(int(year), int(month), int(day or 1), int(hour or 0))
                except ValueError:
                    continue
                if 1900 <= start.year < 3000:
                    period: Period = "hour" if hour else "day" if day else "month"
                    return start.replace(tzinfo=self.zone), period
        raise sc.TaskError(
            f"{file} has no date in its name. Name each file like 2025-03-01.sketch, "
            "2025-03-01T08.sketch or 2025-03.sketch."
        )

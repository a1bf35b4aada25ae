"""The sketch file: its header, and what must hold for one to be believed."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Annotated, Any, Literal

import numpy as np
from cachetools import LRUCache, cached
from pydantic import Field, ValidationError
from pydantic_core import from_json

from sketchcore.errors import SketchFileError, describe_invalid
from sketchcore.records import Record, require_version
from sketchcore.sketching.noise import NO_NOISE, Clipping, Guarantee, Noise
from sketchcore.sketching.spec import MAX_GROUPS, NEWEST_VERSION, UNGROUPED, Spec
from sketchcore.sketching.statistics.base import GroupHeader, Statistic, StoredGroup
from sketchcore.sketching.statistics.profiles import Profile, ProfileStatistic
from sketchcore.sketching.statistics.sums import Sums, statistics_of
from sketchcore.sketching.zipped_zarr import GroupReader, without_array, write_group

Count = Annotated[int, Field(ge=0, le=2**53)]


@dataclass(frozen=True, eq=False, repr=False)
class SketchContent:
    """What a sketch file holds. `Sketch` adds the behaviour."""

    spec: Spec
    parts: Mapping[str, Sums]
    skipped: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    privacy: Guarantee | None = None
    # The values in the skipped rows, by group. Rows with no value of `by` are under `MISSING`.
    skipped_profiles: Mapping[str, Profile] = field(default_factory=dict)


class _Header(Record):
    format: Literal["sketchcore.sketch"]
    version: Literal[3]
    fingerprint: str | None = None  # Of the spec, which a store keeps apart from its files.
    skipped: Count
    missing: dict[str, Count]
    groups: list[GroupHeader] = Field(max_length=MAX_GROUPS)
    privacy: Guarantee | None = None
    lacks: list[str]  # The statistics that a private release took away.
    skipped_groups: list[str] = Field(default=[], max_length=MAX_GROUPS + 1)


@cached(LRUCache(16), key=attrgetter("fingerprint"), lock=threading.Lock())
def file_statistics(spec: Spec) -> list[Statistic[Any]]:
    """Return statistics to which no rows are added, so that all files share their layouts."""
    return statistics_of(spec)


def pack(sketch: SketchContent) -> bytes:
    """Return the file's bytes; equal sketches give equal bytes."""
    spec, parts = sketch.spec, sketch.parts.values()
    every = file_statistics(spec)
    lacks = [s.name for s in every if any(getattr(part, s.name) is None for part in parts)]
    statistics = [each for each in every if each.name not in lacks]
    groups = [_group_header(label, part, statistics) for label, part in sketch.parts.items()]
    pieces = [
        each.arrays(getattr(part, each.name), StoredGroup(group, part.crosstabs))
        for each in statistics
        for group, part in zip(groups, parts, strict=True)
    ]
    pieces += [ProfileStatistic(spec).arrays(each) for each in sketch.skipped_profiles.values()]
    pieces.append({"spec": [np.frombuffer(spec.canonical, np.uint8)]})
    header = _Header(
        format="sketchcore.sketch",
        version=3,
        fingerprint=spec.fingerprint,
        skipped=sketch.skipped,
        missing=dict(sketch.missing),
        groups=groups,
        privacy=sketch.privacy,
        lacks=lacks,
        skipped_groups=list(sketch.skipped_profiles),
    )
    arrays: dict[str, list[Any]] = defaultdict(list)
    for piece in pieces:
        for name, rows in piece.items():
            arrays[name] += [row for row in rows if row.size]
    return write_group(
        header.model_dump(mode="json", exclude_none=True),
        {name: _stacked(rows) for name, rows in arrays.items() if rows},
        compressed=True,
    )


def _stacked(rows: list[Any]) -> Any:
    """Rows of text are padded with zeros to one length."""
    longest = max(map(len, rows))
    return np.array(
        [row if len(row) == longest else np.pad(row, (0, longest - len(row))) for row in rows]
    )


def _group_header(label: str, part: Sums, statistics: list[Statistic[Any]]) -> GroupHeader:
    fields = {"label": label, "noise": part.noise.stored() if part.noise else None}
    for statistic in statistics:
        fields |= statistic.header(getattr(part, statistic.name))
    return GroupHeader.model_validate(fields)


def without_spec(content: bytes) -> bytes:
    """Return a sound file less its copy of the spec. Reading it needs that."""
    return without_array(content, "spec")


def unpack(content: bytes, spec: Spec | Sequence[Spec] | None, name: str) -> SketchContent:
    if content[:2] != b"PK":
        raise SketchFileError(
            f"{name} is not a sketch file. If it is a table, sketch it first; else copy it again."
        )
    try:
        return _read(GroupReader(content), spec, name)
    except (ValueError, RecursionError) as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise SketchFileError(
            f"{name} cannot be read as a sketch file: {cause}. Copy or make it again."
        ) from None


def _read(file: GroupReader, expected: Spec | Sequence[Spec] | None, name: str) -> SketchContent:
    readers = {}
    if isinstance(file.attributes, dict):
        require_version(file.attributes, NEWEST_VERSION)
        if file.attributes.get("version") in (1, 2):
            from sketchcore.migrations.sketches import upgrade

            readers = upgrade(file)
    header = _Header.model_validate(file.attributes)
    versions = [expected] if isinstance(expected, Spec) else expected or []
    # A file of format 1 states no fingerprint, and so has a first version.
    likely = [each for each in versions if header.fingerprint in (None, each.fingerprint)]
    spec = _read_spec(file, header, next(iter(likely or versions[-1:]), None))
    if versions:
        check = Spec.require_same if isinstance(expected, Spec) else Spec.latest
        check(versions[-1], spec, f"add {name} to the others")
    statistics = [
        readers[type(each)](spec) if type(each) in readers else each
        for each in file_statistics(spec)
        if not (each.optional and each.name in header.lacks)
    ]
    _check_header(header, spec, statistics)
    values: list[dict[str, Any]] = [{} for _ in header.groups]
    for statistic in statistics:
        for group, fields in zip(header.groups, values, strict=True):
            stored = StoredGroup(group, fields.get("crosstabs"))
            fields[statistic.name] = statistic.read(file, stored)
    profiles = {label: ProfileStatistic(spec).read(file) for label in header.skipped_groups}
    file.require_nothing_else()
    if sum(ProfileStatistic(spec).rows_in(each) for each in profiles.values()) > header.skipped:
        raise ValueError("it describes more skipped rows than it counts")
    parts = {}
    for group, fields in zip(header.groups, values, strict=True):
        noise = NO_NOISE
        if group.noise:
            first = Clipping.first(spec.encoding, spec.binning)
            partial = header.privacy is None or header.privacy.partial
            noise = Noise.restored(group.noise, first, partial=partial)
        parts[group.label] = sums = Sums(**fields, noise=noise)
        for statistic in statistics:
            statistic.check(getattr(sums, statistic.name), sums)
    parts = dict(sorted(parts.items()))
    return SketchContent(spec, parts, header.skipped, header.missing, header.privacy, profiles)


def _read_spec(file: GroupReader, header: _Header, expected: Spec | None) -> Spec:
    """Return the file's spec: the expected object itself if they are alike, which saves checks."""
    if not file.has("spec"):
        if expected and expected.fingerprint == header.fingerprint:
            return expected
        raise ValueError("it is one of a store's own files, which need their collection's spec")
    text = file.next_row("spec", (None,), np.uint8).tobytes()
    # It is parsed only to name the difference, and compression can hide a great deal of JSON.
    if expected and len(text) > len(expected.canonical) + 2**22:
        raise ValueError("its spec is far larger than that of the others")
    if expected and text == expected.canonical:
        return expected
    return Spec.model_validate(from_json(text))


def _check_header(header: _Header, spec: Spec, statistics: list[Statistic[Any]]) -> None:
    if header.fingerprint not in (None, spec.fingerprint):
        raise ValueError("its fingerprint is not that of its spec")
    if header.skipped_groups and not (spec.crosstabs and spec.extremes):
        raise ValueError("it has the values of skipped rows, which its spec leaves out")
    labels = [group.label for group in header.groups]
    if len(set(labels)) < len(labels) or (spec.by is None and set(labels) - {UNGROUPED}):
        raise ValueError("its groups do not match its spec")
    if not spec.extremes and any(group.shells for group in header.groups):
        raise ValueError("it has shells, which its spec leaves out")
    if header.privacy and not header.privacy.partial:
        exact = (group.shells or not group.noise for group in header.groups)
        unreleased = [each for each in statistics if each.optional or each.objection()]
        if any(exact) or (header.groups and unreleased) or header.skipped_groups:
            raise ValueError("it claims to be private, but holds sums without noise")

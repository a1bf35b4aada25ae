"""The sketch file: its header, and what must hold for one to be believed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from sketchcore.errors import SketchFileError, describe_invalid
from sketchcore.records import Record, require_version
from sketchcore.sketching.noise import NO_NOISE, Guarantee, Noise, standard_box
from sketchcore.sketching.spec import MAX_GROUPS, UNGROUPED, Spec
from sketchcore.sketching.statistics.base import GroupHeader
from sketchcore.sketching.statistics.sums import Sums, statistics_of
from sketchcore.sketching.zipped_zarr import GroupReader, write_group

Count = Annotated[int, Field(ge=0, le=2**53)]


@dataclass(frozen=True, eq=False, repr=False)
class SketchContent:
    """What a sketch file holds. `Sketch` adds the behaviour."""

    spec: Spec
    parts: Mapping[str, Sums]
    skipped: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)
    privacy: Guarantee | None = None


class _Header(Record):
    format: Literal["sketchcore.sketch"]
    version: Literal[1]
    spec: dict[str, Any]
    skipped: Count
    missing: dict[str, Count]
    groups: list[GroupHeader] = Field(max_length=MAX_GROUPS)
    has_range: bool
    privacy: Guarantee | None = None


def pack(sketch: SketchContent) -> bytes:
    """Return the file's bytes; equal sketches give equal bytes."""
    groups = [
        {"label": label, "noise": part.noise.stored() if part.noise else None}
        for label, part in sketch.parts.items()
    ]
    arrays: dict[str, list[Any]] = defaultdict(list)
    is_whole = True
    for statistic in statistics_of(sketch.spec):
        values = [getattr(part, statistic.name) for part in sketch.parts.values()]
        if any(value is None for value in values):
            is_whole = False
            continue
        for group, value in zip(groups, values, strict=True):
            group.update(statistic.header(value))
            for name, rows in statistic.arrays(value).items():
                arrays[name] += rows
    header = _Header(
        format="sketchcore.sketch",
        version=1,
        spec=sketch.spec.model_dump(mode="json", exclude_defaults=True),
        skipped=sketch.skipped,
        missing=dict(sketch.missing),
        groups=[GroupHeader.model_validate(group) for group in groups],
        has_range=sketch.spec.extremes and is_whole,
        privacy=sketch.privacy,
    )
    stacked = {name: np.array(rows) for name, rows in arrays.items() if rows}
    return write_group(header.model_dump(mode="json", exclude_none=True), stacked)


def unpack(content: bytes, spec: Spec | None, name: str) -> SketchContent:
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


def _read(file: GroupReader, expected: Spec | None, name: str) -> SketchContent:
    if isinstance(file.attributes, dict):
        require_version(file.attributes, 1)
    header = _Header.model_validate(file.attributes)
    if expected and header.spec == expected.model_dump(mode="json", exclude_defaults=True):
        spec = expected
    else:
        spec = Spec.model_validate(header.spec)
        if expected:
            expected.require_same(spec, f"add {name} to the others")
    _check_header(header, spec)

    statistics = [each for each in statistics_of(spec) if header.has_range or not each.optional]
    values = {each.name: [each.read(file, group) for group in header.groups] for each in statistics}
    file.require_nothing_else()
    parts = {}
    for at, group in enumerate(header.groups):
        noise = (
            Noise.restored(group.noise, standard_box(spec.encoding)) if group.noise else NO_NOISE
        )
        parts[group.label] = sums = Sums(**{name: values[name][at] for name in values}, noise=noise)
        for statistic in statistics:
            statistic.check(getattr(sums, statistic.name), sums)
    parts = dict(sorted(parts.items()))
    return SketchContent(spec, parts, header.skipped, header.missing, header.privacy)


def _check_header(header: _Header, spec: Spec) -> None:
    labels = [group.label for group in header.groups]
    if len(set(labels)) < len(labels) or (spec.by is None and set(labels) - {UNGROUPED}):
        raise ValueError("its groups do not match its spec")
    if not spec.extremes and (header.has_range or any(group.shells for group in header.groups)):
        raise ValueError("it has shells or a range, which its spec leaves out")
    if header.privacy and not header.privacy.partial:
        exact = (group.shells or not group.noise for group in header.groups)
        if any(exact) or (header.groups and header.has_range) or spec.local:
            raise ValueError("it claims to be private, but holds sums without noise")

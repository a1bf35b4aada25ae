"""The sketch file: what goes in it, and what must hold for one to be believed."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from sketchcore.arrays import Floats
from sketchcore.errors import SketchFileError, describe_invalid
from sketchcore.records import Record, require_version
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import Guarantee, Noise, standard_box
from sketchcore.sketching.sketches import UNGROUPED, Sketch
from sketchcore.sketching.spec import MAX_GROUPS, SHELLS, Spec
from sketchcore.sketching.sums import NO_NOISE, Sums
from sketchcore.sketching.zipped_zarr import GroupReader, write_group

Count = Annotated[int, Field(ge=0, le=2**53)]
PositiveCount = Annotated[int, Field(ge=1, le=2**53)]
Variance = Annotated[float, Field(ge=0, le=1e200)]


class _Noise(Record):
    count: Variance
    first: Variance
    second: Variance
    features: Variance
    padding: Count

    @classmethod
    def of(cls, noise: Noise) -> _Noise:
        return cls(**{name: getattr(noise, name) for name in cls.model_fields})


class _Group(Record):
    label: str
    count: PositiveCount
    shells: dict[Annotated[int, Field(ge=0, lt=SHELLS)], PositiveCount] = Field(
        default_factory=dict
    )
    noise: _Noise | None = None


class _Header(Record):
    format: Literal["sketchcore.sketch"]
    version: Literal[1]
    spec: dict[str, Any]
    skipped: Count
    missing: dict[str, Count]
    groups: list[_Group] = Field(max_length=MAX_GROUPS)
    has_range: bool
    privacy: Guarantee | None = None


def pack(sketch: Sketch) -> bytes:
    """Return the file's bytes; equal sketches give equal bytes."""
    parts = list(sketch.parts.values())
    shells = [shell for part in parts for shell in part.shells.values()]
    has_range = sketch.spec.extremes and all(part.extent is not None for part in parts)
    header = _Header(
        format="sketchcore.sketch",
        version=1,
        spec=sketch.spec.model_dump(mode="json", exclude_defaults=True),
        skipped=sketch.skipped,
        missing=dict(sketch.missing),
        groups=[
            _Group(
                label=label,
                count=part.count,
                shells={level: shell.count for level, shell in part.shells.items()},
                noise=_Noise.of(part.noise) if part.noise else None,
            )
            for label, part in sketch.parts.items()
        ],
        has_range=has_range,
        privacy=sketch.privacy,
    )
    upper = np.triu_indices(len(sketch.spec.coordinates))
    arrays = {
        "mean": np.array([sums.moments.mean for sums in parts + shells]),
        "scatter": np.array([sums.moments.scatter[upper] for sums in parts + shells]),
        "features": np.array([part.features for part in parts]),
        "range": np.array([part.extent for part in parts if has_range]),
        # The kernel works in float32, so the narrower type loses nothing that it knew.
        "shell_features": np.array([shell.features for shell in shells], np.complex64),
        "local": np.array([part.local for part in parts if sketch.spec.local]),
    }
    held = {name: array for name, array in arrays.items() if array.size}
    return write_group(header.model_dump(mode="json", exclude_none=True), held)


def unpack(content: bytes, spec: Spec | None, name: str) -> Sketch:
    if not content.startswith(b"PK"):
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


def _read(reader: GroupReader, expected: Spec | None, name: str) -> Sketch:
    if isinstance(reader.attributes, dict):
        require_version(reader.attributes, 1)
    header = _Header.model_validate(reader.attributes)
    if expected and header.spec == expected.model_dump(mode="json", exclude_defaults=True):
        spec = expected
    else:
        spec = Spec.model_validate(header.spec)
        if expected:
            expected.require_same(spec, f"add {name} to the others")
    _check_header(header, spec)

    width, groups = len(spec.coordinates), len(header.groups)
    shells = sum(len(group.shells) for group in header.groups)
    shell_size = spec.shell_frequencies.size if spec.shell_frequencies else 0
    means = reader.array("mean", (groups + shells, width), np.float64)
    scatters = reader.array("scatter", (groups + shells, width * (width + 1) // 2), np.float64)
    features = reader.array("features", (groups, spec.size), np.complex128)
    extents = reader.array("range", (groups * header.has_range, 2, width), np.float64)
    shell_features = reader.array("shell_features", (shells, shell_size), np.complex64)
    local = reader.array(
        "local", (groups, *(spec.local.shape if spec.local else [0])), np.complex128
    )
    reader.require_nothing_else()

    parts, next_shell = {}, groups
    for at, group in enumerate(header.groups):
        own_shells = {}
        for level, count in group.shells.items():
            moments = Moments(count, means[next_shell], _symmetric(scatters[next_shell], width))
            own_shells[level] = Sums(moments, shell_features[next_shell - groups].astype(complex))
            next_shell += 1
        parts[group.label] = Sums(
            Moments(group.count, means[at], _symmetric(scatters[at], width)),
            features[at],
            extents[at] if header.has_range else None,
            dict(sorted(own_shells.items())),
            local[at] if spec.local else None,
            Noise(**dict(group.noise), box=standard_box(spec.encoding))
            if group.noise
            else NO_NOISE,
        )
        for sums in (parts[group.label], *own_shells.values()):
            _check_plausible(sums, spec)
    return Sketch(spec, dict(sorted(parts.items())), header.skipped, header.missing, header.privacy)


def _symmetric(upper: Floats, width: int) -> Floats:
    matrix = np.empty((width, width))
    on_or_above = ~np.tri(width, k=-1, dtype=bool)
    matrix[on_or_above] = matrix.T[on_or_above] = upper
    return matrix


def _check_header(header: _Header, spec: Spec) -> None:
    labels = [group.label for group in header.groups]
    if len(set(labels)) < len(labels) or (spec.by is None and set(labels) - {UNGROUPED}):
        raise ValueError("its groups do not match its spec")
    if not spec.extremes and (header.has_range or any(group.shells for group in header.groups)):
        raise ValueError("it has shells or a range, which its spec leaves out")
    if any(sum(group.shells.values()) > group.count for group in header.groups):
        raise ValueError("its shells hold more rows than their group")
    if header.privacy and not header.privacy.partial:
        exact = (group.shells or not group.noise for group in header.groups)
        if any(exact) or (header.groups and header.has_range) or spec.local:
            raise ValueError("it claims to be private, but holds sums without noise")


def _check_plausible(sums: Sums, spec: Spec) -> None:
    """Refuse sums that no rows could give. Noise widens each limit by ten standard deviations."""
    moments, noise = sums.moments, sums.noise
    limit = sums.count * 1.0001 + 10 * (np.sqrt(noise.features) + np.sqrt(noise.count))
    if np.abs(sums.features).max() > limit:
        raise ValueError("a mean feature is above 1 in modulus, which no rows could give")
    if max(np.abs(moments.mean).max(), np.sqrt(np.abs(moments.covariance).max())) > 1e141:
        raise ValueError("its moments are too large to merge")
    if noise:
        return
    spread = np.sqrt(np.abs(np.diag(moments.covariance))) + 1e-9 * np.abs(moments.mean) + 1e-100
    try:
        np.linalg.cholesky(
            moments.covariance / np.outer(spread, spread) + 1e-4 * np.eye(len(spread))
        )
    except np.linalg.LinAlgError:
        raise ValueError("its covariance is one that no rows could give") from None
    if sums.extent is not None:
        low, high = (sums.extent - spec.encoding.centre) / spec.encoding.scale
        slack = 1e-6 * (np.abs(low) + np.abs(high))
        if np.any(moments.mean < low - slack) or np.any(moments.mean > high + slack):
            raise ValueError("its mean lies outside its range")

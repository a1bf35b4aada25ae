"""The sketch: an immutable value that merges."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import Field

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.errors import DataError, SketchFileError, SpecMismatchError, TaskError
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.pickling import restore
from sketchcore.records import Record, as_list
from sketchcore.sketching.carrying import carried
from sketchcore.sketching.encoding import MISSING
from sketchcore.sketching.file import SketchContent, file_statistics, pack, unpack
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import Guarantee
from sketchcore.sketching.options import require_few_groups
from sketchcore.sketching.projection import projected
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import add_by_key
from sketchcore.sketching.statistics.sums import Sums

FEW_ROWS = 10

Key = TypeVar("Key")


class SketchSummary(Record):
    """What a sketch says about its table, in the table's units (log-scaled where the spec is)."""

    count: int
    skipped: int = Field(description="Rows left out because a value was missing or infinite.")
    holdout: float | None = Field(
        default=None,
        exclude_if=lambda share: not share,
        description="The share that is not counted.",
    )
    missing: dict[str, int] = Field(description="Missing or infinite values, by column.")
    columns: list[str]
    coordinates: list[str] = Field(description="What `mean` and `covariance` are indexed by.")
    log: list[str] = Field(default=[], description="Columns whose figures are on a log scale.")
    filled: list[str] = Field(default=[], description="Those whose figures count filled-in values.")
    by: str | None
    groups: dict[str, int]
    size: int
    fingerprint: str
    mean: list[float | None] = Field(description="Null for a column that has no value.")
    covariance: list[list[float | None]]
    minimum: list[float | None] | None
    maximum: list[float | None] | None
    kind: Literal["exact", "noisy"]
    privacy: Guarantee | None = None
    noise: dict[str, float] | None = Field(
        default=None,
        description="Its standard deviation on the count, and at most on a standardised mean, "
        "a standardised second moment, and either part of a mean feature.",
    )


def _figures(values: Floats) -> Any:
    return np.where(np.isnan(values), np.array(None), values).tolist()


def moment_table(summary: SketchSummary) -> Rows:
    rows: Rows = [["column", "mean", "std", "min", "max", "missing"]]
    for at, (name, mean) in enumerate(zip(summary.coordinates, summary.mean, strict=False)):
        ends = [end and end[at] for end in (summary.minimum, summary.maximum)]
        variance = summary.covariance[at][at]
        deviation = None if variance is None else max(variance, 0.0) ** 0.5
        shown = f"{name} (log scale)" if name in summary.log else name
        shown += " (filled in)" if name in summary.filled else ""
        rows.append([shown, mean, deviation, *ends, summary.missing.get(name, 0)])
    return rows


@dataclass(frozen=True, eq=False, repr=False)
class Sketch(SketchContent):
    """A spec and sums over rows. It is immutable, and ``a + b`` merges two.

    Get one from `sketch`, `release` or `load`.

    Attributes
    ----------
    spec : Spec
    count : int
        The rows in the sums.
    skipped : int
        The rows that were left out because they lack a value.
    missing : dict
        The number of missing or infinite values in each column that has any.
    groups : dict
        The number of rows for each value of the spec's `by`.
    mean, covariance : ndarray
        Indexed by ``spec.coordinates``. As in pandas, a figure is over the rows that have its
        values. The covariance divides by their number.
    features : ndarray
        The mean Fourier features.
    privacy : Guarantee or None
        The guarantee of a private release.

    Examples
    --------
    >>> total = sc.sketch(rows[:100], spec) + sc.sketch(rows[100:], spec)
    >>> total.count, np.allclose(total.mean, rows[["x", "y"]].mean())
    (600, True)
    """

    @classmethod
    def empty(cls, spec: Spec) -> Sketch:
        """Return the sketch of no rows."""
        return cls(spec, {})

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts.values())

    @property
    def is_whole(self) -> bool:
        """Whether the sums have all the table's rows: none was skipped, and none held out."""
        return not (self.skipped or self.spec.holdout)

    @property
    def groups(self) -> dict[str, int]:
        """The number of rows for each value of `by`."""
        return {} if self.spec.by is None else {k: part.count for k, part in self.parts.items()}

    @cached_property
    def pooled(self) -> Sums:
        """The sums over all groups."""
        if not self.parts:
            raise TaskError("The sketch holds no rows. Add rows to it, or widen the selection.")
        return reduce(operator.add, self.parts.values())

    @property
    def encoded(self) -> Moments:
        """The moments of all the encoding's coordinates, with each gap filled in by the centre."""
        encoding = self.spec.encoding
        return self.pooled.usable_moments.rescaled(encoding.scale, encoding.centre)

    @cached_property
    def _gaps(self) -> Integers:
        """The coordinates of the numbers that have kept a missing value."""
        sums, at = self.pooled, self.spec.encoding.measured
        if self.spec.missing != "keep":
            return at[:0]
        noise = np.sqrt(sums.noise.on_first(len(sums.moments.mean)))[at + 1]
        return np.asarray(at[sums.moments.mean[at + 1] * sums.count > 0.5 + 4 * noise])

    @cached_property
    def _shown(self) -> Moments:
        moments, at = self.pooled.usable_moments, self.spec.encoding.shown
        if len(self._gaps):
            moments = moments.where_present(self._gaps, self._gaps + 1)
        shown = Moments(moments.count, moments.mean[at], moments.scatter[np.ix_(at, at)])
        return shown.rescaled(self.spec.scale, self.spec.centre)

    @property
    def mean(self) -> Floats:
        return self._shown.mean.copy()

    @property
    def covariance(self) -> Floats:
        """The covariance with divisor `count`. A noisy one is repaired."""
        return self._shown.covariance

    def _range(self) -> Floats | None:
        """Return the lowest and highest values that are present, if the sketch knows them."""
        extent, profile, encoding = self.pooled.extent, self.pooled.profile, self.spec.encoding
        if extent is not None and len(self._gaps):
            if profile is None or profile.extent is None:
                return None
            extent = extent.copy()
            extent[:, encoding.measured] = np.where(profile.counts > 0, profile.extent, np.nan)
            extent = encoding.transform(extent)
        return None if extent is None else extent[:, encoding.shown]

    @property
    def features(self) -> Complexes:
        """The mean of exp(−iω·u) for each frequency ω, u being the standardised row."""
        return self.pooled.mean_features

    @property
    def smallest_part(self) -> int:
        """The fewest rows behind exact sums: a group, a shell, or a group less its shells."""
        counts = []
        for part in self.parts.values():
            outer = [shell.count for shell in part.shells.values()]
            counts += outer if part.noise else [part.count, *outer, part.count - sum(outer)]
        return min((count for count in counts if count > 0), default=0)

    @property
    def nbytes(self) -> int:
        """About how much memory the sums take."""
        return sum(
            statistic.nbytes(value)
            for statistic in file_statistics(self.spec)
            for part in self.parts.values()
            if (value := getattr(part, statistic.name)) is not None
        )

    def __add__(self, other: Sketch) -> Sketch:
        if not isinstance(other, Sketch):
            return NotImplemented
        if self.spec is not other.spec and self.spec.fingerprint != other.spec.fingerprint:
            spec = self.spec.latest(other.spec)
            return self.under(spec) + other.under(spec)
        parts = add_by_key(self.parts, other.parts)
        require_few_groups(self.spec.by, len(parts))
        missing = add_by_key(self.missing, other.missing)
        privacy = self._privacy_with(other)
        if privacy:
            parts = {label: part.unpadded() for label, part in parts.items()}
        profiles = add_by_key(self.skipped_profiles, other.skipped_profiles)
        require_few_groups(self.spec.by, len(profiles.keys() - {MISSING}))
        return Sketch(self.spec, parts, self.skipped + other.skipped, missing, privacy, profiles)

    def under(self, spec: Spec) -> Sketch:
        """Return the sketch of the same rows under an extension of its spec.

        Merging and comparing do this by themselves.

        Examples
        --------
        >>> sketch.under(spec.extend(rows.assign(z=rows.x * 2))).missing
        {'z': 600}
        """
        if self.spec.fingerprint == spec.fingerprint:
            return self
        if self.spec.latest(spec, "carry the sketch to this spec") is not spec:
            raise SpecMismatchError("A sketch cannot go back to a spec that its own extends.")
        try:
            return Sketch(**vars(carried(self, spec)))
        except (LookupError, ValueError):
            raise SpecMismatchError(
                "The spec names the sketch's own as an earlier version, but does not extend it. "
                "Make it again with `extend`."
            ) from None

    @cached_property
    def timeless(self) -> Sketch:
        """The sketch less its times, which is what is compared, and decoded unless one is named."""
        spec = self.spec.timeless
        return self if spec is self.spec else Sketch(**vars(projected(self, spec)))

    def serving(self, names: Iterable[str]) -> Sketch:
        """Return `timeless`, unless one of some columns is a time."""
        times = {column.name for column in self.spec.inputs if column.time}
        return self.timeless if times.isdisjoint(names) else self

    def _privacy_with(self, other: Sketch) -> Guarantee | None:
        if self.privacy and other.privacy:
            return self.privacy + other.privacy
        privacy, plain = (self.privacy, other) if self.privacy else (other.privacy, self)
        if privacy and (plain.parts or plain.skipped):
            return privacy.copy_with(partial=True)
        return privacy

    def __radd__(self, other: int) -> Sketch:
        """Let the built-in `sum` start from 0."""
        return self if other == 0 else NotImplemented

    def select(self, groups: object) -> Sketch:
        """Return the sketch of some groups. Skipped rows belong to no group, and stay counted.

        Parameters
        ----------
        groups : a value of the spec's `by`, or several

        Examples
        --------
        >>> sc.sketch(rows, sc.Spec.from_data(rows, by="site")).select("north").count
        300
        """
        if self.spec.by is None:
            raise TaskError("The sketch has no groups. Make its spec with `by` set to a column.")
        wanted = {self.spec.group_label(group) for group in as_list(groups) or ()}
        if unknown := wanted - set(self.parts):
            raise TaskError(
                f'The sketch has no group "{min(map(str, unknown))}" in "{self.spec.by}". '
                f"Choose from: {', '.join(list(self.parts)[:20])}."
            )
        parts = {label: part for label, part in self.parts.items() if label in wanted}
        return replace(
            self,
            parts=parts,
            missing=self.missing if self.skipped else self._missing_in(parts),
            skipped_profiles={k: each for k, each in self.skipped_profiles.items() if k in wanted},
        )

    def _missing_in(self, parts: Mapping[str, Sums]) -> dict[str, int]:
        """Count some groups' missing values from their indicators."""
        counts, spans = dict.fromkeys(self.missing, 0), self.spec.encoding.spans
        for name, (label, part) in product(counts, parts.items()):
            share = part.moments.mean[spans[name].stop - 1] if name in spans else label == MISSING
            counts[name] += round(share * part.count)
        return {name: count for name, count in counts.items() if count > 0}

    def close_to(self, other: Sketch) -> bool:
        """Say whether both could be sketches of the same rows, differing only by rounding."""
        for older, newer in ((self, other), (other, self)):
            if older.spec.mark in newer.spec.lineage:
                return older._begins(newer)
        return (
            self.spec.fingerprint == other.spec.fingerprint
            and (self.groups, self.count, self.skipped, bool(self.privacy))
            == (other.groups, other.count, other.skipped, bool(other.privacy))
            and all(part.close_to(other.parts[label]) for label, part in self.parts.items())
        )

    def _begins(self, other: Sketch) -> bool:
        """Say whether a sketch under an extension has the same sums in what both specs cover."""
        sizes = [(each.groups, each.count, bool(each.privacy)) for each in (self, other)]
        return sizes[0] == sizes[1] and all(
            np.allclose(
                self.spec.first_moments(part.moments),
                other.spec.first_moments(other.parts[label].moments),
                1e-8,
                1e-12,
            )
            for label, part in self.parts.items()
        )

    def summary(self) -> SketchSummary:
        """Return the counts, moments and range, as `sketchcore info` shows them."""
        has_rows, fills = bool(self.parts), self.spec.missing == "fill"
        extent = self._range() if has_rows else None
        noise = self.pooled.noise.deviations(self.count) if has_rows and self.pooled.noise else None
        return SketchSummary(
            count=self.count,
            skipped=self.skipped,
            holdout=self.spec.holdout,
            missing=dict(self.missing),
            columns=self.spec.columns,
            coordinates=self.spec.coordinates,
            log=[column.name for column in self.spec.inputs if column.knee],
            filled=[name for name, count in self.missing.items() if count and fills],
            by=self.spec.by,
            groups=self.groups,
            size=self.spec.size,
            fingerprint=self.spec.fingerprint,
            mean=_figures(self.mean) if has_rows else [],
            covariance=_figures(self.covariance) if has_rows else [],
            minimum=None if extent is None else _figures(extent[0]),
            maximum=None if extent is None else _figures(extent[1]),
            kind="noisy" if noise or self.privacy else "exact",
            privacy=self.privacy,
            noise=noise,
        )

    def to_bytes(self) -> bytes:
        """Return the content of the sketch's file."""
        return pack(self)

    @staticmethod
    def from_bytes(
        content: bytes, spec: Spec | Sequence[Spec] | None = None, name: str = "The sketch"
    ) -> Sketch:
        """Read and check the content of a sketch file.

        Parameters
        ----------
        content : bytes
        spec : Spec, or a list of its versions, optional
            If given, the file must have this spec. With a list, it may have any version.
        name : str
            What errors call the file.
        """
        return Sketch(**vars(unpack(content, spec, name)))

    def save(self, path: PathLike) -> None:
        """Write the sketch's file, which `load` reads. A crash leaves the old file or the new."""
        write_file(path, self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        # Many sketches in one pickle then share one spec.
        return restore, ("Sketch.from_bytes", self.to_bytes(), self.spec)

    def _repr_html_(self) -> str:
        summary = self.summary()
        facts = summary.model_dump(include={"count", "skipped", "kind", "size", "fingerprint"})
        groups: Rows = [[summary.by, "count"], *map(list, summary.groups.items())]
        tables = [moment_table(summary), groups]
        return html_card("Sketch", fact_lines(facts), tables)

    def __repr__(self) -> str:
        privacy = f", privacy=<{self.privacy}>" if self.privacy else ""
        return f"Sketch(count={self.count}, skipped={self.skipped}, spec={self.spec!r}{privacy})"


def require_sketch(value: object) -> None:
    if not isinstance(value, Sketch):
        raise TaskError(
            f"Expected a Sketch, not a {type(value).__name__}. Get one from sc.sketch or sc.load."
        )


def aligned(sketches: Mapping[Key, Sketch], action: str = "compare") -> dict[Key, Sketch]:
    """Return named sketches under the latest of their specs, which must all be its versions."""
    if not sketches:
        return {}
    first = max(sketches, key=lambda name: len(sketches[name].spec.lineage))
    spec = sketches[first].spec
    return {
        name: each.under(spec.latest(each.spec, f"{action} {first} with {name}"))
        for name, each in sketches.items()
    }


def merge(sketches: Iterable[Sketch]) -> Sketch:
    """Add up sketches that share a spec, or its extensions.

    Parameters
    ----------
    sketches : iterable of Sketch
        A row that is in two of them counts twice.

    Returns
    -------
    Sketch

    Examples
    --------
    >>> sc.merge(sc.sketch(part, spec) for _, part in rows.groupby("site")).close_to(sketch)
    True
    """
    total = None
    for each in sketches if isinstance(sketches, Iterable) else [sketches]:
        require_sketch(each)
        total = each if total is None else total + each
    if total is None:
        raise DataError("There are no sketches to merge. Give at least one.")
    return total


def load(path: PathLike) -> Sketch:
    """Read a sketch file, and check it whole.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Sketch

    Examples
    --------
    >>> sketch.save("rows.sketch")
    >>> sc.load("rows.sketch").count
    600
    """
    return Sketch.from_bytes(read_file(path, SketchFileError), name=str(path))

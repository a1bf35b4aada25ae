"""The spec: what every site agrees on before sketching."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, computed_field, model_validator
from pydantic.functional_validators import ModelWrapValidatorHandler

from sketchcore.arrays import Floats
from sketchcore.errors import SpecError, SpecMismatchError
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.pickling import restore_shared
from sketchcore.records import Record, as_list, parse_json, require_version
from sketchcore.sketching.bins import Binning, Bins, CrossTabLayout
from sketchcore.sketching.columns import MAX_COUNTED, most_levels
from sketchcore.sketching.cubes import Cube, check_cubes, joined
from sketchcore.sketching.design import NEWEST_VERSION as NEWEST_VERSION
from sketchcore.sketching.design import Design, design_from_ranges
from sketchcore.sketching.encoding import (
    MAX_COORDINATES,
    MISSING,
    Column,
    CountedColumn,
    Encoding,
    MissingPolicy,
)
from sketchcore.sketching.extension import MAX_VERSIONS, extended, renamed
from sketchcore.sketching.findings import findings_in_summary, findings_in_table
from sketchcore.sketching.frequencies import Frequencies, Kernel, LocalFeatures
from sketchcore.sketching.holdout import Holdout
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.options import MAX_GROUPS as MAX_GROUPS
from sketchcore.sketching.pilot import design_from_data
from sketchcore.sketching.pooling import design_from_summaries
from sketchcore.sketching.summaries import Summary
from sketchcore.sketching.times import settled_times
from sketchcore.sketching.triples import departures, usual_cubes
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Expected,
    LabelType,
    ReadOptions,
    Table,
    label_text,
    matches,
    open_table,
    respelled,
    spelled,
)

EXTENDED_APART = "extend one spec in different ways"
UNGROUPED = ""  # The label of the one group of a spec with no `by`.
SHELLS = 10


class Spec(Record):
    """Columns, their centre and scale, and the frequencies. Sketches merge only under one spec.

    Attributes
    ----------
    columns : list of str
        The table's columns that are sketched.
    coordinates : list of str
        What means and centres are indexed by: the columns, with levels and indicators.
    by : str or None
        The column whose values each have sums of their own.
    centre, scale : ndarray
        A row is standardised as (coordinates − centre) / scale.
    size : int
        The number of complex features in each group.
    left_out : dict
        The pilot's columns that are not sketched, each with the reason.
    fingerprint : str
        Equal for two specs only if their sketches can merge.

    Notes
    -----
    Make one with `from_data`, `from_ranges` or `from_summaries`, and give its file to every site.

    Examples
    --------
    >>> sc.Spec.from_data(rows, categories=["site"]).coordinates
    ['x', 'y', 'site=north', 'site=south', 'site=(other)']
    """

    version: Literal[1, 2, 3] = 1
    inputs: tuple[Column, ...] = Field(min_length=1)
    by: str | None = None
    by_type: LabelType | None = None
    groups: tuple[str, ...] | None = Field(
        default=None, max_length=MAX_GROUPS, description="The values of `by` that releases count."
    )
    missing: MissingPolicy = "skip"
    origin: Literal["data", "summaries", "public", "declared"] = "data"
    kernel: Kernel | None = None
    frequencies: Frequencies
    shell_frequencies: Frequencies | None = None
    local: LocalFeatures | None = None
    crosstabs: CrossTabLayout | None = None
    cubes: tuple[Cube, ...] = Field(default=(), description="Those with times come last.")
    departures: str = Field(default="", description="Of each triple from its pairs, as a digit.")
    counted: tuple[CountedColumn, ...] = Field(default=(), max_length=MAX_COUNTED)
    holdout: float | None = Field(default=None, gt=0, le=0.5, description="The share kept out.")
    holdout_by: str | None = Field(default=None, description="The column that decides which.")
    holdout_ties: float | None = Field(
        default=None, ge=0, le=1, description="The share of the pilot's pairs with equal keys."
    )
    zone: str | None = Field(default=None, description="Of the times that it has, or may gain.")
    takes: Literal["all", "numbers", "named"] = Field(
        default="named", description="Which of the pilot's columns it was made to take."
    )
    lineage: tuple[str, ...] = Field(
        default=(), max_length=MAX_VERSIONS, description="The `mark` of each spec that it extends."
    )
    skipped_at_first: bool = Field(default=False, description="Its first version skipped gaps.")
    read: ReadOptions | None = Field(default=None, description="How the pilot was read.")
    left_out: dict[str, str] = Field(default={}, description="The pilot's other columns, and why.")

    @model_validator(mode="wrap")
    @classmethod
    def _check(cls, content: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        claimed = None
        if isinstance(content, dict):
            require_version(content, NEWEST_VERSION)
            content = dict(content)
            claimed = content.pop("fingerprint", None)
        spec = build(content)
        spec.encoding.check()
        width, banks = len(spec.encoding.names), (spec.frequencies, spec.shell_frequencies)
        if any(bank and bank.width != width for bank in banks) or (
            spec.local and spec.local.positions.max() >= width
        ):
            raise ValueError("the frequencies do not match the columns; make the spec again")
        if spec.binning:
            spec.binning.check()
        check_cubes(spec.cubes, spec.inputs if spec.binning else ())
        if spec.by in [*spec.columns, *(column.name for column in spec.counted)]:
            raise ValueError(f'"{spec.by}" is both `by` and a sketched column; choose one')
        if claimed not in (None, spec.fingerprint):
            raise ValueError("it was changed after it was made; make the spec again")
        return spec

    @classmethod
    def from_data(
        cls,
        data: object,
        columns: Sequence[str] | None = None,
        by: str | None = None,
        size: int = 2048,
        seed: int = 0,
        *,
        read: ReadOptions | None = None,
        **options: Any,
    ) -> Spec:
        """Make a spec from a bounded sample spread over a table.

        Parameters
        ----------
        data : path, glob, URL, DataFrame, Arrow table, 2-D array, or an iterator of these
        columns : list of str, optional
            The columns to sketch; by default every usable one. A column of lists of numbers,
            such as an embedding, is sketched as its leading directions and the length of the rest.
        by : str, optional
            Keep one set of sums for each value of this column, at most 256.
        size : int
            Complex features for each group, from 8 to 32,768.
        seed : int
            Seeds the sample and the frequencies.
        read : ReadOptions, optional
            The spec remembers these, and later tables are read with them too.
        **options
            all_columns : False takes only the numbers, and not text and booleans as categories.
            target : the column that models will predict, which the cross-tabs then serve best.
            holdout : the share of the rows, chosen by a hash of each, that no sketch or update
                takes. `refine` scores on them. With holdout_by, a column such as an id decides.
            questions : queries in SQL that sketches should answer exactly. A warning says why
                one cannot be.
            crosstabs : False leaves out the histograms and the tables of pairs.
            categories : columns to sketch as categories.
            log : skewed columns to model on a log-like scale.
            missing : "keep" a missing value missing (the default), "skip" its row, raise an
                "error", or "fill" it in.
            zone : the time zone of hours and dates; by default a column's own, or UTC.
            extremes : False leaves out the range and the tail shells, which can expose rows.
            public, groups : for private releases; see `release`.
            kernel, bandwidth, nu, mean_weight, local_moments : for comparisons; see `compare`.

        Returns
        -------
        Spec

        Examples
        --------
        >>> sc.Spec.from_data(rows, ["x", "y"], by="site")
        Spec(columns=['x', 'y'], by='site', size=2048)
        """
        keywords = {"columns": columns, "by": by, "size": size, "seed": seed, **options}
        return cls._designed(design_from_data(data, keywords, read))

    @classmethod
    def from_ranges(
        cls,
        ranges: Mapping[str, tuple[float, float]],
        *,
        levels: Mapping[str, Sequence[object]] | None = None,
        **options: Any,
    ) -> Spec:
        """Make a spec from declared ranges and category levels, with no row seen.

        Parameters
        ----------
        ranges : dict
            The lowest and highest value of each numeric column.
        levels : dict, optional
            The levels of each category.
        **options
            As for `from_data`, less `columns` and `categories`.

        Returns
        -------
        Spec
            It can be used for private releases.

        Examples
        --------
        >>> sc.Spec.from_ranges({"age": (0, 110)}, levels={"plan": ["free", "paid"]}).columns
        ['age', 'plan']
        """
        return cls._designed(design_from_ranges(ranges, levels or {}, options))

    @classmethod
    def from_summaries(cls, summaries: Iterable[Summary], **options: Any) -> Spec:
        """Make a spec from the sites' summaries, with no row pooled.

        Parameters
        ----------
        summaries : iterable of Summary
            What `summarize` gave at each site.
        **options
            As for `from_data`, less `public`. Summaries of version 1 give only plain numbers.

        Returns
        -------
        Spec

        Examples
        --------
        >>> sc.Spec.from_summaries(sc.summarize(part) for _, part in rows.groupby("site")).columns
        ['x', 'y', 'site']
        """
        summaries = [summaries] if isinstance(summaries, Summary) else as_list(summaries)
        return cls._designed(design_from_summaries(summaries, options))

    @classmethod
    def _designed(cls, design: Design) -> Spec:
        questions, pilot = design.pop("questions", ()), design.pop("pilot", None)
        spec = cls.checked(design, SpecError, "Cannot make this spec")
        _ = spec.held_out  # It refuses a key that is no column.
        if not spec.binning or not (questions or pilot):
            return spec
        # The pilot that summaries give has no triples of its own.
        is_real = pilot and spec.origin != "summaries"
        digits, cubes = departures(spec.binning, pilot) if is_real else "", []
        if pilot and spec.extremes:
            # With a target, the file's room goes to that.
            triples = "" if spec.target else digits
            cubes = usual_cubes(spec.binning, pilot, triples, len(spec.groups or [UNGROUPED]))
        if questions:
            from sketchcore.questions import cubes_for

            cubes += cubes_for(questions, spec, pilot)
        return cls._designed(design | {"cubes": joined(cubes, spec.inputs), "departures": digits})

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "The spec") -> Spec:
        """Read what `to_json` gave. Errors call it `name`."""
        return cls.checked(parse_json(text, SpecError, name), SpecError, f"{name} is not valid")

    @classmethod
    def load(cls, path: PathLike) -> Spec:
        """Read the file that `save` wrote. An edited spec is refused."""
        return cls.from_json(read_file(path, SpecError), f"The spec {path}")

    def extend(
        self,
        data: object,
        columns: Sequence[str] | None = None,
        *,
        read: ReadOptions | None = None,
    ) -> Spec:
        """Return a spec that also has the columns, levels and bins that some new rows need.

        Parameters
        ----------
        data : path, glob, URL, DataFrame, Arrow table, or one Summary or several
            Files and tables are read through. A column that they lack may be absent from then on.
        columns : list of str, optional
            The columns to add. By default, each usable one that the pilot did not have.
        read : ReadOptions, optional

        Returns
        -------
        Spec
            This one, if it lacks nothing. A sketch under this one merges and compares with any
            under the extension, and its rows lack the new columns.

        Examples
        --------
        >>> first = sc.Spec.from_data(rows)
        >>> wider = first.extend(later := rows.assign(site="east", z=rows.x * 2))
        >>> total = sc.sketch(rows, first) + sc.sketch(later, wider)
        >>> total.spec.columns, total.missing
        (['x', 'y', 'site', 'z'], {'z': 600})
        """
        columns, spec = as_list(columns), self
        given = data if isinstance(data, list | tuple) else [data]
        if summaries := [each for each in given if isinstance(each, Summary)]:
            if len(summaries) < len(given):
                raise SpecError("Give rows or summaries, not both. Extend with each in turn.")
            for summary in summaries:
                spec = spec._next(extended(spec, findings_in_summary(spec, summary, columns)))
        else:
            table = open_table(data, self.reading(read))
            spec = self._next(extended(self, findings_in_table(self, table, columns)))
        known = [*spec.columns, *(column.name for column in spec.counted)]
        for name in (name for name in columns or () if not matches(name, known)):
            reason = spec.left_out.get(name, "it is not there")
            raise SpecError(f'Cannot add "{name}", since {reason}.')
        return spec

    def grown(self, table: Table, new: Collection[str]) -> Spec:
        """Return what `extend` would, if these were the table's only new columns."""
        return self._next(extended(self, findings_in_table(self, table, None, new)))

    def has_room_for_levels(self, column: Column) -> bool:
        is_full = len(column.levels or ()) >= most_levels(bool(self.crosstabs))
        return not is_full and len(self.encoding.plain.names) < MAX_COORDINATES

    def first_moments(self, moments: Moments) -> tuple[Floats, Floats]:
        """Return the means and variances that some rows have under the spec's first version."""
        if not self.lineage:
            return moments.mean, np.diag(moments.covariance)
        runs: list[slice] = []
        for column in (column for column in self.inputs if not column.added):
            span = self.encoding.spans[column.name]
            last = span.start + len(column.levels or ())  # The number, or the other values.
            starts = [*range(span.start, last - column.added_levels + 1), last + 1]
            starts += [span.stop] if self.encoding.imputes and not self.skipped_at_first else []
            runs += itertools.starmap(slice, itertools.pairwise(starts))
        mean, covariance = moments.mean, moments.covariance
        return np.array([mean[r].sum() for r in runs]), np.array(
            [covariance[r, r].sum() for r in runs]
        )

    def rename(self, names: Mapping[str, str]) -> Spec:
        """Return an extension in which some columns have other names. Tables may use either.

        Parameters
        ----------
        names : dict
            The new name of each column.

        Examples
        --------
        >>> wider = spec.rename({"y": "height"})
        >>> (sketch + sc.sketch(rows.rename(columns={"y": "height"}), wider)).spec.columns
        ['x', 'height']
        """
        if not isinstance(names, Mapping):
            raise SpecError('Give the names as a dict, such as {"amount": "total"}.')
        return self._next(renamed(self, names))

    def _next(self, design: Design) -> Spec:
        is_same = design["lineage"] == self.lineage and design["left_out"] == self.left_out
        return self if is_same else self._designed(design)

    def extends(self, other: Spec) -> bool:
        """Say whether this is `other`, or comes from it by `extend` and `rename`."""
        return other.mark in (self.mark, *self.lineage)

    def latest(self, other: Spec, action: str = "merge these sketches") -> Spec:
        """Return whichever of two specs extends the other, or raise and name a difference."""
        if self is other or self.extends(other):
            return self
        if other.extends(self):
            return other
        if self.first_mark == other.first_mark:
            raise SpecMismatchError(
                f"Cannot {action}: their specs {EXTENDED_APART}. Extend one of "
                "them with the other's rows, and sketch those rows with the result."
            )
        raise self._mismatch(other, action)

    def to_json(self) -> str:
        """Return the content of the spec's file."""
        return self.model_dump_json(indent=1, exclude_none=True)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Each task of a pass carries the spec, and so does its result.
        return restore_shared, ("Spec.from_json", self._pickled)

    @cached_property
    def _pickled(self) -> str:
        return self.model_dump_json(exclude_none=True)

    def save(self, path: PathLike) -> None:
        """Write the spec as JSON, for the sites to `load`."""
        write_file(path, self.to_json().encode())

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def fingerprint(self) -> str:
        # Defaults are left out, so that a later optional field changes no stored fingerprint.
        # So is what does not change the meaning of the sums.
        apart = {"fingerprint", "read", "left_out", "takes"}
        content = self.model_dump(mode="json", exclude_defaults=True, exclude=apart)
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.inputs, self.missing)

    @cached_property
    def held_out(self) -> Holdout | None:
        """Which rows are held out, if any."""
        if not self.holdout:
            return None
        return Holdout.of(self.holdout, self.holdout_by, self.inputs, self.counted)

    @cached_property
    def binning(self) -> Binning | None:
        return Binning(self.inputs, self.crosstabs) if self.crosstabs else None

    @cached_property
    def bins(self) -> Binning:
        """The `binning` or, with no cross-tabs, one that only tells a number from a gap."""
        return self.binning or Binning(
            self.inputs, CrossTabLayout(bins=(Bins(),) * len(self.inputs))
        )

    @cached_property
    def timeless(self) -> Spec:
        """The spec less its times, or itself if it has none, or nothing else."""
        kept = [at for at, column in enumerate(self.inputs) if not column.time]
        if len(kept) in (0, len(self.inputs)):
            return self
        at = self.encoding.positions([self.columns[each] for each in kept])
        shells, local = self.shell_frequencies, self.local
        first_time = next(at for at, column in enumerate(self.inputs) if column.time)
        places = local and tuple(np.searchsorted(at, local.positions).tolist())
        return self.copy_with(
            inputs=tuple(self.inputs[each] for each in kept),
            frequencies=self.frequencies.on(at),
            shell_frequencies=shells and shells.on(at),
            local=local and local.copy_with(coordinates=places),
            crosstabs=self.crosstabs and self.crosstabs.of_columns(kept),
            cubes=tuple(cube for cube in self.cubes if cube.columns.issubset(kept)),
            departures=self.departures[: math.comb(first_time, 3)],
        )

    @property
    def mark(self) -> str:
        return self.fingerprint[:16]

    @property
    def first_mark(self) -> str:
        """The `mark` of its first version, which all its versions share."""
        return (*self.lineage, self.mark)[0]

    @cached_property
    def canonical(self) -> bytes:
        """The spec as a sketch file holds it."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps(content, separators=(",", ":")).encode()

    @property
    def target(self) -> str | None:
        """The column whose sums are kept in every cell of the cross-tabs."""
        at = self.crosstabs.target if self.crosstabs else None
        return None if at is None else self.inputs[at].name

    @property
    def columns(self) -> list[str]:
        """The table's columns that are sketched."""
        return [column.name for column in self.inputs]

    @property
    def coordinates(self) -> list[str]:
        """What means and centres are indexed by: the columns, with levels and indicators."""
        return [self.encoding.names[at] for at in self.encoding.shown]

    @property
    def centre(self) -> Floats:
        return self.encoding.centre[self.encoding.shown]

    @property
    def scale(self) -> Floats:
        return self.encoding.scale[self.encoding.shown]

    @property
    def size(self) -> int:
        return self.frequencies.size

    @property
    def extremes(self) -> bool:
        """Whether sketches hold the tail shells and the exact range."""
        return self.shell_frequencies is not None

    @cached_property
    def request(self) -> ColumnSelection:
        request = self.encoding.request(*([] if self.by is None else [self.by]))
        expected = {column.name: column.expected for column in self.counted} | {**request.expected}
        if self.by is not None:
            expected[self.by] = Expected(self.by_type, self.groups or ())
        return replace(request, counted=tuple(c.name for c in self.counted), expected=expected)

    def reading(self, read: ReadOptions | None) -> ReadOptions | None:
        """Return the options for a table: those given, and the pilot's for the rest."""
        return read.over(self.read) if isinstance(read, ReadOptions) else read or self.read

    def group_label(self, value: object) -> str:
        """Return the label of a value of `by`."""
        if value is None or value != value:
            return MISSING
        if self.by_type is None:
            return label_text(value) or MISSING
        return respelled([spelled(value)], self.by_type, None, f'"{self.by}"')[0]

    def decode(self, points: Floats) -> Block:
        """Return the rows that points stand for. Rounding takes no value off an edge of its bin."""
        block = self.encoding.decode(points)
        if self.binning:
            self.binning.snap(block)
        return block

    def times_in(self, block: Block) -> dict[str, pa.Array]:
        """Return each column of dates or timestamps that decoded rows stand for."""
        values = dict(zip(self.encoding.numbers, block.numbers.T, strict=True))
        times = {}
        for column, bins in zip(self.inputs, self.bins.layout.bins, strict=True):
            if column.time and not column.part:
                parts = {c.part: values[c] for c in values if c.part and c.source == column.name}
                times[column.name] = column.time.array(
                    settled_times(column, bins, values[column], parts)
                )
        return times

    def shell_radius(self, level: int) -> float:
        """Return the norm, in standardised units, past which a row is in this shell or beyond."""
        return 3.0 * math.sqrt(sum(not (c.added or c.aside) for c in self.inputs) or 1) * 4.0**level

    def require_same(self, other: Spec, action: str = "merge these sketches") -> None:
        """Raise, naming the first difference, unless `other` is this spec."""
        if self is not other and self.fingerprint != other.fingerprint:
            raise self._mismatch(other, action)

    def _mismatch(self, other: Spec, action: str) -> SpecMismatchError:
        return SpecMismatchError(
            f"Cannot {action}: their specs differ in {self._difference(other)}. "
            "Sketch both with one spec file."
        )

    def _difference(self, other: Spec) -> str:
        for setting in (
            "columns",
            "by",
            "by_type",
            "size",
            "missing",
            "extremes",
            "kernel",
            "origin",
            "version",
            "target",
            "counted",
            "holdout",
            "holdout_by",
        ):
            ours, theirs = getattr(self, setting), getattr(other, setting)
            if ours != theirs:
                return f"{setting} ({ours} against {theirs})"
        for column, twin in zip(self.inputs, other.inputs, strict=True):
            for field in Column.model_fields:
                if getattr(column, field) != getattr(twin, field):
                    return f'the {field} of "{column.name}"'
        if self.crosstabs != other.crosstabs:
            return "the bins or pairs of their cross-tabs"
        if (self.cubes, self.departures) != (other.cubes, other.departures):
            return "their questions, or what their pilots showed of triples of columns"
        if self.groups != other.groups:
            return "the declared groups"
        return "local moments" if self.local != other.local else "the frequencies (the seed)"

    def table(self) -> Rows:
        """Return a header, and each column's kind, centre and scale."""
        rows: Rows = [["column", "kind", "centre", "scale"]]
        for column in self.inputs:
            if column.levels is not None:
                rows.append([column.name, f"category of {len(column.levels)} levels", None, None])
            else:
                kind = "time" if column.is_time else "integer" if column.integer else "number"
                kind += ", log scale" if column.knee else ""
                rows.append([column.name, kind, column.centre, column.scale])
        return rows

    def _repr_html_(self) -> str:
        facts = self.model_dump(include={"by", "missing", "origin", "fingerprint"})
        return html_card("Spec", fact_lines({"size": self.size, **facts}), [self.table()])

    def __repr__(self) -> str:
        return f"Spec(columns={self.columns}, by={self.by!r}, size={self.size})"

    __str__ = __repr__

"""The spec: what every site agrees on before sketching."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, computed_field, model_validator
from pydantic.functional_validators import ModelWrapValidatorHandler

from sketchcore.arrays import Floats
from sketchcore.errors import SpecError, SpecMismatchError
from sketchcore.files import PathLike, read_file, write_file
from sketchcore.notebook import Rows, fact_lines, html_card
from sketchcore.records import Record, as_list, parse_json, require_version
from sketchcore.sketching.bins import Binning, CrossTabLayout
from sketchcore.sketching.design import NEWEST_VERSION as NEWEST_VERSION
from sketchcore.sketching.design import Design, design_from_ranges
from sketchcore.sketching.encoding import MISSING, Column, Encoding, MissingPolicy
from sketchcore.sketching.frequencies import Frequencies, Kernel, LocalFeatures
from sketchcore.sketching.options import MAX_GROUPS as MAX_GROUPS
from sketchcore.sketching.pilot import design_from_data
from sketchcore.sketching.pooling import design_from_summaries
from sketchcore.sketching.summaries import Summary
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Expected,
    LabelType,
    ReadOptions,
    label_text,
    respelled,
    spelled,
)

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
        if spec.by in spec.columns:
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
            crosstabs : False leaves out the histograms and the tables of pairs.
            categories : columns to sketch as categories.
            log : skewed columns to model on a log-like scale.
            missing : "keep" a missing value missing (the default), "skip" its row, raise an
                "error", or "fill" it in.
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
        return cls.checked(design, SpecError, "Cannot make this spec")

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "The spec") -> Spec:
        """Read what `to_json` gave. Errors call it `name`."""
        return cls.checked(parse_json(text, SpecError, name), SpecError, f"{name} is not valid")

    @classmethod
    def load(cls, path: PathLike) -> Spec:
        """Read the file that `save` wrote. An edited spec is refused."""
        return cls.from_json(read_file(path, SpecError), f"The spec {path}")

    def to_json(self) -> str:
        """Return the content of the spec's file."""
        return self.model_dump_json(indent=1, exclude_none=True)

    def save(self, path: PathLike) -> None:
        """Write the spec as JSON, for the sites to `load`."""
        write_file(path, self.to_json().encode())

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def fingerprint(self) -> str:
        # Defaults are left out, so that a later optional field changes no stored fingerprint.
        # So is what does not change the meaning of the sums.
        apart = {"fingerprint", "read", "left_out"}
        content = self.model_dump(mode="json", exclude_defaults=True, exclude=apart)
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.inputs, self.missing)

    @cached_property
    def plain_frequencies(self) -> Frequencies:
        """The frequencies on the coordinates of `encoding.plain`."""
        return self.frequencies.on(self.encoding.plain_positions)

    @cached_property
    def binning(self) -> Binning | None:
        return Binning(self.inputs, self.crosstabs) if self.crosstabs else None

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
        if self.by is None:
            return self.encoding.request()
        request, by = self.encoding.request(self.by), Expected(self.by_type, self.groups or ())
        return replace(request, expected={**request.expected, self.by: by})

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

    def shell_radius(self, level: int) -> float:
        """Return the norm, in standardised units, past which a row is in this shell or beyond."""
        return 3.0 * math.sqrt(len(self.inputs)) * 4.0**level

    def require_same(self, other: Spec, action: str = "merge these sketches") -> None:
        """Raise, naming the first difference, unless `other` is this spec."""
        if self is not other and self.fingerprint != other.fingerprint:
            raise SpecMismatchError(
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
        if self.groups != other.groups:
            return "the declared groups"
        return "local moments" if self.local != other.local else "the frequencies (the seed)"

    def _repr_html_(self) -> str:
        rows: Rows = [["column", "kind", "centre", "scale"]]
        for column in self.inputs:
            if column.levels is not None:
                rows.append([column.name, f"category of {len(column.levels)} levels", None, None])
            else:
                kind = "integer" if column.integer else "number"
                kind += ", log scale" if column.knee else ""
                rows.append([column.name, kind, column.centre, column.scale])
        facts = self.model_dump(include={"by", "missing", "origin", "fingerprint"})
        return html_card("Spec", fact_lines({"size": self.size, **facts}), [rows])

    def __repr__(self) -> str:
        return f"Spec(columns={self.columns}, by={self.by!r}, size={self.size})"

    __str__ = __repr__

"""What travels over HTTP besides specs, sketches and models. The routes and the client share it."""

from __future__ import annotations

import ipaddress
from typing import Annotated, Literal, Self

from pydantic import Base64Bytes, BaseModel, Field, field_validator, model_validator

from sketchcore.records import Record
from sketchcore.sketching import Period, Spec, SpecOptions, Summary
from sketchcore.storage import (
    Contribution,
    Delivery,
    Intent,
    Label,
    Message,
    Name,
    Push,
    SourceStep,
    Split,
    Time,
)
from sketchcore.storage import Selection as Selection
from sketchcore.tables import ReadOptions

SKETCH_MEDIA_TYPE = "application/vnd.sketchcore.sketch"
Source = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00-\x1f]+$")]
SourceName = Annotated[Label, Field(min_length=1, max_length=4000)]


class Problem(BaseModel):
    """An RFC 9457 problem document. `detail` names the cause and the fix."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    parts: list[str | dict[str, str | bool | int | float | None]] | None = Field(
        default=None,
        description="Present if `detail` advises an option: the same message, as pieces of text "
        'and {"option": name, "value": value}. A null value is for the user to choose.',
    )


class SpecFile(Spec, Message):
    """The content of a spec file."""


class SummaryFile(Summary, Message):
    """The content of a summary's file."""


class Placement(Intent, Message):
    """The time that a contribution covers, and what it is to an earlier one of its name."""

    start: Time | None = Field(default=None, description="By default, when it arrives.")
    end: Time | None = None


class Splitting(Placement):
    """Rows can carry their own times."""

    time_column: str | None = Field(
        default=None,
        description="Make one contribution for each period of this column, or of DATE,TIME. "
        "By default, the one used before.",
    )
    period: Period | None = Field(
        default=None, description="By default, the one used before in the collection, or day."
    )
    zone: Label | None = Field(
        default=None,
        description="The IANA time zone in which periods begin: as before, or UTC.",
    )

    @model_validator(mode="after")
    def _one_source_of_time(self) -> Self:
        if self.time_column is not None and (self.start or self.end):
            raise ValueError("give time_column, or start and end, but not both")
        if self.start and self.split_or(Split()) != Split():
            raise ValueError("period and zone need time_column")
        return self

    def split_or(self, usual: Split) -> Split:
        """Return the period and zone, taking what is not given from `usual`."""
        return Split(period=self.period or usual.period, zone=self.zone or usual.zone)


class JobRequest(Splitting):
    source: Source = Field(description="A file, folder or glob under the data root.")
    site: Name = "default"
    id: SourceName | None = Field(
        default=None, description="The table's name. By default, its path."
    )
    read: ReadOptions = ReadOptions()


class UploadOptions(Placement):
    source: Label = Field(default="", description="The file's name, by which it is known.")
    exact: bool = Field(
        default=False, description="A site's word that its rows or exact sums may leave it."
    )


class BatchOptions(Intent, Message):
    id: Name | None = None
    exact: bool = UploadOptions.model_fields["exact"]  # type: ignore[assignment]


class RowsOptions(Splitting, UploadOptions, ReadOptions, Message):
    id: SourceName | None = None


class BatchLine(Record):
    """One line of a batch: a period, and its sketch file in base64."""

    start: Time | None = None
    end: Time | None = None
    sketch: Base64Bytes
    members: tuple[Label, ...] = ()
    id: Name | None = None


class BatchHead(Record):
    """A line before those, from whoever read the rows: a push, one of its steps, or a delivery."""

    push: Push | None = None
    step: SourceStep | None = None
    delivery: Delivery | None = None


class SpecRequest(SpecOptions):
    """Give one of `source`, `ranges` (with `levels`) and `summaries`."""

    source: Source | None = Field(default=None, description="A table under the data root.")
    read: ReadOptions = ReadOptions()
    ranges: dict[str, tuple[float, float]] | None = None
    levels: dict[str, list[str]] | None = None
    summaries: list[Summary] | None = Field(default=None, min_length=1, max_length=10_000)

    @model_validator(mode="after")
    def _one_basis(self) -> Self:
        declared = self.ranges is not None or self.levels is not None
        if (self.source is not None) + declared + (self.summaries is not None) != 1:
            raise ValueError("give exactly one of source, ranges and summaries")
        return self


class ExtensionRequest(Message):
    """What to extend a collection's spec with."""

    rename: dict[str, str] = Field(default={}, description="The new name of each column.")
    source: Source | None = Field(default=None, description="A table under the data root.")
    read: ReadOptions = ReadOptions()
    summaries: list[Summary] = Field(default=[], max_length=100)
    columns: list[str] | None = Field(default=None, description="By default, each usable new one.")


class Extension(Record):
    added: list[str] = Field(description="A phrase for each thing that the spec gained.")
    fingerprint: str


class SampleOptions(SpecOptions, ReadOptions, Message):
    """The query string that goes with an uploaded sample."""

    @field_validator("columns", "categories", "log", mode="before")
    @classmethod
    def _allow_commas(cls, names: object) -> object:
        one_text = isinstance(names, list) and len(names) == 1 and isinstance(names[0], str)
        return names[0].split(",") if one_text else names  # type: ignore[index]


class Question(Message):
    select: Selection = Selection()


class Page(Selection):
    offset: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=1000, ge=1, le=10_000)
    retracted: bool = Field(default=False, description="List what has been taken back instead.")


class Contributions(Record):
    total: int = Field(description="How many are selected, on all pages.")
    contributions: list[Contribution]


class Retraction(Record):
    """What was taken back. A repeated retraction takes back nothing."""

    ids: list[str]
    count: int


class Identity(Record):
    role: Literal["admin", "reader", "site"]
    site: str | None
    collection: str | None
    tokens_required: bool


def is_loopback(host: str) -> bool:
    """Say whether a host name or address can only mean this machine."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

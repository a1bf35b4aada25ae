"""What a collection's ledger records, and the questions that can be put to it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from sketchcore.errors import SketchError
from sketchcore.privacy import DEFAULT_DELTA, Delta, Epsilon
from sketchcore.records import CheckedRecord, Record, as_list
from sketchcore.sketching import FEW_ROWS, MAX_GROUPS, Period
from sketchcore.storage.ledger import Entry
from sketchcore.storage.sources import CountedSource, Split

NAME_PATTERN = r"^\.{0,2}[^./\x00-\x1f\x7f][^/\x00-\x1f\x7f]*$"
NAME_LENGTH = 200
Name = Annotated[str, StringConstraints(max_length=NAME_LENGTH, pattern=NAME_PATTERN)]
_NAMES: TypeAdapter[str] = TypeAdapter(Name)


def check_name(name: str, what: str) -> str:
    """Return `name` if it fits in one segment of a URL. Names never become keys or paths."""
    try:
        return _NAMES.validate_python(name)
    except ValidationError:
        raise SketchError(
            f"{str(name)[:NAME_LENGTH]!r} cannot name a {what}. Use text of 1 to {NAME_LENGTH} "
            'characters, not only dots, with no "/" and no control character.'
        ) from None


def _in_utc(moment: datetime) -> datetime:
    # A guess could cut a day that was split in another zone.
    if moment.utcoffset() is None:
        raise ValueError("add the zone, as in 2013-03-01T00:00:00Z or 2013-03-01T00:00:00-05:00")
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is outside the years 1 to 9999") from None


def _written_out(time: object) -> object:
    """Refuse a bare number: pydantic would read 20130301 as seconds since 1970."""
    if isinstance(time, datetime):
        return time
    if not (isinstance(time, str) and re.match(r"\d{4}-", time)):
        raise ValueError("write a time like 2013-03-01T00:00:00Z")
    # In a query string, an unescaped "+" arrives as a space.
    return re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:\d\d)$", r"\1+\2", time)


Time = Annotated[datetime, BeforeValidator(_written_out), AfterValidator(_in_utc)]


class Message(Record):
    """A record that a request can carry. FastAPI needs its validator built in advance."""

    model_config = ConfigDict(defer_build=False)


def _known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("give a time zone such as UTC or America/New_York") from None


class Policy(CheckedRecord, Message):
    """What a collection accepts, shows and keeps."""

    min_rows: int = Field(
        default=1, ge=1, le=10**15, description="The fewest rows in any group, shell or selection."
    )
    max_site_groups: int = Field(
        default=MAX_GROUPS // 2,
        ge=1,
        le=MAX_GROUPS,
        description="The most groups that a site's token may bring, beside those declared.",
    )
    retention_days: int | None = Field(
        default=None,
        ge=1,
        le=100_000,
        description="Erase each contribution this many days after its end.",
    )
    site_epsilon: Epsilon = Field(default=8.0, description="The epsilon of a site's releases.")
    allow_exact: bool = Field(
        default=False, description="Let a site's token send exact sums or rows, if it asks to."
    )
    min_pooled_rows: int = Field(
        default=FEW_ROWS,
        ge=1,
        le=10**9,
        description="The fewest rows of the pool behind anything in a round.",
    )
    private: bool = Field(default=False, description="Take only private releases, and no rows.")
    budget_epsilon: Epsilon | None = Field(
        default=None, description="What one site's releases may add up to. It implies `private`."
    )
    budget_delta: Delta = DEFAULT_DELTA
    budget_period: Period | None = Field(
        default=None, description="Renew the budget each period, if a row belongs to only one."
    )
    budget_zone: Annotated[str, AfterValidator(_known_zone)] = "UTC"

    @model_validator(mode="before")
    @classmethod
    def _a_budget_implies_privacy(cls, fields: object) -> object:
        if isinstance(fields, dict) and (
            fields.get("budget_epsilon") or fields.get("budget_period")
        ):
            return fields | {"private": True}
        return fields


class Selection(CheckedRecord, Message):
    """A part of a collection. Whatever is left out selects everything.

    Parameters
    ----------
    sites : str or collection of str, optional
        The sites whose contributions count.
    exclude_sites : str or collection of str, optional
        Sites whose contributions do not count, as in "all but mine".
    groups : str or collection of str, optional
        The values of the spec's `by` column that count.
    start, end : datetime or str, optional
        Take the contributions that start in [start, end). A time needs its zone.

    Raises
    ------
    SketchError
        If a value is not valid. The error is also a ValueError.

    Examples
    --------
    >>> from sketchcore_service import Selection
    >>> march = Selection(sites="north", start="2013-03-01T00:00:00-05:00")
    >>> march.sites, march.start.isoformat()
    (('north',), '2013-03-01T05:00:00+00:00')
    >>> Selection(start="2013-03-01T00:00:00")
    Traceback (most recent call last):
    sketchcore.errors.InvalidValueError: Invalid Selection: start: add the zone, as in ...
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    sites: Annotated[tuple[Name, ...], Field(min_length=1, max_length=10_000)] | None = None
    exclude_sites: Annotated[tuple[Name, ...], Field(min_length=1, max_length=10_000)] | None = None
    groups: Annotated[tuple[str, ...], Field(min_length=1, max_length=10_000)] | None = None
    start: Time | None = Field(default=None, description="Contributions starting at or after this.")
    end: Time | None = Field(default=None, description="Contributions starting before this.")

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            sites: Iterable[str] | None = None,
            exclude_sites: Iterable[str] | None = None,
            groups: Iterable[str | float] | float | None = None,
            start: datetime | str | None = None,
            end: datetime | str | None = None,
        ) -> None: ...

    @classmethod
    def _from_python(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {
            name: as_list(fields[name])
            for name in fields.keys() & {"sites", "exclude_sites", "groups"}
        }

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.start and self.end and self.end <= self.start:
            raise ValueError("end must come after start")
        return self


class WindowSelection(Selection):
    """A selection that can be of windows which lie apart, such as the last twelve Sundays."""

    windows: Annotated[tuple[tuple[Time, Time], ...], Field(max_length=10_000)] | None = Field(
        default=None,
        description="Take what starts in any of these [start, end). A table with no time is in "
        "none, unless no contribution has a time.",
    )


class Contribution(Record):
    """One sketch in a collection. Without a time span, `end` equals `start`."""

    site: str
    id: str
    batch: str = Field(description="The name of its table, or the id of its batch of a stream.")
    source: str = Field(default="", description="The name of the file or table that it came from.")
    stream: str = Field(default="", description="The name of the stream that it came from, if any.")
    start: AwareDatetime
    end: AwareDatetime
    count: int
    skipped: int
    smallest_part: int = Field(description="The fewest rows in any of its groups or shells.")
    rho: float | None = Field(default=None, description="What it cost in zCDP, if it is private.")


class ContributionRecord(Contribution):
    """A contribution and where its sums are. The ledger itself holds no sums."""

    blob: str
    sha256: str
    tag: str
    groups: tuple[str, ...] = Field(default=(), description="A short hash of each group's label.")
    members: tuple[str, ...] = Field(default=(), description="The sources whose rows it holds.")
    period: str = Field(default="", description="Its stated time, as a source's marks name it.")


JobState = Literal["running", "done", "failed", "cancelled"]


class Job(Record):
    """Sketching of a source that the service reads itself."""

    id: str
    collection: str
    site: str
    source: str
    state: JobState = "running"
    submitted: AwareDatetime
    finished: AwareDatetime | None = None
    done: int = Field(default=0, description="Partitions sketched so far.")
    total: int | None = Field(default=None, description="Partitions in all, once known.")
    count: int | None = Field(default=None, description="Rows in the result.")
    new: int | None = Field(default=None, description="Rows added.")
    removed: int | None = Field(default=None, description="Rows that those took the place of.")
    skipped: int | None = None
    outcome: Literal["added", "replaced", "replayed"] | None = None
    extended: tuple[str, ...] = ()
    dry_run: bool = False
    warnings: tuple[str, ...] = ()
    error: str | None = None


class SourceChange(Record):
    """What became of one source. Its numbers of rows include those that are skipped."""

    name: str
    outcome: Literal["added", "replaced", "removed", "twin"]
    new: int = 0
    removed: int = 0
    twin: str | None = Field(default=None, description="The counted source with the same rows.")


class Receipt(Record):
    """The acknowledgement of a contribution: it is durable, and counts once."""

    outcome: Literal["added", "replaced", "replayed"]
    site: str
    ids: tuple[str, ...]
    batch: str = Field(default="", description="The name by which all of it can be retracted.")
    count: int
    new: int = Field(description="Rows added: the part of `count` that was not already counted.")
    removed: int = Field(default=0, description="Rows that those took the place of.")
    held: int = Field(default=0, description="Rows held back by `min_rows`, and not in `count`.")
    skipped: int
    sources: tuple[SourceChange, ...] = Field(default=(), description="Those that changed.")
    extended: tuple[str, ...] = Field(default=(), description="What the spec gained for them.")
    dry_run: bool = Field(default=False, description="Nothing was changed.")
    is_final: bool = Field(default=True, description="If not, send it again without its twins.")
    epsilon: float | None = Field(default=None, description="Of a release, whose counts are noisy.")
    warnings: tuple[str, ...] = ()


class Book(Record):
    """What a reader needs to know before it reads a site's rows."""

    sources: dict[str, CountedSource]
    shared: list[tuple[str, tuple[str, ...]]] = Field(
        description="A period, and the sources whose rows in it are in one sum."
    )
    split: Split | None = Field(description="The site's last, or else the collection's first.")
    horizon: AwareDatetime | None = Field(description="Nothing that ends before this is kept.")
    policy: Policy
    fingerprint: str = Field(default="", description="Of the spec's latest version.")
    by_site_token: bool = Field(default=False, description="Whether that is who asked.")


class Charge(Record):
    """Privacy that a site has spent, in one period or in all. It is never given back."""

    site: str
    period: AwareDatetime | None = None
    rho: float


class SiteSplit(Record):
    """How a site last split its rows by time. The first of all is also the collection's."""

    site: str | None
    split: Split


class Change(Entry):
    """One commit to a collection, applied in the order of these fields."""

    version: Literal[3] | None = None  # Only a migration sets it, so that earlier releases stop.
    policy: Policy | None = None
    specs: tuple[str, ...] = ()  # The files of the spec's next versions.
    expired_before: AwareDatetime | None = None
    retracted: tuple[ContributionRecord, ...] = ()
    added: tuple[ContributionRecord, ...] = ()
    sources: tuple[CountedSource, ...] = ()
    forgotten: tuple[tuple[str, str], ...] = ()  # Sources, by site and name.
    splits: tuple[SiteSplit, ...] = ()
    charges: tuple[Charge, ...] = ()
    jobs: tuple[Job, ...] = ()

"""The options with which a spec is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from sketchcore.errors import DataError, SpecError
from sketchcore.records import Record, as_list
from sketchcore.sketching.encoding import MISSING, MissingPolicy
from sketchcore.sketching.frequencies import KernelName
from sketchcore.tables import TimeForm, label_text

MAX_GROUPS = 256


class SpecOptions(Record):
    """The options of a spec, for Python, the command line and HTTP."""

    columns: list[str] | None = Field(
        default=None,
        min_length=1,
        description="Columns to sketch; by default every usable one.",
    )
    all_columns: bool = Field(
        default=True,
        description="Sketch every usable column, text and booleans as categories; or the numbers.",
    )
    target: str | None = Field(
        default=None, min_length=1, description="The column that models will predict."
    )
    holdout: float | None = Field(
        default=None, gt=0, le=0.5, description="Keep this share of the rows out, to score models."
    )
    holdout_by: str | None = Field(
        default=None, description="Hold out by this column, such as a patient's id, not by the row."
    )
    crosstabs: bool = Field(
        default=True, description="Keep each column's histogram, and tables of pairs of columns."
    )
    questions: list[str] = Field(
        default=[],
        max_length=100,
        description="A query that sketches should answer exactly.",
    )
    by: str | None = Field(
        default=None, description="Keep one set of sums per value of this column."
    )
    size: int = Field(default=2048, ge=8, le=32_768, description="Complex features per group.")
    seed: int = Field(default=0, ge=0, description="Seeds the sample and the frequencies.")
    categories: list[str] = Field(default=[], description="Columns to sketch as categories.")
    log: list[str] = Field(default=[], description="Skewed columns to model on a log-like scale.")
    missing: MissingPolicy = Field(
        default="keep",
        description="For a missing value: keep it missing, skip the row, stop, or fill it in.",
    )
    zone: str | None = Field(
        default=None,
        description="The time zone of hours and dates; by default the column's, or UTC.",
    )
    extremes: bool = Field(
        default=True, description="Keep the exact range and far-out rows, which can be read."
    )
    public: bool = Field(
        default=False, description="State that the pilot is public, to allow private releases."
    )
    groups: list[str] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_GROUPS,
        description="Declare the values of `by`, for private releases.",
    )
    kernel: Literal["paired"] | KernelName = Field(
        default="paired", description="A named kernel has standard errors, and is slower."
    )
    bandwidth: PositiveFloat | None = Field(
        default=None, description="Of a named kernel, in standard deviations; by default √columns."
    )
    nu: float | None = Field(
        default=None,
        ge=0.25,
        le=100,
        description="Smoothness of the matern kernel; by default 1.5.",
    )
    mean_weight: float = Field(
        default=0.0, ge=0, description="Add this multiple of x·y to a named kernel."
    )
    local_moments: list[PositiveFloat] | None = Field(
        default=None,
        min_length=1,
        max_length=3,
        description="Keep local moments: a bandwidth for each of the orders 0, 1 and 2.",
    )

    @property
    def takes_all(self) -> bool:
        """Whether the table decides which columns are taken."""
        return self.all_columns and not self.columns

    def names(self, column: str) -> bool:
        """Say whether the user asked for this column by name."""
        return column in (*(self.columns or ()), *self.categories, *self.log, self.target)

    def resolved(self, resolve: Callable[[str], str]) -> SpecOptions:
        """Return the options with each column's name as the table spells it."""
        return self.copy_with(
            by=self.by and resolve(self.by),
            target=self.target and resolve(self.target),
            holdout_by=self.holdout_by and resolve(self.holdout_by),
            log=[resolve(name) for name in self.log],
            categories=[resolve(name) for name in self.categories],
            columns=self.columns and [resolve(name) for name in self.columns],
        )

    @field_validator("columns", "categories", "log", "local_moments", "questions", mode="before")
    @classmethod
    def _as_list(cls, values: Any) -> Any:
        return as_list(values)

    @field_validator("groups", mode="before")
    @classmethod
    def _as_labels(cls, groups: Any) -> Any:
        return (
            None if groups is None else [label_text(group) or MISSING for group in as_list(groups)]
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel == "paired" and (self.bandwidth or self.mean_weight):
            raise ValueError("bandwidth and mean_weight need a named kernel, such as gaussian")
        if self.zone is not None:
            TimeForm(kind="date", zone=self.zone)
        if self.nu and self.kernel != "matern":
            raise ValueError("nu needs the matern kernel")
        if self.target is not None and not self.crosstabs:
            raise ValueError("a target needs the cross-tabs")
        if self.holdout_by and not self.holdout:
            raise ValueError("holdout_by needs a holdout, such as 0.2")
        if self.questions and not self.crosstabs:
            raise ValueError("questions need the cross-tabs")
        if self.groups and self.by is None:
            raise ValueError("groups needs `by`")
        return self


def require_few_groups(by: str | None, groups: int) -> None:
    if groups > MAX_GROUPS:
        raise DataError(
            f'The `by` column "{by}" has more than {MAX_GROUPS} different values. Choose a '
            "column with fewer, or put its values into bins."
        )


def checked_options(keywords: Mapping[str, Any], *unused: str) -> SpecOptions:
    """Validate the options, of which the `unused` ones have no meaning for this kind of spec."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    options = SpecOptions.checked(keywords, SpecError, "The spec's options are not valid")
    for name in unused:
        if getattr(options, name):
            raise SpecError(f"The option {name} applies only to a spec made from data.")
    return options

"""What a user can choose about a spec."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from sketchcore.records import Record
from sketchcore.sketching.encoding import MissingPolicy
from sketchcore.sketching.frequencies import KernelName
from sketchcore.sketching.spec import MAX_GROUPS


class SpecOptions(Record):
    """The options of a spec, for Python, the command line and HTTP."""

    columns: list[str] | None = Field(
        default=None,
        min_length=1,
        description="Columns to sketch; by default every numeric one.",
    )
    by: str | None = Field(
        default=None, description="Keep one set of sums per value of this column."
    )
    size: int = Field(default=2048, ge=8, le=32_768, description="Complex features per group.")
    seed: int = Field(default=0, ge=0, description="Seeds the sample and the frequencies.")
    categories: list[str] = Field(default=[], description="Columns to sketch as categories.")
    log: list[str] = Field(default=[], description="Skewed columns to model on a log-like scale.")
    missing: MissingPolicy = Field(
        default="skip", description="For a missing value: skip the row, stop, or fill it in."
    )
    extremes: bool = Field(
        default=True, description="Keep the exact range and tail shells, which can expose rows."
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

    @field_validator("groups", mode="before")
    @classmethod
    def _as_labels(cls, groups: Any) -> Any:
        from sketchcore.tables import label_text

        return (
            [label_text(group) for group in groups] if isinstance(groups, list | tuple) else groups
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel == "paired" and (self.bandwidth or self.mean_weight):
            raise ValueError("bandwidth and mean_weight need a named kernel, such as gaussian")
        if self.nu and self.kernel != "matern":
            raise ValueError("nu needs the matern kernel")
        if self.groups and self.by is None:
            raise ValueError("groups needs `by`")
        return self

"""What a decode says about its own result."""

from __future__ import annotations

from pydantic import Field

from sketchcore.records import Record


class Verdict(Record):
    """What the decoder knows about its own result. No warning is evidence, not proof."""

    feature_error: float | None = Field(
        default=None, description="The coreset's error in the features, relative to their size."
    )
    moment_error: float | None = Field(
        default=None, description="The coreset's largest error in a standardised second moment."
    )
    useful_features: int | None = Field(
        default=None, description="How many features lie at the scale of the data."
    )
    warnings: list[str] = Field(default=[])

    def warning(self, *messages: str) -> Verdict:
        """Return this verdict with further warnings."""
        return self.copy_with(warnings=list(dict.fromkeys([*self.warnings, *messages])))

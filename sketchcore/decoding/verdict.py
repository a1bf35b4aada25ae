"""What a decode says about its own result."""

from __future__ import annotations

from pydantic import Field

from sketchcore.records import Record


class Verdict(Record):
    """What the decoder knows about its own result. No warning is evidence, not proof.

    Attributes
    ----------
    feature_error, moment_error : float or None
        How far the decoded points are from the sketch's features and second moments, relatively.
    crosstab_error : float or None
        The largest share of the points that lie in the wrong cells of one of the cross-tabs.
    useful_features : int or None
        How many features lie at the scale of the data.
    warnings : list of str
        Reasons to doubt the result. A decode can be poor even when there is no warning.

    Examples
    --------
    >>> sc.coreset(sketch).verdict.moment_error < 0.15
    True
    """

    feature_error: float | None = Field(
        default=None, description="The coreset's error in the features, relative to their size."
    )
    moment_error: float | None = Field(
        default=None, description="The coreset's largest error in a standardised second moment."
    )
    crosstab_error: float | None = Field(
        default=None, description="The largest share of the coreset in a cross-tab's wrong cells."
    )
    useful_features: int | None = Field(
        default=None, description="How many features lie at the scale of the data."
    )
    warnings: list[str] = Field(default=[])

    def warning(self, *messages: str) -> Verdict:
        """Return this verdict with further warnings."""
        return self.copy_with(warnings=list(dict.fromkeys([*self.warnings, *messages])))

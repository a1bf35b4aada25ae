"""What a refined model records about its passes over the rows."""

from __future__ import annotations

from pydantic import Field

from sketchcore.evaluation import Risk
from sketchcore.records import Record
from sketchcore.tasks.model.fields import VectorOrEmpty


class PendingStep(Record):
    """A step whose exact loss is not yet known, and what it takes to shorten or undo it."""

    start: VectorOrEmpty = Field(description="The parameters from which it set out.")
    gain: float = Field(ge=0, description="By how much it is expected to lower the risk.")
    safe: bool = Field(default=False, description="It is proved not to raise the loss.")
    fallback: VectorOrEmpty | None = Field(default=None, description="Tried if it is rejected.")


class Refinement(Record):
    """How far a model has been refined.

    Attributes
    ----------
    passes : int
        The updates that have been used.
    converged : bool
        Whether a further step would gain next to nothing.
    risk : Risk
        The exact risk of the best model that a pass has scored. `risk.model` is its fingerprint.
    verified : bool
        Whether that is this model. If not, this one is a step further.
    losses : list of float
        The exact risk that each pass found, with those of rejected steps.
    rejected : int
        The steps that raised the loss, and were shortened or undone.
    sites, dropped : list of str or None
        After a service's rounds, the sites whose rows it is fitted to, and those that were dropped.

    Examples
    --------
    >>> model = sc.decode(sketch, "kmeans", k=3)
    >>> state = sc.refine(sketch, model, sc.update(rows, model)).refinement
    >>> state.passes, state.verified, state.risk.model == model.fingerprint
    (1, False, True)
    """

    passes: int = Field(ge=1, le=10**5)
    converged: bool = False
    verified: bool = Field(default=False, description="`risk` is this model's own.")
    risk: Risk = Field(description="Exact, for the model whose fingerprint is in its `model`.")
    losses: list[float] = Field(description="The exact risk that each pass found.")
    rejected: int = Field(default=0, ge=0, description="The steps that raised the loss.")
    sites: list[str] | None = Field(default=None, description="In rounds, those that took part.")
    dropped: list[str] | None = Field(default=None, description="In rounds, those left out.")
    spec: str = Field(description="The fingerprint of the sketch's spec.")
    damping: float = Field(default=1.0, ge=1e-6, le=1e6, description="The next step's caution.")
    pending: PendingStep | None = Field(default=None, repr=False)

    def facts(self) -> dict[str, object]:
        """Return what a report says of the refinement, by label."""
        passes = "1 pass" if self.passes == 1 else f"{self.passes} passes"
        rejected = f", {self.rejected} rejected" if self.rejected else ""
        before = f"{self.risk.estimate:.6g}, of the model one step back ({self.risk.model})"
        return {
            "refined": f"{passes}{rejected}; {'converged' if self.converged else 'not converged'}",
            "sites": ", ".join(self.sites or ()) or None,
            "dropped": ", ".join(self.dropped or ()) or None,
            "exact risk": None if self.verified else before,
        }

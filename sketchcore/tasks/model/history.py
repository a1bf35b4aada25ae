"""What a refined model records about its passes over the rows."""

from __future__ import annotations

from operator import not_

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
    held_out : Risk or None
        Under a spec with a `holdout`, that model's risk and metrics on the held-out rows.
    held_out_losses : list of float
        The held-out risk that each pass found.
    rejected : int
        The steps that raised the loss, and were shortened or undone.
    sites, dropped : list of str or None
        After a service's rounds, the sites whose rows it is fitted to, and those that were dropped.
    rounds : list of list of str, or None
        The sites whose rows were in the sums of each round.
    left_out : list of str
        The terms that had under `min_pooled_rows` rows, and so have no coefficient of their own.
    merged : dict
        How many "leaves", "centres" or "components" had as few, and gave their rows to others.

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
    held_out: Risk | None = Field(
        default=None, exclude_if=not_, description="The same model's, on the held-out rows."
    )
    held_out_losses: list[float] = Field(default=[], exclude_if=not_)
    rejected: int = Field(default=0, ge=0, description="The steps that raised the loss.")
    sites: list[str] | None = Field(default=None, description="In rounds, those that took part.")
    dropped: list[str] | None = Field(default=None, description="In rounds, those left out.")
    rounds: list[list[str]] | None = Field(default=None, description="The sites in each round.")
    min_pooled_rows: int | None = Field(default=None, description="The floor in those rounds.")
    left_out: list[str] = Field(default=[], description="The terms with fewer rows.")
    merged: dict[str, int] = Field(default={}, description="Other parts with fewer, by kind.")
    spec: str = Field(description="The fingerprint of the sketch's spec.")
    damping: float = Field(default=1.0, ge=1e-6, le=1e6, description="The next step's caution.")
    pending: PendingStep | None = Field(default=None, repr=False)

    @property
    def thin_parts(self) -> str | None:
        """What rested on too few of the pool's rows, in words."""
        parts = [f'"{term}"' for term in self.left_out]
        parts += [f"{count:,} of the {kind}" for kind, count in self.merged.items()]
        fate = f"merged or left out, for having under {self.min_pooled_rows} rows in the pool"
        return f"{', '.join(parts)}: {fate}" if parts else None

    def _with_rounds(self, site: str) -> str:
        last = sum(site in sites for sites in self.rounds or ())
        return site if last == len(self.rounds or ()) else f"{site} (until round {last})"

    def facts(self) -> dict[str, object]:
        """Return what a report says of the refinement, by label."""
        passes = "1 pass" if self.passes == 1 else f"{self.passes} passes"
        rejected = f", {self.rejected} rejected" if self.rejected else ""
        before = f"{self.risk.estimate:.6g}, of the model one step back ({self.risk.model})"
        sites = self.rounds[0] if self.rounds else self.sites or []
        held = self.held_out
        scores = {"risk": held.estimate, **held.metrics, "rows": held.count} if held else {}
        back = "" if self.verified else ", one step back"
        return {
            **{f"held-out {name}{back}": value for name, value in scores.items()},
            "refined": f"{passes}{rejected}; {'converged' if self.converged else 'not converged'}",
            "sites": ", ".join(map(self._with_rounds, sites)) or None,
            "dropped": ", ".join(self.dropped or ()) or None,
            "too few rows": self.thin_parts,
            "exact risk": None if self.verified else before,
        }

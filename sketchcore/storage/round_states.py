"""Where a refinement over sites stands, and how each answer or drop moves it on.

A round takes two masked sums: the pool's counts, and then the sums of whatever has enough rows. An
*attempt* at either has three phases, in which each site sends a key, an update and a seed. Two more
sums, of bins and of scores, give the last model's metrics.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from sketchcore.errors import TaskError
from sketchcore.evaluation import Risk
from sketchcore.records import Record
from sketchcore.refinement import Phase, ScoreLayout, Withheld
from sketchcore.sketching import Period, Spec
from sketchcore.storage.entries import Message, Selection
from sketchcore.storage.errors import ConflictError, NotFoundError
from sketchcore.storage.ledger import now


class RoundsPlan(Message):
    """Which sites refine a model, and for how long."""

    select: Selection = Field(
        default=Selection(), description="The sites that take part, and which of their rows."
    )
    passes: Annotated[int, Field(ge=0, le=100)] | None = Field(
        default=None,
        description="The most rounds that lead to a step. By default 3, and a linear model goes "
        "on until it converges. With 0, the model is only scored.",
    )
    by: str | None = Field(
        default=None, description="Score by this sketched category, or else by `site`."
    )
    period: Period | None = Field(default=None, description="Score each period of the rows' times.")
    check: bool = Field(default=True, description="Check the last step in one more round.")
    wait_seconds: Annotated[float, Field(gt=0, le=1e9)] | None = Field(
        default=None,
        description="Drop the sites that are missing this long after another has answered. By "
        "default they are waited for.",
    )
    any_count: bool = Field(
        default=False,
        description="Let a site answer with other rows than it pushed.",
    )

    def is_scored(self, spec: Spec) -> bool:
        """Say whether the last model gets its metrics."""
        return bool(self.passes == 0 or self.by or self.period or (spec.holdout and self.check))

    def column_in(self, spec: Spec) -> str | None:
        """Return `by` if it is a column that sites have agreed to, and None if it means `site`."""
        if self.by in (None, spec.by, *(column.name for column in spec.encoding.categories)):
            return self.by
        if self.by != "site":
            raise TaskError(f'"{self.by}" is no sketched category. Score by one, or by "site".')
        return None


class SiteProgress(Record):
    state: Literal["waiting", "sent", "dropped"] = Field(description="In the current phase.")
    rounds: int = Field(default=0, description="Its rows were in the sums of rounds 1 to this.")
    private: bool = Field(default=False, description="It has sent private releases.")


class RoundsStatus(Record):
    """Where a refinement over sites stands."""

    id: str
    task: str
    state: Literal["waiting", "stepping", "done", "cancelled", "failed"] = Field(
        description="It is `waiting` for sites, or `stepping` with their sum, until it ends."
    )
    round: int = Field(description="The current round, or the last, from 1.")
    plan: RoundsPlan
    model: str = Field(description="The fingerprint of the current model.")
    sites: dict[str, SiteProgress] = Field(description="A site's token is shown only its own.")
    missing: int = Field(default=0, description="How many sites it is waiting for.")
    site_count: int = Field(default=0, description="How many sites are in the sum.")
    asks: Literal["counts", "sums", "bins", "scores"] = Field(
        default="counts", description="What is being added."
    )
    attempt: int = Field(default=1, description="It rises whenever the sites need new keys.")
    phase: Phase = Field(default="key", description="What each site sends next.")
    keys: list[str] = Field(default=[], description="The sites' public keys, once all are in.")
    min_pooled_rows: int = Field(default=1, description="The fewest rows behind any of the sums.")
    withheld: Withheld = Field(default=Withheld(), description="What has too few to be summed.")
    losses: list[float] = Field(default=[], description="The exact risk that each round found.")
    held_out_losses: list[float] = Field(default=[], description="That on the held-out rows.")
    layout: ScoreLayout | None = Field(default=None, description="Of the bins and the scores.")
    risk: Risk | None = Field(
        default=None, description="The last model's metrics: on the held-out rows, or else on all."
    )
    converged: bool = False
    started: AwareDatetime
    first_update: AwareDatetime | None = Field(default=None, description="In the current phase.")
    error: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "stepping")

    def named(self, *states: str) -> list[str]:
        """Return the sites that are in one of these states."""
        return [site for site, progress in self.sites.items() if progress.state in states]

    @property
    def has_lone_site(self) -> bool:
        """Whether one site's sums would follow from the pool's and the others' exact sketches."""
        return sum(self.sites[site].private for site in self.named("waiting", "sent")) == 1


class Run(Record):
    """A refinement's status, and what only the service sees."""

    status: RoundsStatus
    first_model: str
    model_file: str
    # Each site's answers in this attempt: its key, its update's hash and its seed, in hex.
    answers: dict[Phase, dict[str, str]] = Field(default={})
    update_files: dict[str, str] = Field(default={})
    # Seeds have been asked for, so a sum over these sites is, or may yet be, known.
    is_opened: bool = False
    # The rows that the present sites scored and read, when they were last counted.
    rows: tuple[int, int] | None = None
    # The parts of the model that were merged away, by kind.
    merged: dict[str, int] = Field(default={})

    @property
    def files(self) -> set[str]:
        return {self.model_file, *self.update_files.values()}

    def with_status(self, **changes: Any) -> Run:
        status = self.status.copy_with(**changes)
        missing = 0 if status.has_ended else len(status.named("waiting"))
        if not status.has_ended:
            status = status.copy_with(state="waiting" if missing else "stepping")
        count = len(status.named("waiting", "sent"))
        return self.copy_with(status=status.copy_with(missing=missing, site_count=count))

    def with_sites(self, sites: Collection[str], **changes: Any) -> Run:
        changed = {site: self.status.sites[site].copy_with(**changes) for site in sites}
        return self.with_status(sites=self.status.sites | changed)

    def _in_phase(self, phase: Phase, **changes: Any) -> Run:
        waiting = self.with_sites(self.status.named("sent"), state="waiting")
        return waiting.with_status(phase=phase, first_update=None, **changes)

    def next_attempt(self, **changes: Any) -> Run:
        """Ask for new keys. Nothing that was sent under the old ones is used again."""
        fresh = self.copy_with(answers={}, update_files={})
        return fresh._in_phase("key", attempt=self.status.attempt + 1, keys=[], **changes)

    def has_answer(self, site: str, attempt: int, phase: Phase, answer: str) -> bool:
        return attempt == self.status.attempt and self.answers.get(phase, {}).get(site) == answer

    def require_due(self, site: str, attempt: int, phase: Phase) -> None:
        """Raise unless the site may now send this. A key is always taken, as after a restart."""
        status = self.status
        self.require_part(site)
        if status.sites[site].state == "dropped":
            raise ConflictError(
                f'Site "{site}" was dropped from "{status.id}", so this is not used.'
            )
        is_due = phase == status.phase and status.sites[site].state == "waiting"
        if attempt != status.attempt or not (is_due or (phase == "key" and status.missing)):
            raise ConflictError(
                f'The {phase} of site "{site}" for attempt {attempt} is not due: attempt '
                f"{status.attempt} takes one {status.phase} from each site. Fetch the status again."
            )

    def require_part(self, site: str) -> None:
        status = self.status
        if site not in status.sites:
            raise NotFoundError(
                f'Site "{site}" takes no part in "{status.id}". Check the spelling.'
            )
        if status.has_ended:
            raise ConflictError(f'The refinement "{status.id}" has ended: it is {status.state}.')

    def with_answer(self, site: str, phase: Phase, answer: str, file: str | None) -> Run:
        """Take an answer that is due, and go on to the next phase if it was the last."""
        if phase != self.status.phase:  # The site has lost its secrets.
            return self.next_attempt()
        if phase == "key" and answer in self.answers.get(phase, {}).values():
            raise ConflictError("Another site has sent that key. Make a new one for each attempt.")
        given = self.answers.get(phase, {}) | {site: answer}
        files = self.update_files | ({site: file} if file else {})
        run = self.copy_with(answers=self.answers | {phase: given}, update_files=files)
        run = run.with_sites([site], state="sent")
        if run.status.missing or phase == "seed":
            return run.with_status(first_update=run.status.first_update or now())
        if phase == "key":
            return run._in_phase("update", keys=sorted(given.values()))
        return run.copy_with(is_opened=True)._in_phase("seed")

    def would_unmask(self, sites: Collection[str]) -> bool:
        """Say whether a sum without these sites would show their own, as its difference."""
        return self.is_opened and any(self.status.sites[site].private for site in sites)

    def without(self, sites: Collection[str]) -> Run:
        """Start the round again without some sites, or end where that would expose any."""
        run = self.with_sites(sites, state="dropped")
        if not (self.would_unmask(sites) or run.status.has_lone_site):
            number = len(self.status.losses) + 1
            return run.copy_with(rows=None).next_attempt(asks="counts", layout=None, round=number)
        if self.status.losses:
            return run.ended("done")
        cause = "A site was dropped before the first step, and going on would show a site's sums."
        return run.ended("failed", f"{cause} Start another refinement when the sites can answer.")

    def ended(self, state: str, error: str | None = None) -> Run:
        if self.status.has_ended:
            return self
        run = self.copy_with(answers={}, update_files={})
        return run.with_status(state=state, error=error, keys=[], layout=None)

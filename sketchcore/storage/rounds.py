"""Refinements over a collection's sites, in rounds: the sites send updates, and a step follows.

They have a ledger of their own, whose entries each hold one refinement's whole record. Models and
updates are files beside it, and a round's updates are erased once its step is committed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AwareDatetime, Field

from sketchcore import refinement, tasks
from sketchcore.errors import Option, SketchError, TaskError
from sketchcore.records import Record, parse_json
from sketchcore.storage.backends import (
    Backend,
    add_checksum,
    create_unique,
    unique_name,
    verified_content,
)
from sketchcore.storage.entries import Message, Name, Selection, check_name
from sketchcore.storage.errors import (
    ConflictError,
    DamageError,
    NotFoundError,
    PolicyError,
    StoreError,
)
from sketchcore.storage.ledger import Entry, Ledger, now

if TYPE_CHECKING:
    from sketchcore.refinement import Update
    from sketchcore.storage.collection import Collection
    from sketchcore.tasks import Model

MAX_REFINEMENTS = 1000
NO_NOISE = (
    "A private collection cannot be refined, since updates carry no noise and would reveal more "
    "than its releases allow. Use the decoded model as it is."
)


class RoundsPlan(Message):
    """Which sites refine a model, and for how long."""

    select: Selection = Field(
        default=Selection(), description="The sites that take part, and which of their rows."
    )
    passes: int = Field(default=3, ge=1, le=100, description="The most rounds that lead to a step.")
    check: bool = Field(
        default=True,
        description="If the last step could have raised the loss, check it in one more round.",
    )
    wait_seconds: Annotated[float, Field(gt=0, le=1e9)] | None = Field(
        default=None,
        description="Drop the sites that are missing this long after a round's first update. By "
        "default they are waited for.",
    )
    any_count: bool = Field(
        default=False,
        description="Take updates of other rows than a site sketched, in number or in their means.",
    )


class SiteProgress(Record):
    state: Literal["waiting", "sent", "dropped"] = Field(description="In the current round.")
    rounds: int = Field(default=0, description="The rounds for which it has sent an update.")
    rows: int | None = Field(default=None, description="Those that its last update scored.")


class RoundsStatus(Record):
    """Where a refinement over sites stands."""

    id: str
    task: str
    state: Literal["waiting", "stepping", "done", "cancelled", "failed"] = Field(
        description="It is `waiting` for updates, or `stepping` to the next model, until it ends."
    )
    round: int = Field(description="The current round, or the last, from 1.")
    plan: RoundsPlan
    model: str = Field(description="The fingerprint of the current model.")
    sites: dict[str, SiteProgress] = Field(description="A site's token is shown only its own.")
    missing: int = Field(description="How many sites the round is waiting for.")
    min_rows: int = Field(default=1, description="The fewest rows behind any sum in an update.")
    losses: list[float] = Field(default=[], description="The exact risk that each round found.")
    converged: bool = False
    started: AwareDatetime
    first_update: AwareDatetime | None = Field(default=None, description="Of the current round.")
    error: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "stepping")

    def named(self, *states: str) -> list[str]:
        """Return the sites that are in one of these states."""
        return [site for site, progress in self.sites.items() if progress.state in states]


class _Sent(Record):
    file: str
    parts: tuple[str, ...]


class _Run(Record):
    """A refinement's status, and what only the service sees."""

    status: RoundsStatus
    first_model: str
    model_file: str
    sent: dict[str, _Sent] = Field(default={})
    # The hash of each site's last update, by which a retry is known after its round has closed.
    receipts: dict[str, str] = Field(default={})
    # Each site's rows and mean loss under the model that the pending step set out from.
    baseline: dict[str, tuple[int, float]] = Field(default={})

    def with_status(self, **changes: Any) -> _Run:
        status = self.status.copy_with(**changes)
        missing = 0 if status.has_ended else len(status.named("waiting"))
        if not status.has_ended:
            status = status.copy_with(state="waiting" if missing else "stepping")
        return self.copy_with(status=status.copy_with(missing=missing))


class _Change(Entry):
    runs: tuple[_Run, ...] = ()


class _Runs:
    def __init__(self) -> None:
        self.by_id: dict[str, _Run] = {}

    def apply(self, entry: _Change) -> None:
        self.by_id |= {run.status.id: run for run in entry.runs}

    def as_entry(self) -> _Change:
        return _Change(runs=tuple(self.by_id.values()))


class _NeverRefined(Exception):
    """The ledger is begun with the first refinement."""


class Rounds:
    """A collection's refinements. Any number of threads and processes may drive one at once."""

    def __init__(self, backend: Backend, folder: str, collection: Collection) -> None:
        self._backend, self._folder, self._collection = backend, f"{folder}/rounds", collection
        self._ledger = Ledger(backend, self._folder, _Runs, _Change, _NeverRefined)

    def start(self, id: str, model: Model, plan: RoundsPlan) -> tuple[RoundsStatus, bool]:
        """Start refining a model. Say too whether that is new, and not a repeated request."""
        check_name(id, "refinement")
        if self._collection.policy.private:
            raise PolicyError(NO_NOISE)
        sketch = self._collection.sketch(plan.select)
        if sketch.privacy:
            raise PolicyError(NO_NOISE.replace("A private collection", "A sum of private releases"))
        model = model.matched_to(sketch.spec)
        refinement.require_sketch_of(model, sketch)
        sites = {one.site for one in self._collection.contributions(plan.select) if one.count}
        if absent := set(plan.select.sites or ()) - sites:
            raise NotFoundError(f'Site "{min(absent)}" has no rows here. Push its sketch first.')
        waiting = dict.fromkeys(sorted(sites), SiteProgress(state="waiting"))
        status = RoundsStatus(
            id=id,
            task=model.task,
            model=model.fingerprint,
            sites=waiting,
            state="waiting",
            round=1,
            plan=plan,
            missing=len(sites),
            started=now(),
        )
        file = self._write(id, model.to_json().encode())
        run = _Run(status=status, first_model=model.fingerprint, model_file=file)

        def decide(runs: _Runs) -> tuple[_Change | None, _Run]:
            if known := runs.by_id.get(id):
                if (known.first_model, known.status.plan) != (run.first_model, plan):
                    raise ConflictError(f'The refinement "{id}" exists already. Choose another id.')
                return None, known
            if len(runs.by_id) >= MAX_REFINEMENTS:
                raise PolicyError(f"A collection keeps at most {MAX_REFINEMENTS:,} refinements.")
            return _Change(runs=(run,)), run

        self._ledger.begin(_Change())
        stored = self._committing(file, lambda: self._ledger.commit(decide))
        return self._shown(stored), stored is run

    def all(self) -> list[RoundsStatus]:
        """Return every refinement, the oldest first."""
        return [self._shown(self._kept_up(run)) for run in self._runs().values()]

    def status(self, id: str) -> RoundsStatus:
        return self._shown(self._kept_up(self._run(id)))

    def model(self, id: str) -> Model:
        """Return the model that the current round is about, or the last one."""
        while True:
            file = self._run(id).model_file
            try:
                return tasks.Model.from_dict(parse_json(self._read(file), TaskError, file))
            except DamageError:
                if self._run(id).model_file == file:  # Otherwise a step has just replaced it.
                    raise

    def receive(self, id: str, site: str, content: bytes) -> tuple[RoundsStatus, bool]:
        """Count a site's update for the current round once. Say too whether it is new."""
        receipt, run = hashlib.sha256(content).hexdigest(), self._kept_up(self._run(id))
        if run.receipts.get(site) == receipt:
            return self._shown(run), False
        _require_awaited(run.status, site)
        try:
            update = refinement.add_files(self.model(id), [("The upload", content)])
        except TaskError as error:
            raise ConflictError(*error.args) from None
        self._require_rows(run.status.plan, site, update)
        file, round = self._write(id, content), run.status.round

        def add(run: _Run) -> _Run:
            if run.receipts.get(site) == receipt:
                return run
            _require_awaited(run.status, site)
            if run.status.round != round:
                raise ConflictError("The round has closed. Fetch the new model, and update that.")
            if any(set(update.parts) & set(other.parts) for other in run.sent.values()):
                raise ConflictError(
                    "These rows have been counted in this round already. Send this site's own."
                )
            progress = SiteProgress(state="sent", rounds=round, rows=update.count)
            run = run.copy_with(
                sent=run.sent | {site: _Sent(file=file, parts=update.parts)},
                receipts=run.receipts | {site: receipt},
            )
            first = run.status.first_update or now()
            return run.with_status(sites=run.status.sites | {site: progress}, first_update=first)

        run = self._committing(file, lambda: self._change(id, add))
        return self._shown(run), file in _files_of(run)

    def drop(self, id: str, site: str) -> RoundsStatus:
        """Go on without a site, from the current round on."""

        def without(run: _Run) -> _Run:
            if site in run.status.named("dropped"):
                return run
            _require_part(run.status, site)
            if run.status.named("waiting", "sent") == [site]:
                raise ConflictError(f'"{site}" is the last site. Cancel the refinement instead.')
            return _dropping(run, [site])

        return self._shown(self._change(id, without))

    def cancel(self, id: str) -> RoundsStatus:
        """End a refinement where it stands. One that has ended already stays as it is."""
        return self._shown(self._change(id, lambda run: _ended(run, "cancelled")))

    def advance(self, id: str) -> None:
        """If a round has all its updates, take the step, and open the next round or finish."""
        run = self._run(id)
        if run.status.state != "stepping":
            return
        try:
            model, baseline = self._step(run)
        except StoreError:
            raise  # The next call tries again.
        except SketchError as error:
            self.fail(id, str(error), unless_past=run)
            return
        assert model.refinement
        state, status = model.refinement, run.status
        changes: dict[str, Any] = {
            "model": model.fingerprint,
            "losses": [*status.losses, state.losses[-1]],
            "converged": state.converged,
        }
        if refinement.is_finished(model, status.round, status.plan.passes, status.plan.check):
            changes["state"] = "done"
        else:
            again = {s: status.sites[s].copy_with(state="waiting") for s in status.named("sent")}
            changes |= {"round": status.round + 1, "sites": status.sites | again}
        file = self._write(id, model.to_json().encode())
        stepped = run.copy_with(model_file=file, sent={}, baseline=baseline)
        stepped = stepped.with_status(**changes, first_update=None)
        self._committing(file, lambda: self._change(id, lambda it: stepped if it == run else it))
        self._ledger.checkpoint()

    def fail(self, id: str, cause: str, unless_past: _Run | None = None) -> None:
        def failed(run: _Run) -> _Run:
            return _ended(run, "failed", cause) if unless_past in (None, run) else run

        self._change(id, failed)

    def _step(self, run: _Run) -> tuple[Model, dict[str, tuple[int, float]]]:
        status, model = run.status, self.model(run.status.id)
        sites, dropped = status.named("sent"), status.named("dropped")
        updates = [refinement.Update.from_bytes(self._read(run.sent[site].file)) for site in sites]
        before = model.refinement
        if before and dropped and run.baseline:
            # The last step is judged on the rows of the sites that are left.
            rows = sum(run.baseline[site][0] for site in sites)
            mean = sum(run.baseline[site][0] * run.baseline[site][1] for site in sites) / rows
            ends = dict.fromkeys(("estimate", "low", "high"), mean)
            risk = before.risk.copy_with(count=rows, accuracy=None, confusion=None, **ends)
            model = model.copy_with(refinement=before.copy_with(risk=risk))
        selection = status.plan.select
        if {one.site for one in self._collection.contributions(selection)} != set(sites):
            selection = selection.copy_with(sites=tuple(sites))
        sketch = self._collection.sketch(selection, decoding=True)
        total = sum((replace(one, parts=(s,)) for s, one in zip(sites, updates, strict=True)), 0)
        assert not isinstance(total, int)
        final = status.round > status.plan.passes
        model = refinement.take_step(sketch, model, total, final=final, any_count=True)
        assert model.refinement
        was_rejected = model.refinement.rejected > (before.rejected if before else 0)
        scored = {s: (one.count, one.risk.estimate) for s, one in zip(sites, updates, strict=True)}
        notes = [
            f"{len(dropped)} of the {len(status.sites)} sites were dropped, and the model is "
            "fitted to the other sites' rows."
        ] * bool(dropped)
        model = model.copy_with(
            refinement=model.refinement.copy_with(sites=sites, dropped=dropped),
            verdict=model.verdict.warning(*notes),
        )
        return model, run.baseline if was_rejected else scored

    def _require_rows(self, plan: RoundsPlan, site: str, update: Update) -> None:
        minimum = self._collection.policy.min_rows
        if minimum > 1 and update.smallest_cell < minimum:
            raise PolicyError(
                f"The update has a sum over fewer than the policy's minimum of {minimum:,} rows. "
                "Make it with ",
                Option("min_rows", minimum),
                ".",
            )
        own = self._collection.sketch(plan.select.copy_with(sites=(site,), exclude_sites=None))
        if not plan.any_count and (fault := refinement.mismatch(own, update)):
            raise ConflictError(
                f"{fault} Use the rows that this site sketched, or push a sketch of these first."
            )

    def _kept_up(self, run: _Run) -> _Run:
        """Apply what time and the policy call for, so that no background task has to."""
        status = run.status
        if status.has_ended:
            return run
        if self._collection.policy.private:
            return self._change(status.id, lambda it: _ended(it, "failed", NO_NOISE))
        patience, first = status.plan.wait_seconds, status.first_update
        if patience and first and status.missing and (now() - first).total_seconds() > patience:
            late = status.named("waiting")
            if status.named("sent"):
                return self._change(status.id, lambda it: _dropping(it, late) if it == run else it)
        return run

    def _shown(self, run: _Run) -> RoundsStatus:
        return run.status.copy_with(min_rows=self._collection.policy.min_rows)

    def _runs(self) -> dict[str, _Run]:
        with suppress(_NeverRefined), self._ledger.current() as runs:
            return dict(runs.by_id)
        return {}

    def _run(self, id: str) -> _Run:
        if (run := self._runs().get(id)) is None:
            raise no_such_refinement(id)
        return run

    def _change(self, id: str, change: Callable[[_Run], _Run]) -> _Run:
        """Commit a change to one refinement, and erase the files that it no longer needs."""

        def decide(runs: _Runs) -> tuple[_Change | None, tuple[_Run, _Run]]:
            before = runs.by_id[id]
            after = change(before)
            return None if after is before else _Change(runs=(after,)), (before, after)

        self._run(id)
        before, after = self._ledger.commit(decide)
        for file in _files_of(before) - _files_of(after):
            self._backend.delete(file)
        if after.status.has_ended and after is not before:  # Whatever a crash left behind goes too.
            folder = f"{self._folder}/files/{_folder_name(id)}"
            for file in {f"{folder}/{name}" for name in self._backend.names(folder)} - _files_of(
                after
            ):
                self._backend.delete(file)
        return after

    def _committing(self, file: str, commit: Callable[[], _Run]) -> _Run:
        """Make a commit that may name a new file, and erase the file if it is known not to."""
        try:
            run = commit()
        except (ConflictError, PolicyError):
            self._backend.delete(file)
            raise
        if file not in _files_of(run):
            self._backend.delete(file)
        return run

    def _write(self, id: str, content: bytes) -> str:
        key = f"{self._folder}/files/{_folder_name(id)}/{unique_name()}"
        create_unique(self._backend, key, add_checksum(key, content))
        return key

    def _read(self, key: str) -> bytes:
        if (stored := self._backend.get(key)) is None:
            raise DamageError(key, "is missing")
        return verified_content(key, stored)


def no_such_refinement(id: str) -> NotFoundError:
    return NotFoundError(f'There is no refinement "{id}". List the refinements to find its id.')


def _folder_name(id: Name) -> str:
    return hashlib.sha256(id.encode()).hexdigest()[:32]  # Some disks do not tell A from a.


def _files_of(run: _Run) -> set[str]:
    return {run.model_file, *(sent.file for sent in run.sent.values())}


def _ended(run: _Run, state: str, error: str | None = None) -> _Run:
    return (
        run
        if run.status.has_ended
        else run.copy_with(sent={}).with_status(state=state, error=error)
    )


def _dropping(run: _Run, sites: list[str]) -> _Run:
    dropped = {site: run.status.sites[site].copy_with(state="dropped") for site in sites}
    sent = {site: each for site, each in run.sent.items() if site not in sites}
    first = run.status.first_update if sent else None
    return run.copy_with(sent=sent).with_status(
        sites=run.status.sites | dropped, first_update=first
    )


def _require_part(status: RoundsStatus, site: str) -> None:
    if site not in status.sites:
        raise NotFoundError(f'Site "{site}" takes no part in "{status.id}". Check the spelling.')
    if status.has_ended:
        raise ConflictError(f'The refinement "{status.id}" has ended: its state is {status.state}.')


def _require_awaited(status: RoundsStatus, site: str) -> None:
    _require_part(status, site)
    if status.sites[site].state == "dropped":
        raise ConflictError(
            f'Site "{site}" was dropped from "{status.id}", so its update is not used.'
        )
    if status.sites[site].state == "sent":
        raise ConflictError(
            f'Site "{site}" has sent its update for round {status.round}, and an update counts '
            "once. Wait for the next round."
        )

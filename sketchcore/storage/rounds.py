"""Refinements over a collection's sites, in rounds: the sites send masked sums, and a step follows.

They have a ledger of their own, whose entries each hold one refinement's whole record. Models and
masked updates are files beside it. An update is erased once its attempt is over, and the pool's
counts and sums are never stored.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from pydantic import BeforeValidator

from sketchcore import refinement, tasks
from sketchcore.arrays import Floats
from sketchcore.errors import InvalidValueError, Option, SketchError, TaskError
from sketchcore.evaluation import PERIOD_LABELS, Scoring
from sketchcore.privacy import periods_over
from sketchcore.records import parse_json
from sketchcore.refinement import LONE_SITE, Phase, ScoreLayout
from sketchcore.sketching import MISSING, Sketch, Spec, zone_named
from sketchcore.storage.backends import (
    Backend,
    add_checksum,
    create_unique,
    unique_name,
    verified_content,
)
from sketchcore.storage.entries import Contribution, Name, Policy, Selection, check_name
from sketchcore.storage.errors import (
    ConflictError,
    DamageError,
    NotFoundError,
    PolicyError,
    StoreError,
)
from sketchcore.storage.ledger import Entry, Ledger, now
from sketchcore.storage.round_states import (
    RoundsPlan,
    RoundsStatus,
    Run,
    SiteProgress,
)
from sketchcore.storage.sources import Split

if TYPE_CHECKING:
    from sketchcore.tasks import Model

MAX_REFINEMENTS = 1000
NO_NOISE = (
    "A private collection cannot be refined, since updates carry no noise and would reveal more "
    "than its releases allow. Use the decoded model as it is."
)
_OWN_SCORES = (
    "Scores by site would show the sums of sites that have sent private releases. Each site can "
    "compute its own with `sketchcore risk`, and share them if it chooses."
)
_COARSENED = (
    "Parts of the model that rest on under {:,} rows of the pool were merged or left out before it "
    "was scored. The refinement's model is the one that was."
)


class Refined(Protocol):
    """What rounds need of their collection."""

    @property
    def policy(self) -> Policy: ...

    @property
    def spec(self) -> Spec: ...

    @property
    def split(self) -> Split: ...

    def contributions(self, selection: Selection) -> Sequence[Contribution]: ...

    def sketch(self, selection: Selection) -> Sketch: ...

    def sketch_for(self, subject: Model, selection: Selection) -> Sketch: ...


def _current(run: Any) -> Any:
    if not isinstance(run, dict) or "site_count" in run["status"]:
        return run
    from sketchcore.migrations.rounds import masked_run

    return masked_run(run)


class _Change(Entry):
    runs: tuple[Annotated[Run, BeforeValidator(_current)], ...] = ()


class _Runs:
    def __init__(self) -> None:
        self.by_id: dict[str, Run] = {}

    def apply(self, entry: _Change) -> None:
        self.by_id |= {run.status.id: run for run in entry.runs}

    def as_entry(self) -> _Change:
        return _Change(runs=tuple(self.by_id.values()))


class _NeverRefined(Exception):
    """The ledger is begun with the first refinement."""


class Rounds:
    """A collection's refinements. Any number of threads and processes may drive one at once."""

    def __init__(self, backend: Backend, folder: str, pool: Refined) -> None:
        self._backend, self._folder, self._pool = backend, f"{folder}/rounds", pool
        self._ledger = Ledger(backend, self._folder, _Runs, _Change, _NeverRefined)

    def start(self, id: str, model: Model, plan: RoundsPlan) -> tuple[RoundsStatus, bool]:
        """Start refining a model. Say too whether that is new, and not a repeated request."""
        check_name(id, "refinement")
        if self._pool.policy.private:
            raise PolicyError(NO_NOISE)
        sketch = self._pool.sketch_for(model, plan.select)
        given = model.matched_to(sketch.spec)
        refinement.require_sketch_of(given, sketch)
        given = given.copy_with(holdout=sketch.spec.held_out)
        if plan.select.groups:  # Sites find their rows by these labels.
            groups = tuple(map(self._pool.spec.group_label, plan.select.groups))
            plan = plan.copy_with(select=plan.select.copy_with(groups=groups))
        sites = self._sites(plan.select)
        model, merged, _ = refinement.screened(given, sketch, self._floor)
        status = RoundsStatus(
            id=id,
            task=model.task,
            model=model.fingerprint,
            sites=sites,
            state="waiting",
            round=1,
            plan=plan,
            min_pooled_rows=self._floor,
            started=now(),
        )
        if status.has_lone_site:
            raise PolicyError(LONE_SITE)
        if plan.by or plan.period:
            self._layout(status, model)  # What cannot be scored is refused before the rounds.
        file = self._write(id, model.to_json().encode())
        run = Run(
            status=status,
            first_model=given.fingerprint,
            model_file=file,
            merged=dict(+Counter(merged)),
        )
        run = run.with_status()

        def decide(runs: _Runs) -> tuple[_Change | None, Run]:
            if known := runs.by_id.get(id):
                if (known.first_model, known.status.plan) != (run.first_model, plan):
                    raise ConflictError(f'The refinement "{id}" exists already. Choose another id.')
                return None, known
            if len(runs.by_id) >= MAX_REFINEMENTS:
                raise PolicyError(f"A collection keeps at most {MAX_REFINEMENTS:,} refinements.")
            return _Change(runs=(run,)), run

        self._ledger.begin(_Change())
        stored = self._committing(file, lambda: self._ledger.commit(decide))
        return stored.status, stored is run

    def all(self) -> list[RoundsStatus]:
        """Return every refinement, the oldest first."""
        return [self._kept_up(run).status for run in self._runs().values()]

    def status(self, id: str) -> RoundsStatus:
        return self._kept_up(self._run(id)).status

    def model(self, id: str) -> Model:
        """Return the model that the current round is about, or the last one."""
        while True:
            run = self._run(id)
            try:
                return _with_history(self._model_of(run), run)
            except DamageError:
                if self._run(id).model_file == run.model_file:  # Otherwise it was just replaced.
                    raise

    def receive(
        self, id: str, site: str, attempt: int, phase: Phase, content: bytes
    ) -> tuple[RoundsStatus, bool]:
        """Take a site's key, masked update or seed once. Say too whether it is new."""
        answer = hashlib.sha256(content).hexdigest() if phase == "update" else content.hex()
        run = self._kept_up(self._run(id))
        if run.has_answer(site, attempt, phase, answer):
            return run.status, False
        run.require_due(site, attempt, phase)
        size = refinement.KEY_BYTES
        if phase == "update":
            size = refinement.VALUE_BYTES * _length(self.model(id), run.status)
        if len(content) != size or (phase == "key" and not refinement.is_public_key(content)):
            self._run(id).require_due(site, attempt, phase)  # The model may have moved on.
            raise InvalidValueError(
                f"The body is not the {phase} of {size:,} bytes that this round takes. Rounds are "
                "masked, so answer them with `sketchcore update DATA URL` or `send_updates`."
            )
        file = self._write(id, content) if phase == "update" else None

        def add(run: Run) -> Run:
            if run.has_answer(site, attempt, phase, answer):
                return run
            run.require_due(site, attempt, phase)
            return run.with_answer(site, phase, answer, file)

        return self._committing(file, lambda: self._change(id, add)).status, True

    def drop(self, id: str, site: str) -> RoundsStatus:
        """Go on without a site or, where that would show its sums, end with the model so far."""

        def without(run: Run) -> Run:
            if site in run.status.named("dropped"):
                return run
            run.require_part(site)
            if run.status.site_count == 1:
                raise ConflictError(f'"{site}" is the last site. Cancel the refinement instead.')
            return run.without([site])

        return self._change(id, without).status

    def cancel(self, id: str) -> RoundsStatus:
        """End a refinement where it stands. One that has ended already stays as it is."""
        return self._change(id, lambda run: run.ended("cancelled")).status

    def advance(self, id: str) -> None:
        """If a sum has all its seeds, open it, and ask for the next or finish."""
        run = self._run(id)
        if run.status.state != "stepping":
            return
        try:
            before = self._model_of(run)
            seeds = run.answers["seed"]
            answers = ((self._read(run.update_files[s]), bytes.fromhex(seeds[s])) for s in seeds)
            total = refinement.opened(answers, _length(before, run.status))
            use = getattr(self, f"_after_{run.status.asks}")
            model, after = use(run, before, total)
        except StoreError:
            raise  # The next call tries again.
        except SketchError as error:
            self.fail(id, str(error), unless_past=run)
            return
        file = None if model is before else self._write(id, model.to_json().encode())
        after = after.copy_with(model_file=file or run.model_file)
        after = after.with_status(model=model.fingerprint)
        self._committing(file, lambda: self._change(id, lambda it: after if it == run else it))
        self._ledger.checkpoint()

    def fail(self, id: str, cause: str, unless_past: Run | None = None) -> None:
        def failed(run: Run) -> Run:
            return run.ended("failed", cause) if unless_past in (None, run) else run

        self._change(id, failed)

    def _after_counts(self, run: Run, model: Model, total: Floats) -> tuple[Model, Run]:
        rows, floor = refinement.rows_counted(total), self._floor
        if run.rows not in (None, rows):
            raise TaskError(
                "The sites' rows have changed since they were last counted, and the difference "
                "between two sums would show those rows. Start another refinement."
            )
        if run.rows is None and model.refinement:  # Its last step may have been on other rows.
            model = model.copy_with(refinement=model.refinement.copy_with(pending=None))
        model, merged, withheld = refinement.coarsened(model, total, floor, run.rows is None)
        run = run.copy_with(rows=rows, merged=dict(Counter(run.merged) + Counter(merged)))
        if withheld is None:
            return model, run.next_attempt()
        run = run.with_status(withheld=withheld, min_pooled_rows=floor)
        if run.status.plan.passes == 0:
            return model, self._scoring(run, model)
        return model, run.next_attempt(asks="sums")

    def _after_sums(self, run: Run, model: Model, total: Floats) -> tuple[Model, Run]:
        status, sites = run.status, run.status.named("sent")
        update = refinement.pooled_update(model, status.withheld, total, run.rows)
        sketch = self._sketch(status, model)
        passes = status.plan.passes or refinement.usual_passes(model)
        # After a drop, one step is always taken on the rows that are left.
        has_stepped = all(each.rounds < status.round - 1 for each in _dropped(status))
        final = status.round > passes and has_stepped
        model = refinement.take_step(sketch, model, update, final=final, withheld=status.withheld)
        state = model.refinement
        assert state
        run = run.with_sites(sites, rounds=status.round)
        run = run.with_status(losses=[*status.losses, state.losses[-1]], converged=state.converged)
        if update.held_out and update.held_out.risk.count:
            held_out = [*status.held_out_losses, update.held_out.risk.estimate]
            run = run.with_status(held_out_losses=held_out)
        if state.pending and (status.round < passes or status.plan.check):
            return model, run.next_attempt(asks="counts", round=status.round + 1)
        if status.plan.is_scored(self._pool.spec):
            return model, self._scoring(run, model)
        return model, run.ended("done")

    def _scoring(self, run: Run, model: Model) -> Run:
        return run.next_attempt(asks="bins", layout=self._layout(run.status, model))

    def _after_bins(self, run: Run, model: Model, total: Floats) -> tuple[Model, Run]:
        assert run.status.layout
        layout = refinement.joined_layout(run.status.layout, total, self._floor)
        return model, run.next_attempt(asks="scores", layout=layout)

    def _after_scores(self, run: Run, model: Model, total: Floats) -> tuple[Model, Run]:
        status, state = run.status, model.refinement
        assert status.layout
        risk = refinement.pooled_risk(
            model, status.layout, total, status.plan.by or status.plan.period
        )
        if status.plan.passes == 0 and (run.merged or status.withheld.terms):
            risk = risk.copy_with(warnings=[_COARSENED.format(status.min_pooled_rows)])
        if status.losses and state and state.verified and model.holdout:
            model = model.copy_with(refinement=state.copy_with(held_out=risk))
        return model, run.with_status(risk=risk).ended("done")

    def _sketch(self, status: RoundsStatus, model: Model) -> Sketch:
        """Return the sketch of the sites that still take part."""
        selection, sites = status.plan.select, status.named("waiting", "sent")
        if {one.site for one in self._pool.contributions(selection)} != set(sites):
            selection = selection.copy_with(sites=tuple(sites))
        return self._pool.sketch_for(model, selection)

    def _layout(self, status: RoundsStatus, model: Model) -> ScoreLayout:
        plan, sketch, groups = status.plan, self._sketch(status, model), list[str]()
        spec, split = self._pool.spec, self._pool.split
        if plan.period:
            if plan.by or not split.column:
                raise TaskError(
                    "Periods are those of the time column that the rows were pushed with. Push "
                    "them with one, and leave out ",
                    Option("by"),
                    ".",
                )
            zone, form = zone_named(split.zone), PERIOD_LABELS[plan.period]
            spans = {(one.start, one.end) for one in self._pool.contributions(plan.select)}
            starts = {s for span in spans for s, _ in periods_over(*span, plan.period, zone)}
            groups = [start.astimezone(zone).strftime(form) for start in sorted(starts)]
        elif column := plan.column_in(spec):
            levels = {c.name: [*(c.levels or ()), MISSING] for c in spec.encoding.categories}
            groups = levels.get(column, list(self._pool.sketch(plan.select).groups))
        elif plan.by:
            if any(each.private for each in status.sites.values()):
                raise PolicyError(_OWN_SCORES)
            groups = list(status.sites)
        return refinement.score_layout(model, sketch, groups, self._floor)

    @property
    def _floor(self) -> int:
        policy = self._pool.policy
        return max(policy.min_pooled_rows, policy.min_rows)

    def _sites(self, selection: Selection) -> dict[str, SiteProgress]:
        """Return the sites that have rows in a selection."""
        selected = [one for one in self._pool.contributions(selection) if one.count]
        private = {one.site for one in selected if one.rho}
        sites = {}
        for site in sorted({one.site for one in selected}):
            own = Selection(sites=site, start=selection.start, end=selection.end)
            if not selection.groups or {*selection.groups} & {*self._pool.sketch(own).groups}:
                sites[site] = SiteProgress(state="waiting", private=site in private)
        if absent := set(selection.sites or ()) - set(sites):
            raise NotFoundError(f'Site "{min(absent)}" has no rows here. Push its sketch first.')
        return sites

    def _kept_up(self, run: Run) -> Run:
        """Apply what time and the policy call for, so that no background task has to."""
        status = run.status
        if status.has_ended:
            return run
        if self._pool.policy.private:
            return self._change(status.id, lambda it: it.ended("failed", NO_NOISE))
        patience, first = status.plan.wait_seconds, status.first_update
        if patience and first and status.missing and (now() - first).total_seconds() > patience:
            late = status.named("waiting")
            return self._change(status.id, lambda it: it.without(late) if it == run else it)
        return run

    def _model_of(self, run: Run) -> Model:
        content = self._read(run.model_file)
        return tasks.Model.from_dict(parse_json(content, TaskError, run.model_file))

    def _runs(self) -> dict[str, Run]:
        with suppress(_NeverRefined), self._ledger.current() as runs:
            return dict(runs.by_id)
        return {}

    def _run(self, id: str) -> Run:
        if (run := self._runs().get(id)) is None:
            raise no_such_refinement(id)
        return run

    def _change(self, id: str, change: Callable[[Run], Run]) -> Run:
        """Commit a change to one refinement, and erase the files that it no longer needs."""

        def decide(runs: _Runs) -> tuple[_Change | None, tuple[Run, Run]]:
            before = runs.by_id[id]
            after = change(before)
            return None if after is before else _Change(runs=(after,)), (before, after)

        self._run(id)
        before, after = self._ledger.commit(decide)
        for file in before.files - after.files:
            self._backend.delete(file)
        if after.status.has_ended and after is not before:  # Whatever a crash left behind goes too.
            folder = f"{self._folder}/files/{_folder_name(id)}"
            for file in {f"{folder}/{name}" for name in self._backend.names(folder)} - after.files:
                self._backend.delete(file)
        return after

    def _committing(self, file: str | None, commit: Callable[[], Run]) -> Run:
        """Make a commit that may name a new file, and erase the file if it is known not to."""
        try:
            run = commit()
        except (ConflictError, PolicyError):
            if file:
                self._backend.delete(file)
            raise
        if file and file not in run.files:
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


def _dropped(status: RoundsStatus) -> list[SiteProgress]:
    return [status.sites[site] for site in status.named("dropped")]


def _length(model: Model, status: RoundsStatus) -> int:
    """Return the number of values in each site's update."""
    if layout := status.layout:
        nothing = Scoring(model).nothing()
        if status.asks == "bins":
            return len(refinement.bin_counts(nothing, layout, False))
        return len(refinement.score_sums(nothing, layout, model))
    return refinement.answer_length(model, status.withheld if status.asks == "sums" else None)


def _with_history(model: Model, run: Run) -> Model:
    """Return a model that says who took part in which round, and what was too thin to keep."""
    status, dropped = run.status, _dropped(run.status)
    if not (model.refinement and status.losses):
        return model
    rounds = [
        [site for site, progress in status.sites.items() if progress.rounds > done]
        for done in range(len(status.losses))
    ]
    state = model.refinement.copy_with(
        sites=rounds[-1],
        dropped=status.named("dropped"),
        rounds=rounds,
        min_pooled_rows=status.min_pooled_rows,
        left_out=list(status.withheld.terms),
        merged=run.merged,
    )
    notes = []
    if state.left_out or state.merged.keys() - {"leaves"}:  # Trees lose some leaves as a rule.
        notes.append(f"{state.thin_parts}. To keep them, refine with more rows.")
    if earlier := sum(each.rounds < len(rounds) for each in dropped):
        notes.append(
            f"{earlier} of the {len(status.sites)} sites were dropped, and the model is fitted to "
            "the other sites' rows."
        )
    if status.state == "done" and len(dropped) > earlier:
        notes.append(
            f"The refinement ended after round {len(rounds)}, with its last step unchecked: a site "
            "was dropped, and a sum without it would have shown its own. Refine this model again "
            "when the site can answer."
        )
    return model.copy_with(refinement=state, verdict=model.verdict.warning(*notes))

"""Counts and sums as the vectors that sites mask and add, and what follows from their totals."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from sketchcore.arrays import Flags, Floats
from sketchcore.decoding import Verdict
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Risk, Scoring
from sketchcore.refinement import checks
from sketchcore.refinement.holdout import HeldOut, Splitter, pass_request
from sketchcore.refinement.levels import in_spec_units, narrowed, thin_numbers, widened
from sketchcore.refinement.method import Coarse, Method, Withheld
from sketchcore.refinement.passes import PassSums, block_sums, update_from
from sketchcore.refinement.pooled_scores import IMPOSSIBLE, flat_risk, risk_from
from sketchcore.refinement.registry import method_for
from sketchcore.refinement.updates import Sums, Update
from sketchcore.sketching import OTHER, Column, Period, Sketch, Spec, with_missing_group
from sketchcore.tables import Block, ColumnSelection, Labels, TimeParser
from sketchcore.tasks import SITE, GlmModel, Model, SupervisedModel, coreset_rows
from sketchcore.threads import single_threaded_blas


@dataclass(frozen=True)
class SiteSums:
    """All that a site needs from one pass, to check its rows and to answer with."""

    sums: PassSums
    counts: Sums
    clipped: Floats  # For each number, the least and the most that a release's sum can be.
    totals: Floats  # The rows that were selected, held out or not, and each number's sum.
    scores: Risk | None = None

    def __add__(self, other: SiteSums) -> SiteSums:
        counts = {name: rows + other.counts[name] for name, rows in self.counts.items()}
        scores = self.scores and other.scores and self.scores + other.scores
        clipped, totals = self.clipped + other.clipped, self.totals + other.totals
        return SiteSums(self.sums + other.sums, counts, clipped, totals, scores)

    @property
    def rows(self) -> int:
        return int(self.counts["rows"][1])

    def has_rows_of(self, other: SiteSums) -> bool:
        ours, theirs = (np.append(each.sums.powers, each.totals) for each in (self, other))
        return self.rows == other.rows and np.allclose(ours, theirs, rtol=1e-12, equal_nan=True)


@dataclass(frozen=True)
class SitePass:
    """A pass over the rows that a site has in a selection. It can be sent to workers."""

    model: Model
    spec: Spec
    groups: tuple[str, ...] | None = None
    times: TimeParser | None = None
    spans: tuple[tuple[datetime, datetime], ...] = ()  # In order.
    is_scored: bool = False  # Whether the model's metrics are wanted, and for which groups.
    by: str | None = None
    period: Period | None = None
    site: str | None = None  # Every row's `site`, if the model reads that and the table has none.

    def description(self, *, has_sums: bool) -> str:
        model, request = self.model, self.model.scoring_request
        targets = [
            name for name in (*request.numbers, *request.labels) if name not in model.columns
        ]
        aim = f"{', '.join(targets)} from " if targets else ""
        holds = f" and {method_for(model).holds}" * has_sums
        inputs = ", ".join(model.columns)
        if isinstance(model, GlmModel) and model.formula:
            inputs += f", with the {model.formula.description}"
        return f"the loss{holds} of a {model.task} model of {aim}{inputs}"

    @property
    def request(self) -> ColumnSelection:
        """What to read from the table."""
        labels = tuple(name for name in self._request.labels if not self.site or name != SITE)
        return replace(self._request, labels=labels)

    @cached_property
    def _scoring(self) -> Scoring:
        if self.period and self.times:
            return Scoring(self.model, self.model.holdout, self.period, self.times, self.period)
        return Scoring(self.model, self.model.holdout, self.by)

    @cached_property
    def _request(self) -> ColumnSelection:
        request, by = pass_request(self.model), self.spec.by
        if self.by:
            expected = {self.by: self.spec.request.expects(self.by)}
            request = request.joined(ColumnSelection(labels=(self.by,), expected=expected))
        if self.groups and by:
            labels = tuple(dict.fromkeys([*request.labels, by]))
            expected = {by: self.spec.request.expects(by), **request.expected}
            request = replace(request, labels=labels, expected=expected)
        return replace(request, raw=self.times.parts) if self.times else request

    def tally(self, blocks: Iterable[Block], number: int = 0) -> SiteSums:
        method, splitter = method_for(self.model), Splitter(self.model)
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            total = self._of(method, splitter, Block.empty(self._request))
            total = replace(total, scores=self._scoring.nothing() if self.is_scored else None)
            for block in blocks:
                rows = block.take(np.flatnonzero(self._is_selected(block)))
                if self.site:
                    own = Labels(np.zeros(len(rows), np.int32), (self.site,))
                    rows = replace(rows, labels={**rows.labels, SITE: own})
                scores = self._scoring.of_block(rows, self._request) if self.is_scored else None
                total += replace(self._of(method, splitter, rows), scores=scores)
        return total

    def _is_selected(self, block: Block) -> Flags:
        kept = np.ones(len(block), bool)
        if self.groups and self.spec.by:
            labels, declared = with_missing_group(block.labels[self.spec.by]), self.spec.groups
            names = [name if name in (declared or [name]) else OTHER for name in labels.names]
            kept &= (np.isin(labels.names, self.groups) | np.isin(names, self.groups))[labels.codes]
        if self.times:
            starts, ends = np.array([[end.timestamp() for end in span] for span in self.spans]).T
            seconds = self.times.seconds(block)
            # A row is in a span if more of them have begun than have ended.
            kept &= starts.searchsorted(seconds, "right") > np.sort(ends).searchsorted(
                seconds, "right"
            )
        return kept

    @cached_property
    def _numbers(self) -> list[Column]:
        columns = {column.name: column for column in self.spec.inputs}
        return [columns[name] for name in self.model.scoring_request.numbers]

    def _of(self, method: Method[Any], splitter: Splitter, selected: Block) -> SiteSums:
        block, held = splitter.split(selected, self._request)
        clipped = np.zeros((len(self._numbers), 2))
        for sums, column, values in zip(clipped, self._numbers, block.numbers.T, strict=True):
            low, high = column.bounds or column.usual_range or (-np.inf, np.inf)
            for at, ends in enumerate([(None, high), (low, None)]):
                modelled = column.transform(values.astype(np.float64).clip(*ends))
                sums[at] = np.nansum(modelled - column.centre)
        counts = _with_held_out(method.count_block(block, np.ones(len(block))), held)
        totals = np.append(len(selected), np.nansum(selected.numbers, axis=0, dtype=np.float64))
        return SiteSums(replace(block_sums(method, block), held_out=held), counts, clipped, totals)

    def mismatch(self, total: SiteSums, sketch: Sketch) -> str | None:
        """Return a sentence if the rows are not those of the site's sketch, exact or noisy."""
        if not sketch.count:
            return None
        fault = checks.mismatch(sketch, update_from(method_for(self.model), total.sums))
        if fault or not sketch.privacy or self.spec.missing != "keep":
            return fault
        pooled, encoding = sketch.pooled, self.spec.encoding
        noise = np.sqrt(pooled.noise.on_first(len(encoding.names)))
        for column, (least, most) in zip(self._numbers, total.clipped, strict=True):
            at = encoding.spans[column.name].start
            released = pooled.moments.mean[at] * pooled.count
            reach = checks.NOISE_TOLERANCE * noise[at] + checks.MEAN_TOLERANCE * total.rows
            if not least / column.scale - reach <= released <= most / column.scale + reach:
                return f'The mean of "{column.name}" differs from the release\'s, beyond its noise.'
        return None

    def answer(self, total: SiteSums, withheld: Withheld | None) -> Floats:
        """Return the site's counts or, given what to withhold, its sums."""
        if withheld is None:
            return _flat(total.counts)
        method = method_for(self.model, withheld)
        update = update_from(method, total.sums)
        if update.count:
            checks.require_possible(method, update, "This site's update")
        return _flat(_with_risk(method, replace(update, sums=method.shown(total.sums.sums))))


def answer_length(model: Model, withheld: Withheld | None) -> int:
    """Return the number of values in `SitePass.answer`."""
    return len(_flat(_blank(method_for(model, withheld))))


def rows_counted(total: Floats) -> tuple[int, int]:
    """Return the rows that the pool's counts say were scored, and those that were read."""
    scored, read = total[:2].tolist()
    most = total[:-1].max()  # The last counts the held-out rows.
    if not (read.is_integer() and 0 <= total.min() <= most <= read * (1 + 1e-9) < 2**53):
        raise TaskError(IMPOSSIBLE)
    return round(scored), round(read)


def coarsened(model: Model, total: Floats, floor: int, is_first: bool) -> Coarse:
    """Return the model with no part that rests on under `floor` of the pool's rows.

    Only after the first count may parts be moved, so that counting again comes to an end.
    """
    method = method_for(model)
    counts = _unflat(total, _blank(method))
    if counts["rows"][0] < floor:
        raise TaskError(
            f"The sites have under {floor:,} rows that the model can score. Select more rows."
        )
    if 0 < counts["held_out"][0] < floor:
        raise TaskError(f"The sites hold out under {floor:,} rows. Select more rows.")
    if outcome := method.thin_outcome(counts, floor):
        raise TaskError(
            f"{outcome} has under {floor:,} rows in the pool, which its sums would show. Choose "
            "another ",
            Option("target"),
            ", such as a condition that joins it to another class, or select more rows.",
        )
    if part := method.thin_part(counts, floor):
        raise TaskError(
            f"{part} sets apart under {floor:,} rows of the pool, which the sums would show. Fit "
            "a model without it, or select more rows."
        )
    coarse = (is_first and method.reseeded(counts, floor)) or method.coarsened(counts, floor)
    rows = dict(zip(model.inputs.names, counts["levels"], strict=True))
    return _unscored(method, coarse._replace(model=narrowed(coarse.model, rows)))


def screened(model: Model, sketch: Sketch, floor: int) -> Coarse:
    """Return a first model that sites may be sent, before they have counted anything.

    One from private releases shows no row. One from exact sums can, so the coreset, which has
    their rare levels and far rows, stands in for the counts.
    """
    method, coarse = method_for(model), Coarse(model)
    if not sketch.privacy or sketch.privacy.partial:
        block, weights = coreset_rows(sketch, model.scoring_request)
        if isinstance(model, SupervisedModel):
            block = model.within_range(block, weights, sketch)
        counts = {name: np.rint(rows) for name, rows in method.count_block(block, weights).items()}
        # A level that the model has a rule for has rows, even if the coreset has lost them.
        has_rule = ~np.isin(model.inputs.names, model.unseen)
        has_rule[model.inputs.measured] = False
        counts["levels"] = np.maximum(counts["levels"], has_rule)
        coarse = method.reseeded(counts, floor) or method.coarsened(counts, floor)
        numbers = zip(model.inputs.numbers, thin_numbers(counts, floor), strict=False)
        if isinstance(model, SupervisedModel) and (thin := {c.name for c, few in numbers if few}):
            coarse = coarse._replace(model=in_spec_units(coarse.model, sketch.spec, thin))
    if sketch.privacy:
        coarse = coarse._replace(model=widened(coarse.model, sketch.spec))
    return _unscored(method, coarse)


def _unscored(method: Method[Any], coarse: Coarse) -> Coarse:
    """Forget the risk, and the step, of a model that has been changed."""
    if coarse.model.fingerprint == method.model.fingerprint:
        return coarse._replace(model=method.model)
    state = coarse.model.refinement
    if state and not np.array_equal(method_for(coarse.model).parameters(), method.parameters()):
        state = state.copy_with(pending=None, verified=False, converged=False)
    changes = {"risk": None, "verdict": Verdict(), "refinement": state}
    return coarse._replace(model=coarse.model.copy_with(**changes))


def pooled_update(
    model: Model, withheld: Withheld, total: Floats, counted: tuple[int, int] | None
) -> Update:
    """Return the update that the pool's sums stand for."""
    method = method_for(model, withheld)
    blank, parts = checks.blank_update(method), _unflat(total, _blank(method))
    if tuple(parts["risk"][:2]) != counted:
        raise TaskError(IMPOSSIBLE)
    risk, held = risk_from(parts["risk"], blank.risk, model), blank.held_out
    if held:
        shorter = tuple(parts["shorter"].tolist())
        held = HeldOut(risk=risk_from(parts["held_out"], held.risk, model), shorter=shorter)
    with np.errstate(over="ignore", invalid="ignore"):  # `require_possible` refuses those.
        sums = {name: parts[name].astype(like.dtype) for name, like in blank.sums.items()}
    update = replace(blank, risk=risk, sums=sums, held_out=held)
    checks.require_possible(method, update, "The pool")
    return update


def _with_risk(method: Method[Any], update: Update) -> Sums:
    parts = {"risk": flat_risk(update.risk, method.model), **update.sums}
    if held := update.held_out:
        parts |= {"held_out": flat_risk(held.risk, method.model), "shorter": np.array(held.shorter)}
    return parts


def _with_held_out(counts: Sums, held: HeldOut | None) -> Sums:
    return {**counts, "held_out": np.array([held.risk.count if held else 0])}


def _blank(method: Method[Any]) -> Sums:
    if method.withheld is None:
        nothing = Block.empty(method.model.scoring_request)
        return _with_held_out(method.count_block(nothing, np.ones(0)), None)
    return _with_risk(method, checks.blank_update(method))


def _flat(arrays: Sums) -> Floats:
    return np.concatenate([*arrays.values()], dtype=np.float64)


def _unflat(total: Floats, like: Sums) -> dict[str, Floats]:
    ends = np.cumsum([len(values) for values in like.values()])
    return dict(zip(like, np.split(total, ends[:-1]), strict=True))

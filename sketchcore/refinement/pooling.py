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
from sketchcore.refinement import checks
from sketchcore.refinement.levels import in_spec_units, narrowed, thin_numbers, widened
from sketchcore.refinement.method import Coarse, Method, Withheld
from sketchcore.refinement.passes import PassSums, sums_of, update_from
from sketchcore.refinement.registry import method_for
from sketchcore.refinement.updates import Sums, Update
from sketchcore.sketching import OTHER, Column, Sketch, Spec, with_missing_group
from sketchcore.tables import Block, ColumnSelection, TimeParser
from sketchcore.tasks import Model, SupervisedModel, coreset_rows

_IMPOSSIBLE = (
    "The sites' answers add up to counts that no rows could give, so one of them is damaged. Start "
    "another refinement."
)


@dataclass(frozen=True)
class SiteSums:
    """All that a site needs from one pass, to check its rows and to answer with."""

    sums: PassSums
    counts: Sums
    clipped: Floats  # For each number, the least and the most that a release's sum can be.

    def __add__(self, other: SiteSums) -> SiteSums:
        counts = {name: rows + other.counts[name] for name, rows in self.counts.items()}
        return SiteSums(self.sums + other.sums, counts, self.clipped + other.clipped)

    @property
    def rows(self) -> int:
        return int(self.counts["rows"][1])

    def has_rows_of(self, other: SiteSums) -> bool:
        powers = self.sums.powers, other.sums.powers
        return self.rows == other.rows and np.allclose(*powers, rtol=1e-12, equal_nan=True)


@dataclass(frozen=True)
class SitePass:
    """A pass over the rows that a site has in a selection. It can be sent to workers."""

    model: Model
    spec: Spec
    groups: tuple[str, ...] | None = None
    times: TimeParser | None = None
    spans: tuple[tuple[datetime, datetime], ...] = ()  # In order.

    @property
    def description(self) -> str:
        model, request = self.model, self.model.scoring_request
        targets = [
            name for name in (*request.numbers, *request.labels) if name not in model.columns
        ]
        aim = f"{', '.join(targets)} from " if targets else ""
        holds = method_for(model).holds
        return f"the loss and {holds} of a {model.task} model of {aim}{', '.join(model.columns)}"

    @cached_property
    def request(self) -> ColumnSelection:
        request, by = self.model.scoring_request, self.spec.by
        if self.groups and by:
            labels = tuple(dict.fromkeys([*request.labels, by]))
            expected = {by: self.spec.request.expects(by), **request.expected}
            request = replace(request, labels=labels, expected=expected)
        return replace(request, raw=self.times.parts) if self.times else request

    def tally(self, blocks: Iterable[Block], number: int = 0) -> SiteSums:
        method, request = method_for(self.model), self.model.scoring_request
        total = self._of(method, Block.empty(request))
        for block in blocks:
            rows = block.take(np.flatnonzero(self._is_selected(block)))
            total += self._of(method, rows.select(self.request, request))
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

    def _of(self, method: Method[Any], block: Block) -> SiteSums:
        clipped = np.zeros((len(self._numbers), 2))
        for sums, column, values in zip(clipped, self._numbers, block.numbers.T, strict=True):
            low, high = column.bounds or column.usual_range or (-np.inf, np.inf)
            for at, ends in enumerate([(None, high), (low, None)]):
                modelled = column.transform(values.astype(np.float64).clip(*ends))
                sums[at] = np.nansum(modelled - column.centre)
        counts = method.count_block(block, np.ones(len(block)))
        return SiteSums(sums_of(method, [block]), counts, clipped)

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
    if not (read.is_integer() and 0 <= total.min() <= total.max() <= read * (1 + 1e-9) < 2**53):
        raise TaskError(_IMPOSSIBLE)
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
    if outcome := method.thin_outcome(counts, floor):
        raise TaskError(
            f"{outcome} has under {floor:,} rows in the pool, which its sums would show. Choose "
            "another ",
            Option("target"),
            ", such as a condition that joins it to another class, or select more rows.",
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
    rows, loss, confusion = parts.pop("rows"), parts.pop("loss")[0], parts.pop("confusion")
    if tuple(rows) != counted:
        raise TaskError(_IMPOSSIBLE)
    count, read = map(int, rows)
    ends = dict.fromkeys(("estimate", "low", "high"), float(loss) / count)
    risk = blank.risk.copy_with(count=count, skipped=read - count, **ends)
    if classes := _classes(model):
        table = zip(classes, confusion.reshape(len(classes), -1).tolist(), strict=True)
        cells = {true: dict(zip(classes, map(round, row), strict=True)) for true, row in table}
        found = {t: {g: n for g, n in sorted(cells[t].items()) if n} for t in sorted(cells)}
        risk = risk.with_confusion({true: row for true, row in found.items() if row})
    with np.errstate(over="ignore", invalid="ignore"):  # `require_possible` refuses those.
        sums = {name: parts[name].astype(like.dtype) for name, like in blank.sums.items()}
    update = replace(blank, risk=risk, sums=sums)
    checks.require_possible(method, update, "The pool")
    return update


def _classes(model: Model) -> list[str]:
    labelling = model.labelling if isinstance(model, SupervisedModel) else None
    return list(labelling.names) if labelling else []


def _with_risk(method: Method[Any], update: Update) -> Sums:
    risk, classes = update.risk, _classes(method.model)
    rows = [(risk.confusion or {}).get(true, {}) for true in classes]
    return {
        "rows": np.array([risk.count, risk.count + risk.skipped]),
        "loss": np.array([risk.estimate * risk.count]),
        "confusion": np.array([row.get(guess, 0) for row in rows for guess in classes]),
        **update.sums,
    }


def _blank(method: Method[Any]) -> Sums:
    if method.withheld is None:
        return method.count_block(Block.empty(method.model.scoring_request), np.ones(0))
    return _with_risk(method, checks.blank_update(method))


def _flat(arrays: Sums) -> Floats:
    return np.concatenate([*arrays.values()], dtype=np.float64)


def _unflat(total: Floats, like: Sums) -> dict[str, Floats]:
    ends = np.cumsum([len(values) for values in like.values()])
    return dict(zip(like, np.split(total, ends[:-1]), strict=True))

"""A pass that scores rows: all of them or the held-out ones, and in groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from sketchcore.arrays import Integers
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation.metrics import Tally
from sketchcore.evaluation.risks import (
    TRANSPORTED_ROWS,
    PredictingScorer,
    Risk,
    Scorer,
    SharingScorer,
    block_risk,
    finished_risk,
    transport_risk,
)
from sketchcore.sketching import (
    MISSING,
    Holdout,
    Period,
    spans_in,
    with_missing_group,
    zone_named,
)
from sketchcore.tables import Block, ColumnSelection, Table, TimeParser
from sketchcore.threads import single_threaded_blas

MAX_SCORED_GROUPS = 1000
PERIOD_LABELS = {"hour": "%Y-%m-%dT%H:%M%z", "day": "%F", "week": "%F", "month": "%Y-%m"}


@dataclass(frozen=True)
class Scoring:
    """What to read, and how to score it. It can be sent to workers."""

    scorer: Scorer
    holdout: Holdout | None = None  # With one, only the rows that it holds are scored.
    by: str | None = None
    times: TimeParser | None = None
    period: Period | None = None

    @classmethod
    def of(
        cls,
        table: Table,
        scorer: Scorer,
        by: str | None,
        period: Period | None,
        zone: str,
        held_out: bool,
    ) -> Scoring:
        """Check a user's choices."""
        holdout = getattr(scorer, "holdout", None) if held_out else None
        if held_out and not holdout:
            raise TaskError(
                "No rows were held out of this model. Decode it under a spec that was made with ",
                Option("holdout", 0.2),
                ", or score it on other rows.",
            )
        if period is None:
            return cls(scorer, holdout, None if by is None else table.resolve(by))
        if by is None or period not in get_args(Period):
            raise TaskError(
                "A period is hour, day, week or month, of the times in the column ",
                Option("by"),
                ".",
            )
        return cls(scorer, holdout, by, TimeParser.of(table, by, zone_named(zone)), period)

    @cached_property
    def request(self) -> ColumnSelection:
        request = self.scorer.scoring_request
        if self.holdout:
            request = request.joined(self.holdout.request)
        if self.times:
            return replace(request, raw=self.times.parts)
        return request.joined(ColumnSelection(labels=(self.by,))) if self.by else request

    def on(self, table: Table) -> Risk:
        """Return the risk on a table's rows, which is exact if the loss adds over them."""
        if self.scorer.loss_traits.additive:
            return finished_risk(self.score(table.blocks(self.request)), table.name)
        if self.by:
            raise TaskError("A Wasserstein distance has no groups. Score each group's rows.")
        sample = self._chosen(table.sample(self.request, TRANSPORTED_ROWS, 0), self.request)
        rows = sample.select(self.request, self.scorer.scoring_request)
        return transport_risk(self.scorer, rows, np.ones(len(rows)))

    def score(self, blocks: Iterable[Block], number: int = 0) -> Risk:
        """Score one partition's blocks. The results add."""
        total = self.nothing()
        with single_threaded_blas():
            for block in blocks:
                total += self.of_block(block, self.request)
                self._require_few(len(total.groups or ()))
        return total

    def nothing(self) -> Risk:
        risk = self._risk(Block.empty(self.scorer.scoring_request))
        return risk.copy_with(by=self.by, groups={}) if self.by else risk

    def of_block(self, block: Block, request: ColumnSelection) -> Risk:
        """Score a block that was read with `request`, which is this pass's or a wider one."""
        block = self._chosen(block, request)
        rows = block.select(request, self.scorer.scoring_request)
        if not self.by:
            return self._risk(rows)
        members = dict(self._groups(block))
        self._require_few(len(members))
        groups = {label: self._risk(rows.take(at)) for label, at in members.items()}
        return self._risk(rows).copy_with(by=self.by, groups=groups)

    def _chosen(self, block: Block, request: ColumnSelection) -> Block:
        if self.holdout is None:
            return block
        return block.take(np.flatnonzero(self.holdout.holds(block, request)))

    def _risk(self, block: Block) -> Risk:
        scorer = self.scorer
        block = scorer.with_scores(block) if isinstance(scorer, SharingScorer) else block
        risk = block_risk(scorer, block)
        predicted = scorer.predicted(block) if isinstance(scorer, PredictingScorer) else None
        return risk.with_tally(predicted and Tally.of(predicted))

    def _groups(self, block: Block) -> Iterator[tuple[str, Integers]]:
        if self.times and self.period:
            seconds, form = self.times.seconds(block), PERIOD_LABELS[self.period]
            for (start, _), rows in spans_in(seconds, self.period, self.times.zone):
                yield start.astimezone(self.times.zone).strftime(form), rows
            if np.isnan(seconds).any():
                yield MISSING, np.flatnonzero(np.isnan(seconds))
            return
        labels = with_missing_group(block.labels[self.by or ""])
        order = np.argsort(labels.codes, kind="stable")
        codes, starts = np.unique(labels.codes[order], return_index=True)
        yield from zip((labels.names[c] for c in codes), np.split(order, starts[1:]), strict=False)

    def _require_few(self, groups: int) -> None:
        if groups > MAX_SCORED_GROUPS:
            raise TaskError(
                f'"{self.by}" makes more than {MAX_SCORED_GROUPS:,} groups. Choose a column with '
                "fewer values or, for times, a longer ",
                Option("period"),
                ".",
            )

"""A model's metrics over the sites' rows, from two masked sums.

The first counts each group's rows in each cell of the scores, with no word of their classes. The
second holds the rest, once groups and cells have been joined so that none has too few rows.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from sketchcore.arrays import Flags, Floats
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import (
    POSITIVES,
    ROWS,
    SCORE,
    Risk,
    Scoring,
    Tally,
    joined,
    run_starts,
    too_small,
)
from sketchcore.records import Record
from sketchcore.sketching import OTHER, Sketch
from sketchcore.tasks import Model, SupervisedModel, coreset_rows

IMPOSSIBLE = (
    "The sites' answers add up to counts that no rows could give, so one of them is damaged. Start "
    "another refinement."
)
MOST_CELLS, FEWEST_CELLS, ALL_CELLS = 256, 64, 2**15


class ScoreLayout(Record):
    """Where a site puts the sums of each group and score."""

    groups: tuple[str, ...] = Field(default=(OTHER,), description="The last takes any other rows.")
    edges: tuple[tuple[float, ...], ...] = Field(default=(), description="Of each output's cells.")
    pooled: tuple[int, ...] = Field(default=(), description="The groups that go into the last.")
    starts: str = Field(default="", description="In hex, a bit for each cell: does a run begin?")

    @property
    def shape(self) -> tuple[int, int, int]:
        """Groups, outputs and cells."""
        return len(self.groups), len(self.edges), 1 + max(map(len, self.edges), default=0)

    @property
    def is_start(self) -> Flags:
        bits = np.frombuffer(bytes.fromhex(self.starts), np.uint8)
        return np.unpackbits(bits, count=np.prod(self.shape)).reshape(self.shape) > 0


def score_layout(model: Model, sketch: Sketch, groups: Sequence[str], floor: int) -> ScoreLayout:
    """Cut each output between the coreset's scores, into cells of about equal counts."""
    tally, groups = Scoring(model).nothing().tally, (*(g for g in groups if g != OTHER), OTHER)
    outputs = len(tally.rankings) if tally else 0
    if (room := ALL_CELLS // (len(groups) * max(1, outputs))) < FEWEST_CELLS:
        raise TaskError(
            f"{len(groups) - 1:,} groups are too many to score in rounds. Select fewer rows, or "
            "choose another ",
            Option("by"),
            " or a longer ",
            Option("period"),
            ".",
        )
    if not (outputs and isinstance(model, SupervisedModel)):
        return ScoreLayout(groups=groups)
    block, weights = coreset_rows(sketch, model.scoring_request)
    cells, edges = max(2, min(MOST_CELLS, room, sketch.count // floor)), []
    for scores in model.predicted(model.within_range(block, weights, sketch)).values.T:
        distinct, counts = np.unique(scores, return_counts=True)
        at = run_starts(counts, cells, 1)[1:] if len(distinct) else np.arange(0)
        edges.append(tuple(((distinct[at - 1] + distinct[at]) / 2).tolist()))
    return ScoreLayout(groups=groups, edges=tuple(edges))


def _by_place(risk: Risk, layout: ScoreLayout) -> list[tuple[int, Risk]]:
    places = {name: at for at, name in enumerate(layout.groups) if at not in layout.pooled}
    return [(places.get(name, -1), each) for name, each in (risk.groups or {OTHER: risk}).items()]


def _in_cells(risk: Risk, layout: ScoreLayout) -> Floats:
    """Return groups x outputs x cells x (rows, positives, sum of scores)."""
    cells = np.zeros((*layout.shape, 3))
    for at, each in _by_place(risk, layout):
        for output, runs in enumerate(each.tally.rankings if each.tally else ()):
            places = np.searchsorted(layout.edges[output], runs[:, SCORE])
            np.add.at(cells[at, output], places, runs[:, ROWS:])
    return cells


def bin_counts(risk: Risk, layout: ScoreLayout, is_private: bool) -> Floats:
    """Return a site's first answer: for each group its rows, whether it is private, and cells."""
    heads = np.zeros((len(layout.groups), 2))
    for at, each in _by_place(risk, layout):
        heads[at, 0] += each.count
    heads[:, 1] = is_private * (heads[:, 0] > 0)
    return np.hstack([heads, _in_cells(risk, layout)[..., 0].reshape(len(heads), -1)]).ravel()


def joined_layout(layout: ScoreLayout, total: Floats, floor: int) -> ScoreLayout:
    """Join whatever has under `floor` rows, and any group that is one private site's alone."""
    table = total.reshape(len(layout.groups), -1)
    if total.min() < 0 or (total % 1).any():
        raise TaskError(IMPOSSIBLE)
    if table[:, 0].sum() < floor:
        raise TaskError(f"The sites have under {floor:,} rows to score. Select more rows.")
    rows, private = (dict(zip(layout.groups, each, strict=True)) for each in table.T[:2])
    thin = too_small(
        {name: count for name, count in rows.items() if count},
        floor,
        lambda names: max(private[name] for name in names) != 1,
    )
    pooled = [at for at, name in enumerate(layout.groups[:-1]) if name in thin or not rows[name]]
    cells = table[:, 2:].reshape(layout.shape).copy()
    cells[-1] += cells[pooled].sum(axis=0)
    cells[pooled] = 0
    is_start = np.zeros(layout.shape, bool)
    for at in zip(*np.nonzero(cells.any(axis=2)), strict=True):
        is_start[at][run_starts(cells[at], MOST_CELLS, floor)] = True
    return layout.copy_with(pooled=tuple(pooled), starts=np.packbits(is_start).tobytes().hex())


def score_sums(risk: Risk, layout: ScoreLayout, model: Model) -> Floats:
    """Return a site's second answer. A run's classes and scores are summed in its first cell."""
    heads = np.zeros((len(layout.groups), len(_head(risk, model))))
    for at, each in _by_place(risk, layout):
        heads[at] += _head(each, model)
    cells = _in_cells(risk, layout)
    first = np.maximum.accumulate(layout.is_start * np.arange(layout.shape[2]), axis=2)
    runs = np.zeros_like(cells[..., 1:])
    np.add.at(runs, (*np.indices(layout.shape)[:2], first), cells[..., 1:])
    cells[..., 1:] = runs
    return np.hstack([heads, cells.reshape(len(heads), -1)]).ravel()


def pooled_risk(model: Model, layout: ScoreLayout, total: Floats, by: str | None) -> Risk:
    """Return the risk and the metrics that the pool's second sum stands for."""
    blank, groups = Scoring(model).nothing(), {}
    heads, cells = np.hsplit(total.reshape(len(layout.groups), -1), [len(_head(blank, model))])
    parts = zip(heads, cells.reshape(*layout.shape, 3), layout.is_start, strict=True)
    for name, (head, own, is_start) in zip(layout.groups, parts, strict=True):
        if not head[0]:
            continue
        plain, sums = np.split(head, [len(flat_risk(blank, model))])
        risk, tally = risk_from(plain, blank, model), blank.tally
        if tally:
            if (own[..., 0].sum(axis=1) != risk.count).any() or (own[..., 0] < 0).any():
                raise TaskError(IMPOSSIBLE)
            sums = sums.reshape(-1, 4) / risk.count
            sums[:, 3] = (sums[:, 3] - sums[:, 2] ** 2).clip(0)
            sums[:, 2] += _origins(model)
            rankings = tuple(map(_ranking, own, is_start))
            tally = Tally(tally.kind, tally.outputs, risk.count, sums, rankings)
        groups[name] = risk.with_tally(tally)
    if not groups:
        raise TaskError(IMPOSSIBLE)
    first, *rest = groups.values()
    return sum(rest, first).copy_with(by=by, groups=groups if by else None).without_tally()


def _ranking(cells: Floats, is_start: Flags) -> Floats:
    """A cell's number stands for its score, so that one score ties with itself in every group."""
    runs = joined(np.column_stack([np.arange(len(cells)), cells]), np.flatnonzero(is_start))
    if not -1e-6 <= (shares := runs[:, POSITIVES] / runs[:, ROWS]).min() <= shares.max() < 1 + 1e-6:
        raise TaskError(IMPOSSIBLE)
    return runs


def _origins(model: Model) -> Floats | float:
    """Squares are summed about the targets' centres, where they keep their precision."""
    targets = model.encoding.columns[len(model.columns) :]
    return np.array([c.restore(np.array(c.centre)) for c in targets]) if targets else 0.0


def _head(risk: Risk, model: Model) -> Floats:
    sums = risk.tally.sums.copy() if risk.tally else np.zeros((0, 4))
    if len(sums):
        sums[:, 2] -= _origins(model)
        sums[:, 3] += sums[:, 2] ** 2
    return np.append(flat_risk(risk, model), sums * risk.count)


def _classes(model: Model) -> list[str]:
    labelling = model.labelling if isinstance(model, SupervisedModel) else None
    return list(labelling.names) if labelling else []


def flat_risk(risk: Risk, model: Model) -> Floats:
    """Return the rows scored and read, their summed loss, and any confusion matrix."""
    classes = _classes(model)
    rows = [(risk.confusion or {}).get(true, {}) for true in classes]
    confusion = [row.get(guess, 0) for row in rows for guess in classes]
    return np.array([risk.count, risk.count + risk.skipped, risk.estimate * risk.count, *confusion])


def risk_from(values: Floats, blank: Risk, model: Model) -> Risk:
    """Undo `flat_risk`, given the risk of no rows."""
    (count, read, loss), confusion = values[:3].tolist(), values[3:]
    if not (0 <= count <= read < 2**53 and count.is_integer() and read.is_integer()):
        raise TaskError(IMPOSSIBLE)
    ends = dict.fromkeys(("estimate", "low", "high"), loss / max(1, count))
    risk = blank.copy_with(count=int(count), skipped=int(read - count), **ends).with_tally(None)
    if not (classes := _classes(model)):
        return risk
    table = zip(classes, confusion.reshape(len(classes), -1).tolist(), strict=True)
    cells = {true: dict(zip(classes, map(round, row), strict=True)) for true, row in table}
    found = {t: {g: n for g, n in sorted(cells[t].items()) if n} for t in sorted(cells)}
    return risk.with_confusion({true: row for true, row in found.items() if row})

"""What a query makes of its groups' figures: expressions, HAVING, windows and the order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from sketchcore.decoding import Z_90
from sketchcore.questions import engine
from sketchcore.questions.expressions import plain
from sketchcore.questions.figures import Group
from sketchcore.questions.groupings import Cell, cell_of, is_time
from sketchcore.questions.limits import COUNT, UNLIMITED, Limits
from sketchcore.questions.questions import SketchQuery
from sketchcore.questions.reporting import finite
from sketchcore.questions.sql import aggregates_in, is_figure
from sketchcore.sketching import FEWEST_QUOTED
from sketchcore.tables import TimeForm

# Each draw's place in an interval, from −1 to 1. An expression's interval is that of its draws.
_DRAWS = np.clip([NormalDist().inv_cdf((at + 0.5) / 100) / Z_90 for at in range(100)], -1, 1)


class Output(NamedTuple):
    """An expression's cells in one group, and what it is sorted by."""

    cells: tuple[Cell, ...]
    rank: Any
    is_exact: bool = True


class Outputs:
    """The rows of an answer. `unlisted` are groups that may have rows, but seem to have none."""

    def __init__(
        self, question: SketchQuery, groups: Sequence[Group], unlisted: Sequence[Group]
    ) -> None:
        self._question, self._query = question, question.query
        self._groups, self._unlisted = groups, unlisted
        places = range(len(self._query.aggregates))
        self._figures = [[group.allowed_figure(at) for at in places] for group in groups]
        self.is_proved = [not self._query.keys or group.limits(COUNT).low > 0 for group in groups]
        self.kept: Sequence[int] = range(len(groups))
        self.borderline = 0  # The groups that HAVING may have wrongly kept or dropped.
        self._times: set[Any] = set()
        nodes = dict.fromkeys(
            [*self._query.outputs.values(), *(k.output for k in self._query.order)]
        )
        self._outputs = {n: self._plain(n) for n in nodes if isinstance(n, exp.Column)}
        derived = [node for node in nodes if node not in self._outputs]
        if derived or self._query.having:
            self._evaluate(derived)

    @cached_property
    def _are_groups_known(self) -> bool:
        question = self._question
        may_lack = any(map(question.may_lack_groups, question.groupings))
        return all(self.is_proved) and question.sketch.is_whole and not (self._unlisted or may_lack)

    @property
    def is_exact(self) -> bool:
        every = range(len(self._query.aggregates))
        is_sure = all(self.is_proved) and not self._unlisted and self._question.sketch.is_whole
        return is_sure and all(self._are_exact(every, at) for at in range(len(self._groups)))

    @property
    def times(self) -> list[str]:
        return [name for name, node in self._query.outputs.items() if node in self._times]

    def row(self, at: int) -> list[Cell]:
        return [c for node in self._query.outputs.values() for c in self._outputs[node][at].cells]

    def _are_exact(self, aggregates: Sequence[int], group: int) -> bool:
        return not any((f := self._figures[group][at]).low < f.high for at in aggregates)

    def _time_of(self, place: int) -> TimeForm | None:
        aggregate = self._query.aggregates[place]
        if aggregate == aggregate.count or not aggregate.columns:
            return None
        column = self._question.scope.columns[aggregate.columns[0]]
        return column.time if column.is_time else None

    def _is_count(self, place: int) -> bool:
        return self._query.aggregates[place].function in ("count", "distinct")

    def _plain(self, node: Any) -> dict[int, Output]:
        place = int(node.name[1:])
        if not is_figure(node):
            keys = self._question.groupings[place].keys
            if self._question.groupings[place].is_time:
                self._times.add(node)
            order = {key.place: at for at, key in enumerate(keys) if key.cell is not None}
            own = enumerate(group.key[place] for group in self._groups)
            return {at: Output((key.cell,), order.get(key.place)) for at, key in own}
        if form := self._time_of(place):
            self._times.add(node)
        shown = form.text if form else int if self._is_count(place) else float
        return {
            at: Output(
                tuple(shown(end) if math.isfinite(end) else None for end in figures[place]),
                finite(figures[place].value),
                self._are_exact([place], at),
            )
            for at, figures in enumerate(self._figures)
        }

    def _table(self, draws: int) -> dict[str, pa.Array]:
        """Return the groups once as they are, in draw 0, and then with figures drawn at random."""
        count, random = len(self._groups), np.random.default_rng(self._question.options.seed)
        draw, ids = np.indices((draws + 1, count)).reshape(2, -1)
        table = {"id": pa.array(ids), "draw": pa.array(draw)}
        for at, grouping in enumerate(self._question.groupings):
            places = np.array([group.key[at].place for group in self._groups], int)
            table[f"k{at}"] = grouping.array().take(places[ids])
        for at in range(len(self._query.aggregates)):
            value, low, high = np.array([each[at] for each in self._figures]).reshape(-1, 3).T
            places = random.permuted(np.tile(_DRAWS[:draws, None], count), axis=0)
            with np.errstate(invalid="ignore"):
                drawn = value + np.abs(places) * (np.where(places < 0, low, high) - value)
            values = np.append(value, drawn)
            if form := self._time_of(at):
                table[f"a{at}"] = form.array(values)
            elif self._is_count(at):
                table[f"a{at}"] = pa.array(np.rint(values.clip(0, 2**53)), from_pandas=True).cast(
                    "int64"
                )
            else:
                table[f"a{at}"] = pa.array(values, from_pandas=True)
        return table

    def _evaluate(self, nodes: list[Any]) -> None:
        having, every = self._query.having, range(len(self._query.aggregates))
        is_drawn = not all(self._are_exact(every, at) for at in range(len(self._groups)))
        draws = len(_DRAWS) * is_drawn
        inner, outer = ["id", "draw"], ["id", "bool_or(draw = 0)", "count(*)"]
        for at, node in enumerate(nodes):
            own = node.copy()
            for window in own.find_all(exp.Window):
                window.append("partition_by", exp.column("draw"))
            inner.append(f"{engine.text_of(own)} AS o{at}")
            outer += [f"first(o{at}) FILTER (draw = 0)"]
            outer += [f"quantile_disc(o{at}, {share})" for share in (0.04, 0.96)]
        sql = f"SELECT {', '.join(inner)} FROM t" + (
            f" WHERE {engine.text_of(having)}" if having else ""
        )
        sql = f"SELECT {', '.join(outer)} FROM ({sql}) GROUP BY id ORDER BY id"
        table = self._table(draws)
        names = {name: "a key" if name[0] == "k" else "an aggregate" for name in table}
        result = engine.run(sql, table, self._question.scope.zone, names)
        ids, is_kept, times, *ends = (column.to_pylist() for column in result.columns)
        self.kept = [at for at, kept in zip(ids, is_kept, strict=True) if kept]
        self.borderline = sum(each <= draws for each in times)
        for at, node in enumerate(nodes):
            of_type, aggregates = result.schema[3 + 3 * at].type, aggregates_in(node)
            if is_time(of_type):
                self._times.add(node)
            is_shared = bool(node.find(exp.Window))
            # A window's value rests on every group, and on which groups there are.
            is_exact = not is_shared or (
                self._are_groups_known
                and all(
                    self._are_exact([*aggregates, *(aggregates_in(having) if having else ())], each)
                    for each in range(len(self._groups))
                )
            )
            self._outputs[node] = {
                id: _derived(cells, is_exact and self._are_exact(aggregates, id), is_figure(node))
                for id, *cells in zip(ids, *ends[3 * at : 3 * at + 3], strict=True)
            }

    def _is_ranked(self, at: int) -> bool:
        """Neither the other values together, nor the average of perhaps no rows, has a rank."""
        group, used = (
            self._groups[at],
            [a for k in self._query.order for a in aggregates_in(k.output)],
        )
        doubtful = [
            self._query.aggregates[place]
            for place in used
            if not (self._is_count(place) or self._are_exact([place], at))
        ]
        is_other = bool(used) and any(key.is_other for key in group.key)
        return not is_other and all(group.figure(each.count).low >= 1 for each in doubtful)

    @cached_property
    def order(self) -> list[int]:
        """The groups that are kept, under ORDER BY. They start in the order of their keys."""
        found = list(self.kept)
        for key in reversed(self._query.order):
            ranks = {at: self._outputs[key.output][at].rank for at in found}
            known = [at for at in found if ranks[at] is not None]
            known.sort(key=ranks.__getitem__, reverse=key.descending)
            nulls = [at for at in found if ranks[at] is None]
            found = nulls + known if key.nulls_first else known + nulls
        return sorted(found, key=lambda at: not self._is_ranked(at))

    def certain_ranks(self) -> int | None:
        """Count the leading groups whose places are proved, if figures decide the order."""
        query = self._query
        if not any(is_figure(key.output) for key in query.order):
            return None
        ranked = [at for at in self.order if self._is_ranked(at)]
        has_others = any(key.is_other for group in self._groups for key in group.key)
        if self.is_exact and self._are_groups_known and not has_others:
            return len(ranked)
        filters = aggregates_in(query.having) if query.having else []
        unsure = [at for at in range(len(self._groups)) if not self._are_exact(filters, at)]
        rivals = [self._bounds(at) for at in {*self.order, *unsure}.difference(ranked)]
        rivals += [*map(self._proved, self._unlisted), *self._unseen()]
        bounds = [self._bounds(at) for at in ranked]
        lows = [low for low, _ in [*bounds, *rivals, Limits(math.inf, math.inf)]]
        after = np.minimum.accumulate(lows[::-1])[::-1][1:]
        for rank, at in enumerate(ranked):
            high = bounds[rank].high
            is_apart = high < after[rank] or (high == after[rank] and len(query.order) == 1)
            if not (is_apart and math.isfinite(high) and self.is_proved[at]) or at in unsure:
                return rank
        return len(ranked)

    def _bounds(self, at: int) -> Limits:
        """Return limits on a group's first sort key, turned so that the lowest comes first."""
        key, group = self._query.order[0], self._groups[at]
        output = self._outputs[key.output].get(at)
        if output and output.is_exact and not any(each.is_other for each in group.key):
            if output.rank is None:
                return Limits(*[-math.inf if key.nulls_first else math.inf] * 2)
            if isinstance(output.rank, int | float):
                return self._turned(Limits(output.rank, output.rank))
        return self._proved(group)

    def _proved(self, group: Group) -> Limits:
        key = self._query.order[0]
        if not (isinstance(key.output, exp.Column) and is_figure(key.output)):
            return UNLIMITED
        aggregate = self._query.aggregates[aggregates_in(key.output)[0]]
        limits = group.proved(aggregate)
        if any(each.is_other for each in group.key):  # Any part of its rows may be a group.
            limits = Limits(0, limits.high) if aggregate == aggregate.count else UNLIMITED
        if (
            aggregate != aggregate.count
            and group.limits(aggregate.count).low < aggregate.rows_needed
        ):
            low = -math.inf if key.nulls_first else self._turned(limits).low
            return Limits(low, math.inf)  # It may be null.
        return self._turned(limits)

    def _unseen(self) -> list[Limits]:
        """Return limits for the groups that the sketch cannot name."""
        question, key = self._question, self._query.order[0]
        found = [UNLIMITED] * (not question.sketch.is_whole)
        for grouping in question.groupings:
            if grouping.many is not None and key.output.name[:1] == "a":
                summary = (question.pooled.sums.values or ())[grouping.many]
                found.append(self._turned(Limits(0, FEWEST_QUOTED - 1 + summary.error)))
            elif question.may_lack_groups(grouping):
                found.append(UNLIMITED)
        return found

    def _turned(self, limits: Limits) -> Limits:
        return Limits(-limits.high, -limits.low) if self._query.order[0].descending else limits


def keeps_rare_values(question: SketchQuery) -> bool:
    """Say whether HAVING holds for a count too small to be listed. All figures are counts."""
    counts = pa.array(np.arange(1, FEWEST_QUOTED))
    table = {f"a{at}": counts for at in range(len(question.query.aggregates))} | {"id": counts}
    for at, grouping in enumerate(question.groupings):
        table[f"k{at}"] = pa.nulls(len(counts), grouping.array().type)
    sql = f"SELECT id FROM t WHERE {engine.text_of(question.query.having)}"
    return len(engine.run(sql, table, question.scope.zone, {})) > 0


def _derived(values: Sequence[Any], is_exact: bool, has_ends: bool) -> Output:
    value, low, high = map(plain, values)
    rank = None if value != value else value
    if is_exact or not has_ends:
        return Output((cell_of(value),) * (3 if has_ends else 1), rank)
    if is_number := type(value) in (int, float) and None not in (low, high):
        low, high = min(low, value), max(high, value)
    if low == high:  # Equal ends would pass for an exact figure.
        low, high = (math.nextafter(value, end) for end in UNLIMITED) if is_number else (None, None)
    return Output(tuple(map(cell_of, (value, low, high))), rank, False)

"""A query's parts: which rows it takes, how it groups them, and what it asks of each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from sketchcore.errors import DataError, Option, TaskError
from sketchcore.questions import engine
from sketchcore.questions.conditions import ALWAYS, Condition, columns_in
from sketchcore.questions.expressions import Scope, columns_of, with_time_parts
from sketchcore.questions.formulas import Aggregates
from sketchcore.questions.limits import Aggregate
from sketchcore.questions.predicates import Predicates
from sketchcore.questions.syntax import (
    AGGREGATES,
    MAX_NODES,
    bare,
    checked_tree,
    refuse,
    refuse_node,
    require_only,
)
from sketchcore.tables import matches, resolve

MAX_FIGURES = 32
MAX_KEYS = 4
_CLAUSES = ("from_", "where", "group", "having", "order", "limit", "offset")


@dataclass(frozen=True)
class SortKey:
    output: Any
    descending: bool
    nulls_first: bool


@dataclass(frozen=True)
class Query:
    """A parsed query. `keys` are expressions of the columns c0, c1, ...

    Outputs, `having` and sort keys are expressions of the keys k0, ... and the aggregates a0, ...
    """

    where: Condition
    keys: Sequence[Any]
    aggregates: Sequence[Aggregate]
    distinct: Mapping[int, Any]  # What each aggregate that counts distinct values counts.
    outputs: dict[str, Any]
    having: Any
    order: tuple[SortKey, ...]
    rows: slice
    unknown_levels: tuple[tuple[int, str], ...]

    @property
    def figures(self) -> list[str]:
        """The outputs that rest on aggregates, or on which groups there are."""
        return [name for name, node in self.outputs.items() if is_figure(node)]

    @property
    def header(self) -> list[str]:
        return [
            name + suffix
            for name, node in self.outputs.items()
            for suffix in (("", "_low", "_high") if is_figure(node) else ("",))
        ]

    @property
    def choosing(self) -> set[int]:
        """The columns that decide which rows a figure is of."""
        conditions = [self.where, *(each.where for each in self.aggregates)]
        cases = (c for each in self.aggregates if each.formula for c in each.formula.cases or ())
        nodes = [*self.keys, *self.distinct.values()]
        sets = [*map(columns_in, [*conditions, *(c.rows for c in cases)]), *map(columns_of, nodes)]
        return {at for each in sets for at in each}

    @property
    def measured(self) -> set[int]:
        """The columns whose values the aggregates take."""
        operands = (o for each in self.aggregates if each.formula for o in each.formula.operands)
        return set().union(*(a.columns for a in self.aggregates), *(o.columns for o in operands))


def aggregates_in(node: Any) -> list[int]:
    return [int(each.name[1:]) for each in node.find_all(exp.Column) if each.name[0] == "a"]


def is_figure(node: Any) -> bool:
    return bool(aggregates_in(node) or node.find(exp.Window))


def parse(sql: str, scope: Scope, left_out: Mapping[str, str] | None = None) -> Query:
    """Parse a query on some columns, or raise TaskError."""
    try:
        return _Reader(scope, left_out or {}).query(checked_tree(sql))
    except RecursionError:
        raise TaskError("The query is nested too deeply. Write it more simply.") from None


def _is_aggregate(node: Any) -> bool:
    """Say whether a node aggregates rows. Under OVER, the same functions are of the groups."""
    is_kind = type(node) in AGGREGATES or isinstance(node, exp.Filter | exp.WithinGroup)
    while node.arg_key == "this" and isinstance(node.parent, exp.Filter | exp.WithinGroup):
        node = node.parent
    return is_kind and not (isinstance(node.parent, exp.Window) and node.arg_key == "this")


class _Reader:
    """Turns a syntax tree into a `Query`."""

    def __init__(self, scope: Scope, left_out: Mapping[str, str]) -> None:
        self._scope, self._left_out = scope, left_out
        self._names = [column.name for column in scope.columns]
        self._predicates = Predicates(scope)
        self._tables: set[str] = set()
        self._aliases: dict[str, Any] = {}
        self._keys: dict[str, Any] = {}
        self._aggregates: dict[str, tuple[Aggregate, Any]] = {}

    def query(self, select: Any) -> Query:
        if select.args.get("distinct") == exp.Distinct() and not select.find(
            exp.Group, *AGGREGATES
        ):
            select.set("distinct", None)
            select.set("group", exp.Group(all=True))
        require_only(select, "expressions", *_CLAUSES)
        source, where, group, having, order, limit, offset = map(select.args.get, _CLAUSES)
        if source:
            self._table(source.this)
        if not 0 < len(select.expressions) <= MAX_FIGURES:
            raise TaskError(f"A query selects from 1 to {MAX_FIGURES} figures, such as count(*).")
        items = []
        for node in select.expressions:
            items.append(self._unaliased(node.unalias()))
            if isinstance(node, exp.Alias):
                self._aliases.setdefault(node.alias, items[-1])
        for node in self._grouping(group, items) if group else ():
            key = self._of_rows(node)
            self._keys[engine.text_of(key)] = key
        if len(self._keys) > MAX_KEYS:
            refuse(f"GROUP BY with more than {MAX_KEYS} expressions")
        outputs = list(map(self._of_groups, items))
        if not (self._keys or self._aggregates):
            raise TaskError(
                "A sketch holds no rows to list. Select an aggregate, such as count(*)."
            )
        names = list(map(self._name, select.expressions, outputs))
        if having and having.find(exp.Window):
            refuse_node(having.find(exp.Window))
        kept = having and self._of_groups(having.this)
        sort_keys = tuple(self._sort_keys(order, items)) if order else ()
        condition = self._predicates.condition(self._of_rows(where.this)) if where else ALWAYS
        first = self._rows(offset) if offset else 0
        aggregates = list(self._aggregates.values())
        query = Query(
            where=condition,
            keys=list(self._keys.values()),
            aggregates=[aggregate for aggregate, _ in aggregates],
            distinct={at: node for at, (_, node) in enumerate(aggregates) if node is not None},
            outputs=dict(zip(names, outputs, strict=True)),
            having=kept,
            order=sort_keys,
            rows=slice(first, first + self._rows(limit) if limit else None),
            unknown_levels=tuple(self._predicates.unknown_levels),
        )
        for each in (names, query.header):
            name, times = Counter(each).most_common(1)[0]
            if times > 1:
                raise TaskError(f'The answer would have two columns "{name}". Rename one with AS.')
        return query

    def _table(self, table: Any) -> None:
        if not isinstance(table, exp.Table):
            refuse_node(table)
        if not isinstance(table.this, exp.Identifier):
            refuse_node(table.this)
        require_only(table, "this", "db", "catalog", "alias")
        if alias := table.args.get("alias"):
            require_only(alias, "this")
        self._tables = {table.name.casefold(), table.alias.casefold()}

    def _column(self, node: Any) -> int:
        name, advice = node.name, ""
        if node.table and node.table.casefold() not in self._tables:
            name = ".".join(part.name for part in node.parts)  # Such as PM2.5, with no quotes.
        elif node.this.args.get("quoted"):
            advice = " Text goes in single quotes."
        if name.casefold() in ("site", "time"):
            advice = " Only a collection has sites and periods, when its service is asked."
        if not matches(name, self._names):
            for other in matches(name, self._left_out):
                raise TaskError(
                    f'"{other}" was left out of the sketch, since {self._left_out[other]}. To '
                    "query its commonest values, make the spec with ",
                    Option("categories", other),
                    ".",
                )
        try:
            return self._names.index(resolve(name, self._names, "The sketch"))
        except DataError as error:
            raise TaskError(*error.args, advice) from None

    def _alias(self, node: Any) -> Any:
        """Return the output that a name stands for, if there is one."""
        if not isinstance(node, exp.Column) or node.table:
            return None
        found = matches(node.name, self._aliases)
        return self._aliases[found[0]].copy() if found else None

    def _unaliased(self, node: Any) -> Any:
        """Put outputs in the place of their names, wherever no column has the name."""

        def expanded(each: Any) -> Any:
            is_column = isinstance(each, exp.Column) and matches(each.name, self._names)
            alias = None if is_column else self._alias(each)
            return each if alias is None else exp.Paren(this=alias)

        node = node.transform(expanded)
        if sum(not isinstance(each.parent, exp.In) for each in node.walk()) > MAX_NODES:
            refuse("outputs that name each other so often")
        return node

    def _named(self, node: Any) -> Any:
        """Return an expression with its columns called by their positions."""
        node = self._unaliased(node).transform(
            lambda each: (
                exp.column(f"c{self._column(each)}") if isinstance(each, exp.Column) else each
            )
        )
        return bare(with_time_parts(node, self._scope.columns))

    def _of_rows(self, node: Any) -> Any:
        node = self._unaliased(node)
        if inner := node.find(exp.Window, exp.Distinct, exp.Filter, *AGGREGATES):
            refuse_node(inner)
        return self._named(node)

    def _of_groups(self, node: Any) -> Any:
        """Return an expression in terms of the keys and the aggregates."""

        def replaced(each: Any) -> Any:
            if _is_aggregate(each):
                return exp.column(f"a{self._aggregate(each)}")
            is_value = isinstance(each, exp.Condition) and not each.find(exp.Window, *AGGREGATES)
            if not is_value or not each.find(exp.Column):
                return each
            if (text := engine.text_of(self._named(each))) in self._keys:
                return exp.column(f"k{list(self._keys).index(text)}")
            if not isinstance(each, exp.Column):
                return each
            if (alias := self._alias(each)) is not None and each not in alias.find_all(exp.Column):
                return exp.Paren(this=self._of_groups(alias))
            if alias is not None and alias.find(*AGGREGATES):
                return exp.Paren(this=self._of_groups(alias))
            raise TaskError(
                f'A sketch holds no rows to list, so "{self._names[self._column(each)]}" must be '
                "in GROUP BY, or inside an aggregate such as count or avg."
            )

        return bare(self._unaliased(node).transform(replaced))

    def _aggregate(self, node: Any) -> int:
        function = node
        while isinstance(function, exp.Filter | exp.WithinGroup):
            function = function.this
        for inner in node.find_all(exp.Window, *AGGREGATES):
            if inner is not function:
                refuse_node(inner)
        if type(function) in AGGREGATES:
            allowed = "this expression quantile big_int null_on_zero_variance"
            require_only(function, *allowed.split())
        distinct = function.this if isinstance(function.this, exp.Distinct) else None
        if distinct and (type(function) is not exp.Count or len(distinct.expressions) != 1):
            refuse_node(distinct)
        named = self._named(node)
        if (text := engine.text_of(named)) not in self._aggregates:
            if len(self._aggregates) == MAX_FIGURES:
                refuse(f"more than {MAX_FIGURES} aggregates")
            self._aggregates[text] = Aggregates(self._predicates).read(named)
        return list(self._aggregates).index(text)

    def _name(self, node: Any, output: Any) -> str:
        if isinstance(node, exp.Alias):
            return str(node.alias)
        node = bare(node)
        if isinstance(node, exp.Column) and isinstance(own := self._named(node), exp.Column):
            return self._names[columns_of(own)[0]]
        if type(node) in AGGREGATES:
            one, _ = list(self._aggregates.values())[aggregates_in(output)[0]]
            if (
                one == Aggregate(one.function, one.columns, one.share)
                and one.function != "distinct"
            ):
                arguments = [self._names[at] for at in one.columns] or ["*"]
                arguments += [f"{one.share:g}"] if one.function == "quantile" else []
                return f"{one.function}({', '.join(arguments)})"
        return str(node.sql("duckdb", normalize_functions="lower", comments=False))

    def _item(self, node: Any, items: list[Any]) -> Any:
        """Return the output that a number stands for, or else the expression itself."""
        if not (isinstance(node, exp.Literal) and node.is_int):
            return node
        if not 1 <= int(node.this) <= len(items):
            raise TaskError(f"The query selects no item at position {node.this[:20]}.")
        return items[int(node.this) - 1]

    def _grouping(self, group: Any, items: list[Any]) -> list[Any]:
        require_only(group, "expressions", "all")
        if group.args.get("all"):
            return [i for i in items if i.find(exp.Column) and not i.find(exp.Window, *AGGREGATES)]
        return [self._item(node, items) for node in group.expressions]

    def _sort_keys(self, order: Any, items: list[Any]) -> Iterator[SortKey]:
        for node in order.expressions:
            require_only(node, "this", "desc", "nulls_first")
            is_all = isinstance(node.this, exp.Var) and node.this.name.upper() == "ALL"
            for each in (
                items if is_all else [self._alias(node.this) or self._item(node.this, items)]
            ):
                flags = bool(node.args.get("desc")), bool(node.args.get("nulls_first"))
                yield SortKey(self._of_groups(each), *flags)

    def _rows(self, node: Any) -> int:
        require_only(node, "expression")
        number = node.expression
        rows = self._predicates.constant(number) if isinstance(number, exp.Literal) else None
        if not isinstance(rows, int | float) or rows < 0 or rows % 1:
            raise TaskError(f"{node.key.upper()} takes a whole number of rows.")
        return int(rows)

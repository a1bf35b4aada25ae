"""The SQL that `query` takes. sqlglot parses it, and all that is not listed here is refused."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NoReturn

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from sketchcore.errors import TaskError
from sketchcore.questions.reporting import MAX_SQL_LENGTH

MAX_DEPTH = 16
MAX_NESTED_CALLS = 7
MAX_NODES = 1000
MAX_TEXT = 200


def kinds(names: str) -> tuple[type[Any], ...]:
    return tuple(getattr(exp, name) for name in names.split())


AGGREGATES: dict[type[Any], str] = {
    **dict.fromkeys(kinds("Count CountIf ApproxDistinct"), "count"),
    **dict.fromkeys(kinds("Stddev StddevSamp"), "stddev"),
    **dict.fromkeys(kinds("Quantile PercentileCont"), "quantile"),
    **{kind: kind.key for kind in kinds("Sum Avg Min Max Median Corr")},
}
_ALLOWED = {
    *AGGREGATES,
    *kinds("Select From Table TableAlias Where Group Having Order Ordered Limit Offset Alias"),
    *kinds("Column Identifier Star Literal Null Boolean Var Paren Interval Distinct Filter"),
    *kinds("WithinGroup Window WindowSpec Rank DenseRank RowNumber Lag Lead"),
    *kinds("And Or Not EQ NEQ LT LTE GT GTE NullSafeEQ NullSafeNEQ Is In Between"),
    *kinds("Case If Coalesce Nullif Least Greatest Cast TryCast DataType DataTypeParam"),
    *kinds("Add Sub Mul Div Mod Pow Neg Abs Sign Floor Ceil Round Trunc Sqrt Ln Log Exp"),
    *kinds("Like ILike Escape Lower Upper Length Trim Substring Left Right Concat ConcatWs DPipe"),
    *kinds("Replace SplitPart StartsWith EndsWith Contains StrPosition RegexpLike RegexpExtract"),
    *kinds("TimestampTrunc DateTrunc DateBin Extract Date DateFromParts DateDiff LastDay Year"),
    *kinds("Quarter Month Week WeekOfYear Day DayOfMonth DayOfWeek DayOfWeekIso DayOfYear"),
    *kinds("Hour Minute Second Dayname Monthname TimeToStr TimeToUnix"),
}
_TYPES = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL TEXT VARCHAR DATE TIME"
_TYPES += " TIMESTAMP TIMESTAMPNTZ TIMESTAMPTZ"
_CONSTRUCTS: dict[type[Any], str] = {
    exp.IntDiv: "//, since a sketch does not tell integers from floats (use floor(a / b))",
    exp.Join: "JOIN",
    exp.Placeholder: "a parameter",
    exp.Star: "* outside count(*)",
    exp.Literal: "a constant here",
    exp.Column: "a column here",
    exp.Window: "a window function here",
    **dict.fromkeys(AGGREGATES, "an aggregate here"),
}
# These are refused before parsing, since the time to parse some doubles each time that they nest.
_REFUSED_TOKENS = {
    TokenType.L_BRACKET: "a list",
    TokenType.L_BRACE: "a struct",
    TokenType.SELECT: "a subquery",
    **{
        TokenType[word]: word
        for word in ("JOIN", "STRAIGHT_JOIN", "LATERAL", "UNION", "INTERSECT", "EXCEPT")
    },
}
_BEFORE_GROUPING = {
    TokenType[word]
    for word in [
        "WHERE",
        "AND",
        "OR",
        "NOT",
        "L_PAREN",
        "PLUS",
        "DASH",
        "STAR",
        "SLASH",
        "WHEN",
        "THEN",
    ]
}


def checked_tree(sql: str) -> Any:
    """Return the syntax tree of one SELECT that has only what is allowed, or raise TaskError."""
    if not isinstance(sql, str):
        raise TaskError(f"A query is text, not a {type(sql).__name__}.")
    if len(sql) > MAX_SQL_LENGTH:
        raise TaskError(
            f"The query has {len(sql):,} characters, and the limit is {MAX_SQL_LENGTH:,}."
        )
    if re.search("[\0\ud800-\udfff]", sql):
        refuse("a null character, or one that is not Unicode")
    dialect = Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(sql)
    except TokenError:
        raise TaskError("The query is not valid SQL. Close its quotes and comments.") from None
    _check_tokens(tokens)
    tree = _syntax_tree(dialect, tokens, sql)
    for node in reversed(
        list(tree.find_all(exp.Anonymous, *kinds("CurrentDate CurrentTimestamp")))
    ):
        node.replace(_respelled(node))
    for node in tree.walk():
        _check_node(node)
    if sum(not isinstance(node.parent, exp.In) for node in tree.walk()) > MAX_NODES:
        refuse(f"over {MAX_NODES:,} names, values and operators. IN takes many values")
    if len(list(tree.find_all(exp.Replace))) > 4:
        refuse("replace more than four times")
    return tree


def _syntax_tree(dialect: Dialect, tokens: list[Token], sql: str) -> Any:
    try:
        return dialect.parser().parse(tokens, sql)[0]
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise error.__cause__ from None
        word = error.errors[0].get("highlight") if error.errors else None
        place = f' near "{word[:40]}"' if word else ""
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError):
        place = ""  # The parser builds some functions before it has checked their arguments.
    raise TaskError(
        f"The query is not valid SQL{place}. Put text in single quotes, and a column's name in "
        "double quotes if it is a keyword or has spaces or punctuation."
    )


def _check_tokens(tokens: list[Token]) -> None:
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise TaskError("The query is empty. Try: SELECT count(*) FROM t")
    if tokens[0].token_type != TokenType.SELECT:
        refuse(f'a statement that starts with "{tokens[0].text[:40].upper()}", not SELECT')
    is_call: list[bool] = []
    for before, token in pairwise(tokens):
        if token.token_type == TokenType.SEMICOLON:
            refuse("more than one statement")
        if token.token_type in _REFUSED_TOKENS:
            refuse(_REFUSED_TOKENS[token.token_type])
        if token.token_type == TokenType.APPLY and before.text.upper() in ("CROSS", "OUTER"):
            refuse("APPLY")
        if token.token_type == TokenType.L_PAREN:
            is_call.append(before.token_type not in _BEFORE_GROUPING)
        elif token.token_type == TokenType.CASE:
            is_call.append(True)
        elif token.token_type in (TokenType.R_PAREN, TokenType.END):
            del is_call[-1:]
        if len(is_call) > MAX_DEPTH:
            raise TaskError(f"The query has more than {MAX_DEPTH} levels of parentheses.")
        if sum(is_call) > MAX_NESTED_CALLS:
            refuse(f"more than {MAX_NESTED_CALLS} nested functions")


def _respelled(node: Any) -> Any:
    """Return what the parser makes of a function's other spelling. The present is a constant."""
    name, given = node.name.lower(), node.expressions
    if not isinstance(node, exp.Anonymous) or name == "now":
        now = exp.cast(exp.Literal.string(datetime.now(UTC).isoformat()), "TIMESTAMPTZ")
        return exp.cast(now, "DATE") if isinstance(node, exp.CurrentDate) else now
    if name in ("date_part", "datepart") and len(given) == 2 and given[0].is_string:
        return exp.Extract(this=exp.Var(this=given[0].name.upper()), expression=given[1])
    return exp.Avg(this=given[0]) if name == "mean" and len(given) == 1 else node


def _check_node(node: Any) -> None:
    """Refuse a node that is not listed, or that could carry text into SQL or use much memory."""
    if type(node) not in _ALLOWED or (
        isinstance(node, exp.DataType) and getattr(node.this, "name", "") not in _TYPES.split()
    ):
        refuse_node(node)
    is_name = isinstance(node, exp.Identifier)
    if is_name and not isinstance(node.parent, kinds("Column Alias Table TableAlias")):
        refuse_node(node.parent)
    if isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count):
        refuse_node(node)
    is_text = isinstance(node, exp.Literal) and node.is_string
    if not is_name and not (is_text and not isinstance(node.parent, exp.Interval)):
        for word in node.args.values():
            if isinstance(word, str) and not re.fullmatch(r"(?a)[\w .]*([-+]\d[\w .]*)?", word):
                refuse(f"`{word[:40]}` here")
    if is_text and len(node.this) > MAX_TEXT and not isinstance(node.parent, exp.In | exp.EQ):
        refuse(f"text of over {MAX_TEXT} characters in an expression")
    if isinstance(node, exp.Like | exp.ILike):
        if not node.expression.is_string or node.expression.name.count("%") > 4:
            refuse("a pattern that is not plain text with at most four %")
    elif isinstance(node, exp.Replace):
        new = node.args.get("replacement")
        if not (new and new.is_string and len(new.name) <= 4):
            refuse("a replacement that is not plain text of at most four characters")


def refuse(construct: str) -> NoReturn:
    raise TaskError(
        f"A query cannot have {construct}. It is one SELECT of count, sum, avg, min, max, stddev, "
        "median, quantile and corr, with the usual expressions, WHERE, GROUP BY, HAVING, windows "
        "over the groups, ORDER BY and LIMIT."
    )


def refuse_node(node: Any) -> NoReturn:
    text = node.sql("duckdb")
    name = _CONSTRUCTS.get(type(node))
    is_function = isinstance(node, exp.Func) and type(node) not in _CONSTRUCTS
    if is_function and text.partition("(")[0].isidentifier():
        name = f"the function {text.partition('(')[0].lower()}"
    refuse(f"{name}, as in `{text[:80]}`" if name else f"`{text[:80]}` here")


def require_only(node: Any, *allowed: str) -> None:
    """Refuse any part of a node that would otherwise be passed over."""
    for name, part in node.args.items():
        if name not in allowed and part not in (None, False, []):
            refuse(f"{name.strip('_').upper()}, as in `{node.sql('duckdb')[:80]}`")


def bare(node: Any) -> Any:
    while isinstance(node, exp.Paren):
        node = node.this
    return node

"""Flags from the fields of a pydantic model, so that an option is declared only once."""

from __future__ import annotations

import csv
import inspect
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import reduce, wraps
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import typer

from sketchcore.errors import describe_invalid

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic.fields import FieldInfo

Command = Callable[..., Any]

# A comma in one of these may be a decimal mark.
_NEVER_SPLIT = {"na"}


def comma_list(values: Iterable[str] | None) -> list[str]:
    """Return the items of a flag that is repeated or has commas. Quotes protect a comma."""
    rows = csv.reader([" ".join(value.splitlines()) for value in values or ()])
    return [item.strip() for row in rows for item in row if item.strip()]


def with_flags(
    parameter: str,
    model: type[BaseModel],
    *,
    leave_out: Collection[str] = (),
    unchecked: bool = False,
    environment: str | None = None,
) -> Callable[[Command], Command]:
    """Replace a command's `parameter` with a flag for each of the model's fields.

    The command gets the model, with only the given fields set, or if `unchecked` a dict of them.
    With `environment`, such as "SKETCHCORE_", each flag can also be a variable.
    """
    fields = {name: field for name, field in model.model_fields.items() if name not in leave_out}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_model(**arguments: Any) -> Any:
            given = {name: arguments.pop(f"{parameter}_{name}") for name in fields}
            values = {
                name: _value(name, value, fields[name])
                for name, value in given.items()
                if value not in (None, [], ())
            }
            return command(
                **arguments, **{parameter: values if unchecked else _checked(model, values)}
            )

        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [
            each.replace(kind=each.KEYWORD_ONLY) for each in own if each.name != parameter
        ]
        parameters += [_flag(parameter, name, field, environment) for name, field in fields.items()]
        with_model.__dict__["__signature__"] = inspect.Signature(parameters)
        with_model.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_model

    return decorate


def union_of(models: Mapping[str, type[BaseModel]]) -> type[BaseModel]:
    """Return a model with every field of these, each described for the ones that have it."""
    from pydantic import Field, create_model

    fields: dict[str, Any] = {}
    for name in dict.fromkeys(name for model in models.values() for name in model.model_fields):
        own = {key: m.model_fields[name] for key, m in models.items() if name in m.model_fields}
        users: dict[str, list[str]] = {}
        for key, field in own.items():
            users.setdefault(_described(field), []).append(key)
        described = " ".join(
            text if len(keys) == len(models) else f"({', '.join(keys)}) {text}"
            for text, keys in users.items()
        )
        kinds: list[Any] = [
            kind for field in own.values() for kind in _alternatives(field.annotation)
        ]
        fields[name] = (reduce(operator.or_, kinds), Field(None, description=described))
    return create_model("Options", **fields)


def _checked(model: type[BaseModel], values: dict[str, Any]) -> BaseModel:
    from pydantic import ValidationError

    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise typer.BadParameter(f"{describe_invalid(error)}.") from None


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) in (Union, UnionType):
        for each in get_args(annotation):
            yield from _alternatives(each)
    elif get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif annotation is not NoneType:
        yield annotation


def _value(name: str, given: Any, field: FieldInfo) -> Any:
    """Pydantic turns text into numbers itself, but not into lists or mappings."""
    kinds = list(_alternatives(field.annotation))
    if not isinstance(given, list | tuple):
        return given
    items = list(given) if name in _NEVER_SPLIT else comma_list(given)
    if any(get_origin(kind) is dict for kind in kinds) and all("=" in item for item in items):
        return dict(item.rsplit("=", 1) for item in items)
    takes_one = any(get_origin(kind) not in (list, tuple, dict) for kind in kinds)
    return items[0] if takes_one and len(items) == 1 else items


def _flag(prefix: str, name: str, field: FieldInfo, environment: str | None) -> inspect.Parameter:
    kinds = list(_alternatives(field.annotation))
    flag = f"--{name.replace('_', '-')}"
    names = [f"-{name}", flag] if len(name) == 1 else [flag]
    default = None if field.is_required() else field.default
    taken: Any = str
    shapes = [_shape(kind, name) for kind in kinds]
    if kinds == [bool]:
        taken, names = bool, [flag if default is False else f"{flag}/--no-{flag[2:]}"]
    elif any(get_origin(kind) in (list, tuple, dict) for kind in kinds):
        taken = list[str]
    option = typer.Option(
        *names,
        help=_described(field),
        metavar=None if taken is bool else "|".join(dict.fromkeys("|".join(shapes).split("|"))),
        envvar=environment and environment + name.upper(),
        show_default=False,
    )
    return inspect.Parameter(
        f"{prefix}_{name}",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[taken | None, option],
    )


def _described(field: FieldInfo) -> str:
    default = None if field.is_required() else field.default
    if isinstance(default, list) and default:
        default = ",".join(map(str, default))
    shown = isinstance(default, str | int | float) and default is not False
    ending = f" [default: {'on' if default is True else default}]" if shown else ""
    return f"{field.description or ''}{ending}".strip()


def _shape(kind: Any, name: str) -> str:
    if get_origin(kind) is Literal:
        return "|".join(map(str, get_args(kind)))
    if get_origin(kind) in (list, tuple):
        return "TEXT" if name in _NEVER_SPLIT else "A,B"
    return "NAME=X" if get_origin(kind) is dict else {int: "N", float: "X"}.get(kind, "TEXT")

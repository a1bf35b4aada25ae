"""Options as flags: declared from the fields of a pydantic model, and written out in advice."""

from __future__ import annotations

import csv
import inspect
import operator
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce, wraps
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

import typer

from sketchcore.errors import Option, describe_invalid

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic.fields import FieldInfo

Command = Callable[..., Any]

# A comma in one of these may be a decimal mark, or part of an expression.
_NEVER_SPLIT = {"na", "not_na", "terms", "questions"}
# The Python keywords whose flags have other names.
_OTHER_NAMES = {
    "client": "--scheduler",
    "cluster": "--scheduler",
    "ranges": "--range",
    "start": "--time",
    "summaries": "--summary",
}
_PANELS = {"ReadOptions": "Reading the table", "SpecOptions": "Making the spec"}
_PLACEHOLDERS = {"N", "X", "TEXT", "DIR", "FILE", "ADDRESS"}


def new_app(**settings: Any) -> typer.Typer:
    """Return an application, or a group of commands, with plain help that loads quickly."""
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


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
            flags = {name: arguments.pop(f"{parameter}_{name}") for name in fields}
            values = {
                name: _value(name, value, fields[name])
                for name, value in flags.items()
                if value not in (None, [], ())
            }
            return command(
                **arguments, **{parameter: values if unchecked else _checked(model, values)}
            )

        declared = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [
            each.replace(kind=each.KEYWORD_ONLY) for each in declared if each.name != parameter
        ]
        panel = _PANELS.get(model.__name__)
        parameters += [_flag(parameter, *each, environment, panel) for each in fields.items()]
        with_model.__dict__["__signature__"] = inspect.Signature(parameters)
        with_model.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_model

    return decorate


def flag_of(name: str) -> str:
    """Return the flag for a Python keyword."""
    return f"--{name.replace('_', '-')}"


def flags_of(app: typer.Typer, arguments: Sequence[str]) -> dict[str, Any]:
    """Return, by flag, the parameters of the command that the arguments begin with."""
    command: Any = typer.main.get_command(app)
    for word in arguments:
        if word not in getattr(command, "commands", ()):
            break
        command = command.commands[word]
    return {flag: parameter for parameter in command.params for flag in parameter.opts}


def spell_flag(option: Option, flags: Mapping[str, Any]) -> str | None:
    """Return an option as it is typed in a shell, or None if it is not among `flags`."""
    flag = _OTHER_NAMES.get(option.name) or flag_of(option.name)
    if (parameter := flags.get(flag)) is None:
        return None
    if option.value is False:
        return str(parameter.secondary_opts[0]) if parameter.secondary_opts else f"no {flag}"
    if parameter.is_flag:
        return flag
    if option.value is None:
        return f"{flag} {parameter.metavar}" if parameter.metavar in _PLACEHOLDERS else flag
    text = str(option.value)
    if parameter.multiple and option.name not in _NEVER_SPLIT and {",", '"'} & set(text):
        text = '"' + text.replace('"', '""') + '"'  # As `comma_list` reads it.
    return f"{flag} {shlex.quote(text)}"


def union_of(models: Mapping[str, type[BaseModel]]) -> type[BaseModel]:
    """Return a model with every field of these, each described for the ones that have it."""
    from pydantic import Field, create_model

    fields: dict[str, Any] = {}
    for name in dict.fromkeys(name for model in models.values() for name in model.model_fields):
        by_model = {
            key: m.model_fields[name] for key, m in models.items() if name in m.model_fields
        }
        users: dict[str, list[str]] = {}
        for key, field in by_model.items():
            users.setdefault(_described(field), []).append(key)
        described = " ".join(
            text if len(keys) == len(models) else f"({', '.join(keys)}) {text}"
            for text, keys in users.items()
        )
        kinds: list[Any] = [
            kind for field in by_model.values() for kind in _alternatives(field.annotation)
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


def _value(name: str, value: Any, field: FieldInfo) -> Any:
    """Pydantic turns text into numbers itself, but not into lists or mappings."""
    kinds = list(_alternatives(field.annotation))
    if not isinstance(value, list | tuple):
        return value
    items = list(value) if name in _NEVER_SPLIT else comma_list(value)
    if any(get_origin(kind) is dict for kind in kinds) and all("=" in item for item in items):
        return dict(item.rsplit("=", 1) for item in items)
    takes_one = any(get_origin(kind) not in (list, tuple, dict) for kind in kinds)
    return items[0] if takes_one and len(items) == 1 else items


def _flag(
    prefix: str, name: str, field: FieldInfo, environment: str | None, panel: str | None
) -> inspect.Parameter:
    kinds = list(_alternatives(field.annotation))
    flag = flag_of(name)
    names = [f"-{name}", flag] if len(name) == 1 else [flag]
    default = None if field.is_required() else field.default
    flag_type: Any = str
    shapes = [_shape(kind, name) for kind in kinds]
    if kinds == [bool]:
        flag_type, names = bool, [flag if default is False else f"{flag}/--no-{flag[2:]}"]
    elif any(get_origin(kind) in (list, tuple, dict) for kind in kinds):
        flag_type = list[str]
    option = typer.Option(
        *names,
        help=_described(field),
        metavar=None if flag_type is bool else "|".join(dict.fromkeys("|".join(shapes).split("|"))),
        envvar=environment and environment + name.upper(),
        show_default=False,
        rich_help_panel=panel,
    )
    return inspect.Parameter(
        f"{prefix}_{name}",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[flag_type | None, option],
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

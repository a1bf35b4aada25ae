"""Every deliberate error and warning, and the advice that they carry.

A message is a run of text and options. Each interface spells the options in its own way, so Python
says ``na="?"`` where the shell says ``--na '?'``.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


@dataclass(frozen=True)
class Option:
    """An option that a message advises, with the value to give it.

    Attributes
    ----------
    name : str
        The option's keyword in Python.
    value : str, number, bool or None
        None where the user must choose the value.

    Examples
    --------
    >>> print(sc.Option("missing", "fill"))
    missing="fill"
    """

    name: str
    value: str | float | bool | None = None

    def __str__(self) -> str:
        if isinstance(self.value, str):
            return f"{self.name}={json.dumps(self.value, ensure_ascii=False)}"
        return f"{self.name}={'...' if self.value is None else self.value}"


class ReadOption(Option):
    """An option that Python takes inside `ReadOptions`."""

    def __str__(self) -> str:
        return f"read=ReadOptions({super().__str__()})"


MessagePart = str | Option


class _Advising(Exception):
    """An exception whose arguments are the parts of its message."""

    def __init__(self, *parts: MessagePart) -> None:
        super().__init__(*parts)

    @property
    def advice(self) -> list[Option]:
        """The options that the message advises."""
        return [part for part in self.args if isinstance(part, Option)]

    def spelled(self, spell: Callable[[Option], str]) -> str:
        """Return the message, with each option written by `spell`."""
        return "".join(spell(part) if isinstance(part, Option) else str(part) for part in self.args)

    def __str__(self) -> str:
        return self.spelled(str)


class SketchError(_Advising):
    """The base of every deliberate error. Its message names the cause and the fix.

    Attributes
    ----------
    advice : list of Option
        The options that the message advises, if any.

    Examples
    --------
    >>> try:
    ...     sc.summarize(pd.DataFrame({"x": ["1", "12-34"]}), ["x"])
    ... except sc.SketchError as error:
    ...     print(error.advice[0].name, error.advice[0].value)
    na 12-34
    """


class DataError(SketchError):
    """A table cannot be read, or does not hold what was asked of it.

    Examples
    --------
    >>> sc.Spec.from_data(rows, columns=["weight"])
    Traceback (most recent call last):
    sketchcore.errors.DataError: ...
    """


class SpecError(SketchError):
    """A spec cannot be made or read.

    Examples
    --------
    >>> sc.Spec.from_ranges({"age": (110, 0)})
    Traceback (most recent call last):
    sketchcore.errors.SpecError: ...
    """


class SpecMismatchError(SpecError):
    """Two things that must share one spec do not.

    Examples
    --------
    >>> sketch + sc.sketch(rows, sc.Spec.from_data(rows, ["x"]))
    Traceback (most recent call last):
    sketchcore.errors.SpecMismatchError: Cannot merge these sketches: ...
    """


class SketchFileError(SketchError):
    """A sketch file is missing, damaged or from a later release.

    Examples
    --------
    >>> sc.Sketch.from_bytes(sketch.to_bytes()[:-1])
    Traceback (most recent call last):
    sketchcore.errors.SketchFileError: ... it was cut short ...
    """


class TaskError(SketchError):
    """A task, model or comparison cannot work on this sketch with these options.

    Examples
    --------
    >>> sc.decode(sketch, "pca", k=5)
    Traceback (most recent call last):
    sketchcore.errors.TaskError: k is 5, but there are only 2 coordinates. Lower k.
    """


class PrivacyError(SketchError):
    """A private release cannot be made as asked.

    Examples
    --------
    >>> sc.release(rows, spec, epsilon=1)
    Traceback (most recent call last):
    sketchcore.errors.PrivacyError: The spec was made from the DataFrame, ...
    """


class InvalidValueError(SketchError, ValueError):
    """A set of options, such as a selection, was given a value that it cannot take."""


class SketchWarning(_Advising, UserWarning):
    """The result stands, but the user should know something about it.

    Attributes
    ----------
    advice : list of Option
        The options that the message advises, if any.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="always", record=True) as caught:
    ...     by_site = sc.sketch(rows, sc.Spec.from_data(rows, size=16))
    ...     _ = sc.query(by_site, "SELECT count(*) WHERE site = 'North'")
    >>> print(caught[0].message)
    No row has 'North' in "site". Did you mean 'north'?
    """


_PLAINER = {
    "missing": "a value is needed",
    "extra_forbidden": "no such name belongs here",
    "json_invalid": "it is not JSON ({error})",
    "model_attributes_type": "it should be a JSON object",
    "union_tag_invalid": "{discriminator} should be one of {expected_tags}, not '{tag}'",
    "union_tag_not_found": "{discriminator} is needed",
}


def cause_of(finding: Mapping[str, Any]) -> str:
    """Return one of pydantic's findings in plain words."""
    if plainer := _PLAINER.get(finding["type"]):
        return plainer.format_map(finding.get("ctx", {}))
    return re.sub("^Input", "it", finding["msg"].removeprefix("Value error, "))


def describe_invalid(error: ValidationError) -> str:
    """Return pydantic's findings as one line."""
    return describe_findings(error.errors())


def describe_findings(findings: Sequence[Mapping[str, Any]]) -> str:
    places = (".".join(map(str, finding["loc"])) for finding in findings[:5])
    causes = zip(places, map(cause_of, findings), strict=False)
    return "; ".join(f"{place}: {cause}" if place else cause for place, cause in causes)

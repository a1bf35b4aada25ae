"""Every deliberate error and warning."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class SketchError(Exception):
    """The base of every deliberate error. Its message names the cause and the fix."""


class DataError(SketchError):
    """A table cannot be read, or does not hold what was asked of it."""


class SpecError(SketchError):
    """A spec cannot be made or read."""


class SpecMismatchError(SpecError):
    """Two things that must share one spec do not."""


class SketchFileError(SketchError):
    """A sketch file is missing, damaged or from a later release."""


class TaskError(SketchError):
    """A task, model or comparison cannot work on this sketch with these options."""


class PrivacyError(SketchError):
    """A private release cannot be made as asked."""


class SketchWarning(UserWarning):
    """The result stands, but the user should know something about it."""


_PLAINER = {"missing": "a value is needed", "extra_forbidden": "no such name belongs here"}


def describe_invalid(error: ValidationError) -> str:
    """Return pydantic's findings as one line."""
    findings = []
    for found in error.errors()[:5]:
        place = ".".join(str(part) for part in found["loc"])
        cause = _PLAINER.get(found["type"]) or found["msg"].removeprefix("Value error, ")
        findings.append(f"{place}: {cause}" if place else cause)
    return "; ".join(findings)

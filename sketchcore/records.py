"""The base of everything that is stored or sent as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Annotated, Any, Self, SupportsIndex

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import to_json

import sketchcore
from sketchcore.errors import InvalidValueError, SketchError, describe_invalid
from sketchcore.pickling import restore

_NUMPYDOC_SECTION = re.compile(r"\n\n[A-Z][\w ]+\n-{3,}\n")


def _without_sections(schema: dict[str, Any]) -> None:
    """Keep a docstring's Python examples out of the OpenAPI document."""
    if "description" in schema:
        schema["description"] = _NUMPYDOC_SECTION.split(schema["description"])[0]


class Record(BaseModel):
    """An immutable, finite, strictly named JSON value that may cache what it derives."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        json_schema_extra=_without_sections,
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any], failure: type[SketchError], what: str) -> Self:
        """Validate `values`, or raise `failure` with the findings on one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise failure(f"{what}: {describe_invalid(error)}.") from None

    def _fields(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in type(self).model_fields}

    def copy_with(self, **changes: Any) -> Self:
        """Return a copy with other values in some fields. The values are not validated."""
        return self.model_copy(update=changes)

    # Cached values live beside the fields, and must not be copied, compared or pickled.
    def __copy__(self) -> Self:
        copied = super().__copy__()
        for name in self.__dict__.keys() - type(self).model_fields.keys():
            del copied.__dict__[name]
        return copied

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self.model_construct(set(self.model_fields_set), **deepcopy(self._fields(), memo))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def __getstate__(self) -> dict[Any, Any]:
        return {**super().__getstate__(), "__dict__": self._fields()}

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        name = type(self).__name__
        if name in sketchcore.__all__ and getattr(sketchcore, name) is type(self):
            return restore, (f"{name}.model_validate", self.model_dump(mode="json"))
        return super().__reduce_ex__(protocol)


class CheckedRecord(Record):
    """A record that programs make by hand. Its constructor raises `InvalidValueError`."""

    @classmethod
    def _from_python(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Convert what only Python may pass, such as a path. JSON stays as strict as its schema."""
        return fields

    if not TYPE_CHECKING:  # Type checkers derive the signature from the fields.

        def __init__(self, /, **fields: Any) -> None:
            try:
                super().__init__(**self._from_python(fields))
            except ValidationError as error:
                name = type(self).__name__
                raise InvalidValueError(f"Invalid {name}: {describe_invalid(error)}.") from None

        # Without this mark, pydantic would validate JSON and requests through the constructor.
        __init__.__pydantic_base_init__ = True


def as_list(names: object) -> Any:
    """Let one name, or any collection such as a DataFrame's columns, stand for a list of names."""
    if names is None or isinstance(names, Mapping):
        return names
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        return [names]
    return names.tolist() if hasattr(names, "tolist") else list(names)


Names = Annotated[list[str], BeforeValidator(as_list)]


def parse_json(text: str | bytes, failure: type[SketchError], name: str) -> Any:
    """Parse JSON, or raise `failure`."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise failure(f"{name} is not JSON ({error}). Check that it is the right file.") from None
    try:
        to_json(value)
    except ValueError:
        raise failure(
            f"{name} holds half of a surrogate pair, such as \\ud800, which is not text, or is "
            "nested too deeply. Write it as UTF-8."
        ) from None
    return value


def require_version(content: Mapping[str, Any], newest: int) -> None:
    """Raise ValueError if stored content comes from a later release."""
    version = content.get("version")
    if isinstance(version, int) and version > newest:
        raise ValueError(
            f"it has format version {version} and this release reads up to {newest}; "
            "upgrade sketchcore"
        )

"""The base of everything that is stored or sent as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sketchcore.errors import SketchError, describe_invalid


class Record(BaseModel):
    """An immutable, finite, strictly named JSON value that may cache what it derives."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def _checked(cls, values: Mapping[str, Any], failure: type[SketchError], what: str) -> Self:
        """Validate `values`, or raise `failure` with the findings on one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise failure(f"{what}: {describe_invalid(error)}.") from None

    def _fields(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in type(self).model_fields}

    def _with(self, **changes: Any) -> Self:
        """Return a copy with other values in some fields, and nothing cached."""
        return self.model_construct(**{**self._fields(), **changes})

    # Cached arrays live beside the fields, and must be neither compared nor pickled.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.model_dump() == other.model_dump()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def __getstate__(self) -> dict[Any, Any]:
        return {**super().__getstate__(), "__dict__": self._fields()}


def parse_json(text: str | bytes, failure: type[SketchError], name: str) -> Any:
    """Parse JSON, or raise `failure`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise failure(f"{name} is not JSON ({error}). Check that it is the right file.") from None


def require_version(content: Mapping[str, Any], newest: int) -> None:
    """Raise ValueError if stored content comes from a later release."""
    version = content.get("version")
    if isinstance(version, int) and version > newest:
        raise ValueError(
            f"it has format version {version} and this release reads up to {newest}; "
            "upgrade sketchcore"
        )

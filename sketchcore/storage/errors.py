"""What a store can refuse or suffer, and records that refuse a bad value in the same way."""

from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from sketchcore.errors import SketchError, describe_invalid
from sketchcore.records import Record


class StoreError(SketchError):
    """The store cannot be reached or written. The same request is safe to send again."""


class DamageError(SketchError):
    """Something stored is missing or altered."""

    def __init__(self, key: str, fault: str) -> None:
        super().__init__(
            f"The store is damaged: {key} {fault}. Run `sketchcore store verify`, "
            "and restore what it names from a backup."
        )
        self.finding = f"{key} {fault}"


class NotFoundError(SketchError):
    """There is no collection, contribution, job or token of this name."""


class ConflictError(SketchError):
    """A request contradicts what the store already holds."""


class PolicyError(SketchError):
    """A collection's policy does not allow this contribution or selection."""


class InvalidValueError(SketchError, ValueError):
    """A selection, a policy or the settings were given a value that they cannot take."""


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

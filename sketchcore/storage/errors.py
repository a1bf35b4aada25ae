"""What a store can refuse or suffer, and records that refuse a bad value in the same way."""

from sketchcore.errors import SketchError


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

"""Limits on what a body becomes, which its own size does not show: its sums and its labels."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from sketchcore.errors import Option, SpecError
from sketchcore.sketching import MAX_GROUPS, Sketch, Spec
from sketchcore.storage import GroupQuota, Role, require_short_labels
from sketchcore.tables import Allowance, Block, ColumnSelection, Table, TooLargeError
from sketchcore_service.server.settings import Settings

_OBJECT_BYTES = 4096
_SMALLER_SPEC = (
    "Make the spec with a smaller ",
    Option("size"),
    ", fewer columns or fewer groups.",
)


def group_bytes(spec: Spec) -> int:
    """Return about how much memory one group's sums take, before any tail shells."""
    total = _OBJECT_BYTES + 16 * spec.size + 8 * len(spec.encoding.names) ** 2 + _local_bytes(spec)
    if binning := spec.binning:
        total += binning.cells * (1 + 2 * len(binning.scores)) + 9 * int(binning.starts[-1])
    return total


def group_file_bytes(spec: Spec) -> int:
    """Return about what one group adds to a file, counting only what does not compress."""
    width, numbers = len(spec.encoding.names), len(spec.encoding.numbers)
    return 6 * spec.size + 4 * numbers * (2 * width - numbers) + _local_bytes(spec)


def _local_bytes(spec: Spec) -> int:
    return 16 * int(np.prod(spec.local.shape)) if spec.local else 0


def most_parts(spec: Spec, settings: Settings) -> int:
    """Return how many groups' sums, over all of its periods, one request may make."""
    return (settings.max_sums_mb << 20) // group_bytes(spec)


def most_groups(spec: Spec, settings: Settings) -> int:
    """Return how many groups a collection may have, so that its whole sum fits in memory."""
    return min(MAX_GROUPS, most_parts(spec, settings))


def group_quota(spec: Spec, settings: Settings, role: Role) -> GroupQuota:
    return GroupQuota(most_groups(spec, settings), role == "site", spec.groups or ())


def _most_groups_in_a_file(spec: Spec, settings: Settings) -> int:
    room = (settings.max_body_mb << 20) - len(spec.canonical)
    return min(most_groups(spec, settings), max(0, room) // group_file_bytes(spec))


def require_usable(spec: Spec, settings: Settings, groups: Iterable[str] = ()) -> None:
    """Refuse a spec if its sketch of the declared groups, and these, would be refused."""
    labels = {*(spec.groups or ()), *groups}
    require_short_labels(spec, labels)
    count = max(1, len(labels))
    if count > _most_groups_in_a_file(spec, settings):
        raise SpecError(
            f"A sketch of this spec, with {count} group(s), would be refused: its file would be "
            f"about {count * group_file_bytes(spec) / 2**20:,.0f} MiB and its sums "
            f"{count * group_bytes(spec) / 2**20:,.0f} MiB, and the limits are "
            f"{settings.max_body_mb:,} (--max-body-mb) and {settings.max_sums_mb:,} "
            "(--max-sums-mb). ",
            *_SMALLER_SPEC,
        )


def require_usable_for(table: Table, spec: Spec, settings: Settings) -> None:
    """Do the same for the groups in a sample of the table that a spec was made from."""
    if spec.by is not None and _most_groups_in_a_file(spec, settings) < MAX_GROUPS:
        labels = table.sample(ColumnSelection(labels=(spec.by,)), 100_000).labels[spec.by]
        used = np.unique(labels.codes[labels.codes >= 0])
        require_usable(spec, settings, (labels.names[code] for code in used))


def spec_warnings(spec: Spec, settings: Settings) -> list[str]:
    """Say how many groups fit, if the spec leaves their number open and not all would."""
    most = _most_groups_in_a_file(spec, settings)
    if spec.by is None or spec.groups or most >= MAX_GROUPS:
        return []
    return [
        f"Each group is so large that this service takes sketches of at most about {most} values "
        f'of "{spec.by}". If there are more, use a spec with a smaller size or fewer columns.'
    ]


class SumsMeter:
    """Refuses one request's rows or sketches as soon as their sums are past the limits."""

    def __init__(self, versions: list[Spec], settings: Settings) -> None:
        self._versions, self.spec, self.settings = versions, versions[-1], settings
        self._labels: set[str] = set()
        self._allowance = Allowance("the batch", settings.max_decoded_mb << 20)

    def add_rows(self, block: Block) -> None:
        """Count the groups of a block that is about to be sketched."""
        if self.spec.by is None:
            return
        labels = block.labels[self.spec.by]
        used = np.flatnonzero(np.bincount(labels.codes + 1)[1:])
        self._labels.update(labels.names[code] for code in used[: MAX_GROUPS + 1])
        require_short_labels(self.spec, self._labels)
        # More than `MAX_GROUPS` has an error of its own.
        if (most := most_groups(self.spec, self.settings)) < min(len(self._labels), MAX_GROUPS):
            raise TooLargeError(
                f'The rows have more than {most} values of "{self.spec.by}", which is all that '
                "fits in this service's memory for sums (--max-sums-mb). ",
                *_SMALLER_SPEC,
            )

    def read_sketch(self, content: bytes, place: str) -> Sketch:
        """Return the sketch in one file of a batch, and count it."""
        sketch = Sketch.from_bytes(content, self._versions, place)
        if not self.spec.extends(sketch.spec):  # The other files then need not parse it again.
            self._versions, self.spec = [*self._versions, sketch.spec], sketch.spec
        labels = [*sketch.parts, *sketch.skipped_profiles]
        self._allowance.earn(len(content))
        self._allowance.spend(sketch.nbytes + sum(_OBJECT_BYTES + len(each) for each in labels))
        if self._allowance.decoded > self.settings.max_sums_mb << 20:
            raise TooLargeError(
                f"The sums in this request come to more than {self.settings.max_sums_mb:,} MiB "
                "(--max-sums-mb). Send fewer periods at a time, or choose a longer ",
                Option("period"),
                ".",
            )
        return sketch

"""Matching the column names that were asked for with a table's own."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence

from sketchcore.errors import DataError
from sketchcore.tables.blocks import ColumnSelection

_LISTED = 20


def positional_names(count: int) -> tuple[str, ...]:
    """Return the names of columns that have none of their own."""
    return tuple(f"x{index}" for index in range(count))


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def matches(name: str, own: Collection[str]) -> list[str]:
    """Return the exact matches or, failing that, those that differ only in case and spacing."""
    if name in own:
        return [other for other in own if other == name]
    folded = _folded(name)
    return [other for other in own if _folded(other) == folded]


def resolve(name: str, own: Collection[str], place: str) -> str:
    """Return the one column of `own` that `name` means."""
    found = matches(name, own)
    if len(found) == 1:
        return found[0]
    if found:
        raise DataError(f'{place} has {len(found)} columns named like "{name}". Rename one.')
    listed = ", ".join(f'"{other[:60]}"' for other in list(own)[:_LISTED]) or "none"
    more = f" and {len(own) - _LISTED} more" if len(own) > _LISTED else ""
    close = difflib.get_close_matches(name, list(own), n=1)
    hint = f' Did you mean "{close[0]}"?' if close else ""
    raise DataError(f'{place} has no column "{name}". Its columns are {listed}{more}.{hint}')


def requested(request: ColumnSelection) -> list[str]:
    """Return each name in a request, once."""
    return list(dict.fromkeys((*request.numbers, *request.labels, *request.raw)))


def positions(request: ColumnSelection, own: Sequence[str], place: str) -> dict[str, int]:
    """Return the position in `own` of each requested name."""
    index = {name: position for position, name in enumerate(own)}
    unique = len(index) == len(own)
    return {
        name: index[name if unique and name in index else resolve(name, own, place)]
        for name in requested(request)
    }

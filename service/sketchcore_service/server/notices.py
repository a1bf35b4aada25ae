"""Catching the warnings of one thread's work, to send them to the user and not to the log."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sketchcore.errors import SketchWarning

_caught: ContextVar[list[SketchWarning] | None] = ContextVar("caught", default=None)


class _Router:
    def __init__(self, fallback: Any) -> None:
        self._fallback = fallback

    def __call__(self, message: Warning | str, category: type[Warning], *place: Any) -> None:
        caught = _caught.get()
        if caught is not None and isinstance(message, SketchWarning):
            caught.append(message)
        else:
            self._fallback(message, category, *place)


@contextmanager
def capture_warnings() -> Iterator[list[SketchWarning]]:
    """Like `warnings.catch_warnings(record=True)`, which is not safe among threads."""
    if not isinstance(warnings.showwarning, _Router):
        warnings.showwarning = _Router(warnings.showwarning)  # type: ignore[assignment]
    warnings.simplefilter("always", SketchWarning)
    caught: list[SketchWarning] = []
    mark = _caught.set(caught)
    try:
        yield caught
    finally:
        _caught.reset(mark)


def as_header(notices: Sequence[str]) -> dict[str, str]:
    """Return the header that carries warnings beside a file: a JSON list, short and in ASCII."""
    return {"Sketch-Warnings": json.dumps([notice[:300] for notice in notices[:10]])}

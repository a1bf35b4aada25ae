"""Pickles that outlive a move of the code. Users' pickles name this module, so it stays put.

An object is pickled as its file's content and the public name of what reads it.
"""

from functools import lru_cache
from importlib import import_module
from operator import attrgetter
from typing import Any


def restore(reader: str, *content: Any) -> Any:
    """Call `reader`, a dotted name in `sketchcore` such as ``Sketch.from_bytes``, on `content`."""
    return attrgetter(reader)(import_module("sketchcore"))(*content)


@lru_cache(maxsize=4)
def restore_shared(reader: str, text: str) -> Any:
    """Do as `restore` for an immutable object, so that its copies share what it has derived."""
    return restore(reader, text)


def pipeline_step(name: str, columns: list[dict[str, Any]]) -> Any:
    """Make one of our steps in a scikit-learn pipeline, which have no public names."""
    return getattr(import_module("sketchcore.tasks"), name).from_dicts(columns)

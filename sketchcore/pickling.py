"""Pickles that outlive a move of the code. Users' pickles name this module, so it stays put.

An object is pickled as its file's content and the public name of what reads it. Pickles made before
that rule name the modules of their day, for which stand-ins are registered here.
"""

import sys
from functools import partial
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

# A former module, and the subpackage whose interface now has its classes.
_FORMER_MODULES = {
    "comparison.monitoring": "monitoring",
    "comparison.symbols": "comparison",
    "decoding.cloud": "decoding",
    "sketching.local": "sketching",
    "sketching.sums": "sketching",
    "tasks.risks": "evaluation",
}
_FORMER_NAMES = {"Cloud": "WeightedPoints"}


def restore(reader: str, *content: Any) -> Any:
    """Call `reader`, a dotted name in `sketchcore` such as ``Sketch.from_bytes``, on `content`."""
    return attrgetter(reader)(import_module("sketchcore"))(*content)


def pipeline_step(name: str, columns: list[dict[str, Any]]) -> Any:
    """Make one of our steps in a scikit-learn pipeline, which have no public names."""
    return getattr(import_module("sketchcore.tasks"), name).from_dicts(columns)


def _moved_class(subpackage: str, name: str) -> Any:
    # Tools that walk `sys.modules` ask for names such as `__file__`, and must not import anything.
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(import_module(f"sketchcore.{subpackage}"), _FORMER_NAMES.get(name, name))


def register_former_modules() -> None:
    for former, subpackage in _FORMER_MODULES.items():
        stand_in = ModuleType(f"sketchcore.{former}")
        vars(stand_in)["__getattr__"] = partial(_moved_class, subpackage)
        sys.modules[stand_in.__name__] = stand_in

"""Pickles of release 0.1.0, which name its private modules and hold its private fields.

Each of our objects is loaded as a stand-in that only keeps its fields, and is then made anew from
them. A pickle can run code, so nothing is loaded but arrays and scikit-learn's estimators.
"""

from __future__ import annotations

import copy
import inspect
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

import sketchcore as sc
from sketchcore import decoding, estimators, tasks
from sketchcore.errors import SketchError
from sketchcore.files import read_file, write_file
from sketchcore.sketching import Column, Moments, Noise, Shell, Sums

_PLAIN = {
    *(("builtins", name) for name in ("slice", "set", "frozenset", "complex", "bytearray")),
    *(("numpy", name) for name in ("ndarray", "dtype")),
    *(("numpy._core.multiarray", name) for name in ("_reconstruct", "scalar")),
    ("numpy._core.numeric", "_frombuffer"),
    *(("datetime", name) for name in ("datetime", "timedelta", "timezone")),
}


class _Former:
    """An object of the class that had this one's name."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.fields = state.get("__dict__", state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        name = type(self).__name__
        if name.endswith("Model"):
            return sc.Model.from_dict(_as_json(self))
        if name == "Column" or hasattr(getattr(sc, name, None), "model_validate"):
            return getattr(sc, name, Column).model_validate(_as_json(self))
        if name == "Encoding":  # Only the functions of a target's log scale held one.
            return tasks.TargetScale(copy.deepcopy(self.fields["columns"], memo), "skip")
        if name == "Sums":
            fields = self._arguments(Sums, memo)
            shells = {
                at: Shell(each.moments, each.features) for at, each in fields["shells"].items()
            }
            fields["shells"] = shells
            return Sums(**fields)
        if name == "Coreset":
            return sc.Coreset(*copy.deepcopy([self.fields["_spec"], self.fields["_cloud"]], memo))
        now = {
            "Sketch": sc.Sketch,
            "Moments": Moments,
            "Noise": Noise,
            "Cloud": decoding.WeightedPoints,
            "RowEncoder": tasks.RowEncoder,
        }[name]
        return now(**self._arguments(now, memo))

    def _arguments(self, now: Any, memo: dict[int, Any]) -> dict[str, Any]:
        """Return the fields that a class takes, and not what was cached beside them."""
        wanted = inspect.signature(now).parameters
        return copy.deepcopy({k: v for k, v in self.fields.items() if k in wanted}, memo)


class _Method:
    """A bound method of an `Encoding`."""

    def __init__(self, encoding: _Former, name: str) -> None:
        self._encoding = encoding
        self._name = {"transform": "transform", "restore": "inverse_transform"}[name]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return getattr(copy.deepcopy(self._encoding, memo), self._name)


def _as_json(value: Any) -> Any:
    if isinstance(value, _Former):
        return _as_json(value.fields)
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


class _UpToDate(Exception):
    pass


class _Loader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "sketchcore.pickling":
            raise _UpToDate
        if (module, name) == ("builtins", "getattr"):
            return _Method
        if module.startswith("sketchcore.") and module != estimators.__name__:
            return type(name, (_Former,), {})
        if (module, name) in _PLAIN:
            return super().find_class(module, name)
        if module.split(".")[0] in ("sklearn", "sketchcore") and name.isidentifier():
            found = super().find_class(module, name)
            is_ours = getattr(found, "__module__", None) == estimators.__name__
            if isinstance(found, type) and (is_ours or issubclass(found, BaseEstimator)):
                return found
        raise SketchError(
            f"The pickle holds {module}.{name}, which is not loaded here, since a pickle can run "
            "code. Under sketchcore 0.1.0 or 0.2.0, pickle our objects alone, or use their `save`."
        )


def migrate_pickle(path: Path) -> str:
    """Rewrite a pickle in today's form, and keep the old one beside it."""
    content = read_file(path, SketchError)
    if not content.startswith(pickle.PROTO):
        raise SketchError(
            f"{path} is neither a store nor a pickle. Sketch, spec and model files of every "
            "format open as they are."
        )
    try:
        converted = pickle.dumps(copy.deepcopy(_Loader(io.BytesIO(content)).load()))
    except _UpToDate:
        return f"{path} is up to date."
    except (
        pickle.UnpicklingError,
        EOFError,
        ImportError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise SketchError(
            f"{path} cannot be converted ({type(error).__name__}: {str(error)[:200]}). Load it "
            "under the release that made it, and use the `save` of its sketch or model."
        ) from None
    kept = path.with_name(f"{path.name}.0.1.0")
    write_file(kept, content)
    write_file(path, converted)
    return f"Converted {path}. The old file is now {kept}."

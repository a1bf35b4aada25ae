"""Compiling with Numba, less the work that only delays a first run or a start from the cache.

The subclasses leave out steps of Numba's own, and change nothing in what the code computes.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

from sketchcore.sketching.kernel import vectors

Function = TypeVar("Function", bound=Callable[..., Any])

# For a function that allocates nothing. Reference counts would lengthen its compilation.
LEAN: dict[str, Any] = {"_nrt": False}


class _Cache(FunctionCache):  # type: ignore[misc]
    allocates = True

    def load_overload(self, signature: object, context: object) -> object:
        """Numba would first import all that compiling needs, SciPy included."""
        if self.allocates:
            rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: object, result: object) -> None:
        with suppress(OSError):  # The disk may be full.
            super().save_overload(signature, result)


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Leave it to the passes over the whole module, which repeat those over each function."""
        module.data_layout = self._codegen._data_layout


class _Fragment(_Library):
    """Code that is only ever inlined. It is optimised, and becomes machine code, in its callers."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(Compiler):  # type: ignore[misc]
    library = _Library

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _InnerPipeline(_Pipeline):
    library = _Fragment


_SHARED = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Pipeline}


def _checksum(function: Callable[..., Any]) -> int:
    """Sum up the files of a function, of the vectors, and of the compiled functions it imports."""
    imported = (v.py_func for v in function.__globals__.values() if isinstance(v, Dispatcher))
    files = {vectors.__file__, *(each.__code__.co_filename for each in (function, *imported))}
    return zlib.crc32(b"".join(sorted(Path(file).read_bytes() for file in files)))


def compiled(*fastmath: str, **options: bool | str) -> Callable[[Function], Function]:
    """Compile on the first call, to run without the GIL, and keep the result on disk."""
    chosen = {**_SHARED, "nogil": True, "fastmath": set(fastmath), **options}

    def compile_lazily(function: Function) -> Function:
        # Numba's cache misses a change to another file, and fails on an entry whose types have
        # been renamed. So the name records the code.
        function.__qualname__ += f"_{_checksum(function):x}"
        dispatcher = numba.njit(**chosen)(function)
        with suppress(RuntimeError):  # A read-only installation has nowhere to cache.
            dispatcher._cache = _Cache(function)
            dispatcher._cache.allocates = options.get("_nrt", True)
        return cast(Function, dispatcher)

    return compile_lazily


def inner(function: Function) -> Function:
    """Compile a function that allocates nothing into its compiled callers."""
    options = {**_SHARED, **LEAN, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options | {"pipeline_class": _InnerPipeline})(function))

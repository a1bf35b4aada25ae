"""Holding BLAS to one thread, and stopping long work that is no longer wanted.

The products here are small, and more threads only slow them.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

_lock = threading.Lock()
_limit = ExitStack()
_users = 0
_limited: set[bool] = set()
_stop_check: ContextVar[Callable[[], None]] = ContextVar("stop_check", default=lambda: None)


@cache
def _libraries(numpy_only: bool) -> Any:
    from threadpoolctl import ThreadpoolController

    # SciPy's BLAS is the one that Numba calls, and only loaded libraries can be limited.
    if not numpy_only and os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg.cython_blas  # noqa: F401
    return ThreadpoolController()


@contextmanager
def single_threaded_blas(*, numpy_only: bool = False) -> Iterator[None]:
    """Limit BLAS until the last thread that asked is done, since the setting is process-wide.

    `numpy_only` saves loading SciPy.
    """
    global _users
    with _lock:
        if numpy_only not in _limited:
            _limit.enter_context(_libraries(numpy_only).limit(limits=1, user_api="blas"))
            _limited.add(numpy_only)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
                _limited.clear()


@contextmanager
def stoppable(check: Callable[[], None]) -> Iterator[None]:
    """Have each `stopping_point` in this block call `check`, which raises to stop the work."""
    mark = _stop_check.set(check)
    try:
        yield
    finally:
        _stop_check.reset(mark)


def stopping_point() -> None:
    """Let the caller stop the work here. A loop that can run for seconds calls this."""
    _stop_check.get()()


def helper_threads(count: int) -> ThreadPoolExecutor:
    """Return a pool whose threads have this one's context, and so stop when its work does."""
    context = copy_context()
    return ThreadPoolExecutor(count, initializer=lambda: [key.set(context[key]) for key in context])

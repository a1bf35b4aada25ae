"""Holding BLAS to one thread, and stopping long work that is no longer wanted.

The products here are small, and more threads only slow them.
"""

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
_stop_check: ContextVar[Callable[[], None]] = ContextVar("stop_check", default=lambda: None)


@cache
def _libraries() -> Any:
    # SciPy's BLAS is the one that Numba calls, and only loaded libraries can be limited.
    import scipy.linalg.cython_blas  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS until the last thread that asked is done, since the setting is process-wide."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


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

"""Compiling in the background, so that a new service's first requests need not wait for it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa

import sketchcore as sc
from sketchcore.threads import stoppable, stopping_point
from sketchcore_service.server.problems import capture_warnings

# Requests that were waiting for the service to start go first.
DELAY_SECONDS = 2.0


@contextmanager
def warming_up() -> Iterator[None]:
    """Run `rehearse` beside this block. Its end waits only for the loop that is being compiled."""
    ended = threading.Event()

    def require_running() -> None:
        if ended.is_set():
            raise InterruptedError

    def run() -> None:
        if not ended.wait(DELAY_SECONDS):
            with suppress(InterruptedError), capture_warnings(), stoppable(require_running):
                rehearse()

    (thread := threading.Thread(target=run, name="warming")).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def rehearse() -> None:
    """Sketch, query and cluster a small table, which compiles or loads the loops that all use."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 400))
    rows = pa.table({"x": x, "y": x + y, "kind": rng.choice(["a", "b"], 400)})
    sketch = sc.sketch(rows, sc.Spec.from_data(rows, all_columns=True, size=128))
    stopping_point()
    sc.query(sketch, "SELECT median(x) FROM t WHERE y > 0.1 AND kind = 'a'")
    sc.decode(sketch, "kmeans", k=2)

"""Reaching a Dask cluster or starting one in this process, and what can go wrong with a pass."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from sketchcore.errors import SketchError

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_CONNECT_SECONDS = 10
# These feed a dashboard, which an embedded cluster lacks, and take about 4% of a core.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "500ms",
}


class ClusterError(SketchError):
    """The Dask cluster cannot be reached, or cannot do the work.

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> workers.sketch(rows, spec, client="scheduler:8786")
    Traceback (most recent call last):
    sketchcore_workers.cluster.ClusterError: The client must be a Dask Client, not str. ...
    """


class CancelledError(SketchError):
    """The pass was cancelled, and has no result.

    Examples
    --------
    >>> import threading
    >>> import sketchcore_workers as workers
    >>> cancel = threading.Event()
    >>> cancel.set()
    >>> workers.sketch(rows, spec, cancel=cancel)
    Traceback (most recent call last):
    sketchcore_workers.cluster.CancelledError: The pass was cancelled.
    """


@contextmanager
def connect(scheduler: str | None = None) -> Iterator[Client]:
    """Connect to a Dask cluster for the length of a ``with`` block.

    Parameters
    ----------
    scheduler : str, optional
        An address such as ``tcp://host:8786``. A ``tls://`` address takes its certificates from
        Dask's own configuration. With none, a cluster of threads starts here, bound to loopback.

    Yields
    ------
    distributed.Client

    Raises
    ------
    ClusterError
        If the scheduler does not answer within 10 seconds.

    Examples
    --------
    >>> import sketchcore_workers as workers
    >>> with workers.connect() as client:
    ...     workers.sketch(rows, spec, client=client).count
    600
    """
    from distributed import Client

    with ExitStack() as stack:
        if scheduler is None:
            client = Client(stack.enter_context(_embedded()), set_as_default=False)
        else:
            try:
                client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                cause = str(error).split("\n")[0].rstrip(".")
                raise ClusterError(
                    f"Cannot reach a Dask scheduler at {scheduler}: {cause}. Check the address, "
                    "such as tcp://host:8786, and for tls:// the certificates."
                ) from error
        yield stack.enter_context(client)


def _embedded() -> LocalCluster:
    from dask import config
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    # A scheduler runs whatever it is sent, so every port is bound to loopback.
    with config.set(_UNWATCHED):
        return LocalCluster(
            n_workers=1,
            threads_per_worker=CPU_COUNT,
            processes=False,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )


def require_same_python(client: Client) -> None:
    """Refuse a cluster with another Python. A task travels as bytecode, which would crash it."""
    versions: Any = client.get_versions(check=False)
    machines = {"The Dask scheduler": versions["scheduler"]}
    machines |= {f"The Dask worker at {at}": each for at, each in versions["workers"].items()}
    ours = "{}.{}".format(*sys.version_info)
    for name, version in machines.items():
        theirs = ".".join(version["host"]["python"].split(".")[:2])
        if theirs != ours:
            raise ClusterError(
                f"{name} runs Python {theirs}, and this is Python {ours}. Use the same version "
                "here, on the scheduler and on every worker."
            )

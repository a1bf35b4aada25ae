"""Running the service under uvicorn."""

from __future__ import annotations

import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from sketchcore.errors import SketchError
from sketchcore_service.server.app import create_app
from sketchcore_service.server.settings import Settings


def _prepare(settings: Settings) -> tuple[uvicorn.Server, socket.socket, str]:
    """Open the store and then the port, so that nothing listens if either is refused."""
    config = uvicorn.Config(
        create_app(settings),
        http="h11",  # Unlike httptools, it bounds the size of the headers.
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=settings.shutdown_seconds,
    )
    is_ipv6 = ":" in settings.host
    try:
        listener = socket.create_server(
            (settings.host, settings.port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise SketchError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from error
    # Accepted sockets inherit this; without it, a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The event loop takes the interpreter back from decoding threads this often.
    sys.setswitchinterval(0.001)
    host = f"[{settings.host}]" if is_ipv6 else settings.host
    return uvicorn.Server(config), listener, f"http://{host}:{listener.getsockname()[1]}"


def serve(settings: Settings, announce: Callable[[str], object]) -> None:
    """Serve until SIGINT or SIGTERM, then let requests finish. `announce` is given the URL."""
    server, listener, url = _prepare(settings)
    # Uvicorn raises the signal again after its shutdown, which would make a clean exit look bad.
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, server.handle_exit)
    announce(url)
    server.run([listener])


@contextmanager
def serving(settings: Settings) -> Iterator[str]:
    """Serve on a thread of this process, and give the URL."""
    server, listener, url = _prepare(settings)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()

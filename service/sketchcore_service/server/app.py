"""The ASGI application, and running it under uvicorn."""

from __future__ import annotations

import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import sketchcore
from sketchcore.errors import Option, SketchError
from sketchcore_service.schemas import SpecRequest
from sketchcore_service.server import problems
from sketchcore_service.server.access import identify
from sketchcore_service.server.middleware import RequestMiddleware
from sketchcore_service.server.routes import (
    collections,
    comparisons,
    contributions,
    jobs,
    models,
    monitors,
    page,
    questions,
    refinements,
    reports,
    specs,
    stored_models,
    versions,
)
from sketchcore_service.server.runtime import Runtime
from sketchcore_service.server.settings import Settings
from sketchcore_service.server.warming import warming_up

TOPICS = (
    *(specs, collections, versions, contributions, jobs, questions),
    *(models, stored_models, comparisons, reports, refinements, monitors),
)


def create_app(settings: Settings) -> FastAPI:
    """Open the store, and return the ASGI application that serves it.

    Parameters
    ----------
    settings : Settings
        The server that runs the application opens the port and sets up logging. A store with no
        token is given an admin's, unless `no_auth` is set. It is printed to standard error, and
        the same user's shell and `Client` find it by themselves.

    Returns
    -------
    fastapi.FastAPI
        The routes and the page. It can be mounted under a path prefix. Its lifespan, if that is
        run, ends its jobs cleanly when the server stops.

    Examples
    --------
    >>> app = create_app(Settings(store="store"))
    >>> app.url_path_for("decode", name="trips")
    '/v1/collections/trips/decode'
    >>> uvicorn.run(app, port=8000)  # doctest: +SKIP
    """
    if not isinstance(settings, Settings):
        raise SketchError('create_app takes settings, as in create_app(Settings(store="store")).')
    runtime = Runtime(settings)
    if first := runtime.first_token:
        print(f"To sign the page in, add #token={first.secret} to its address.", file=sys.stderr)
    return _application(runtime)


def _application(runtime: Runtime) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with runtime.running():
            yield

    # A script from another host would run on the origin that holds the page's token.
    app = FastAPIOffline(
        title="sketchcore",
        version=sketchcore.__version__,
        summary="Collect sketches from many sites, and decode models, risks and drift from them.",
        lifespan=lifespan,
        dependencies=[Depends(problems.require_text)],
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.runtime = runtime
    problems.install(app)
    app.add_middleware(RequestMiddleware, runtime=runtime)
    for routes in TOPICS:
        app.include_router(routes.router, prefix="/v1", responses=problems.DOCUMENTED)
    app.include_router(page.router)

    @app.get("/healthz", tags=["operations"])
    async def healthz() -> dict[str, str]:
        """Say that the process is serving. This does not touch the store."""
        return {"status": "ok"}

    @app.get("/metrics", tags=["operations"], response_class=PlainTextResponse)
    def metrics(request: Request) -> Response:
        """Give this process's metrics. The count of rows needs an admin's or a reader's token."""
        content = generate_latest(runtime.metrics.registry)
        with suppress(HTTPException, SketchError):
            if not identify(runtime, request.scope).site:
                content += generate_latest(runtime.metrics.for_readers)
        return Response(content, media_type=CONTENT_TYPE_LATEST)

    _describe_spec_request(app)
    return app


def _describe_spec_request(app: FastAPI) -> None:
    """Add the schema that POST /specs refers to; FastAPI cannot see a body read by hand."""
    generate = app.openapi

    def openapi() -> dict[str, object]:
        document = generate()
        schemas = document["components"]["schemas"]
        if "SpecRequest" not in schemas:
            schema = SpecRequest.model_json_schema(ref_template="#/components/schemas/{model}")
            schemas.update({**schema.pop("$defs"), **schemas, "SpecRequest": schema})
        return document

    app.openapi = openapi  # type: ignore[method-assign]


class Addresses(NamedTuple):
    """A service's URL and, if its user keeps the first token, the URL that signs the page in."""

    url: str
    signed_in: str | None


def _prepare(settings: Settings) -> tuple[uvicorn.Server, socket.socket, Addresses]:
    """Open the store and then the port, so that nothing listens if either is refused."""
    config = uvicorn.Config(
        _application(runtime := Runtime(settings)),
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
            "Choose another ",
            Option("port"),
            " or ",
            Option("host"),
            ".",
        ) from error
    # Accepted sockets inherit this; without it, a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The event loop takes the interpreter back from decoding threads this often.
    sys.setswitchinterval(0.001)
    host = f"[{settings.host}]" if is_ipv6 else settings.host
    port, first = listener.getsockname()[1], runtime.first_token
    reachable = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    # A browser sends no fragment, so the token reaches no proxy's log.
    signed_in = f"http://{reachable}:{port}/#token={first.secret}" if first else None
    return uvicorn.Server(config), listener, Addresses(f"http://{host}:{port}", signed_in)


def serve(settings: Settings, announce: Callable[[Addresses], object]) -> None:
    """Serve until SIGINT or SIGTERM, then let requests finish."""
    server, listener, addresses = _prepare(settings)
    # Uvicorn raises the signal again after its shutdown, which would make a clean exit look bad.
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, server.handle_exit)
    announce(addresses)
    with warming_up():
        server.run([listener])


@contextmanager
def serving(settings: Settings) -> Iterator[str]:
    """Serve on a thread of this process, and give the URL."""
    server, listener, (url, _) = _prepare(settings)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()

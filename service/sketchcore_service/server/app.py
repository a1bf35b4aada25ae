"""The HTTP service."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import sketchcore
from sketchcore_service.schemas import SpecRequest
from sketchcore_service.server import problems
from sketchcore_service.server.gate import Gate
from sketchcore_service.server.routes import (
    budgets,
    collections,
    comparisons,
    contributions,
    jobs,
    models,
    page,
    pictures,
    specs,
)
from sketchcore_service.server.runtime import Runtime
from sketchcore_service.server.settings import Settings


def create_app(settings: Settings) -> FastAPI:
    """Open the store, and return the ASGI application that serves it."""
    runtime = Runtime(settings)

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
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.runtime = runtime
    problems.install(app)
    app.add_middleware(Gate, runtime=runtime)
    for routes in (specs, collections, contributions, budgets, jobs, models, comparisons, pictures):
        app.include_router(routes.router, prefix="/v1", responses=problems.DOCUMENTED)
    app.include_router(page.router)

    @app.get("/healthz", tags=["operations"])
    async def healthz() -> dict[str, str]:
        """Say that the process is serving. This does not touch the store."""
        return {"status": "ok"}

    @app.get("/metrics", tags=["operations"], response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Give this process's metrics, for Prometheus."""
        return Response(generate_latest(runtime.metrics.registry), media_type=CONTENT_TYPE_LATEST)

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

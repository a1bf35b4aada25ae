"""What every request passes before a route reads a byte: its token, its size, and the log."""

from __future__ import annotations

import re
import time
from http import HTTPMethod

import anyio
from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sketchcore.errors import SketchError
from sketchcore_service.server.access import identify
from sketchcore_service.server.monitoring import logger
from sketchcore_service.server.problems import RETRY_SOON, problem, problem_for
from sketchcore_service.server.runtime import Runtime

_STREAMED = re.compile(r"/v1/(specs|collections/[^/]+/sites/[^/]+/(rows|batches))")
_PROBES = ("/healthz", "/metrics")
# In a frame, another origin's page could steer a user's clicks.
_SECURITY_HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}


def _route_path(scope: Scope) -> str:
    """Return the path less any prefix under which the application is served, as routing does."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path


def _fault(error: Exception) -> Response:
    if isinstance(error, OSError):
        return problem(503, "The service cannot use its disk, which may be full.", RETRY_SOON)
    return problem(500, "The service hit a fault, which its log records. Please report it.")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app, self._runtime = app, runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status = time.perf_counter(), 0

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        try:
            # Mounted in another application, this one is given no lifespan.
            self._runtime.start()
            if _route_path(scope).startswith("/v1/"):
                receive = await self._admit(scope, receive)
            # The page's links are relative, so its address must end in a slash.
            app = self._app if _route_path(scope) else RedirectResponse(f"{scope['path']}/")
            await app(scope, receive, answer)
        except (HTTPException, SketchError) as error:
            await problem_for(error)(scope, receive, answer)
        except Exception as error:
            logger.exception("fault")
            if not status:
                await _fault(error)(scope, receive, answer)
        self._record(scope, status, time.perf_counter() - began)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        headers = Headers(scope=scope)
        caller = await anyio.to_thread.run_sync(identify, self._runtime, scope)
        scope.setdefault("state", {})["caller"] = caller
        if headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "Send the file as the body, as with curl --data-binary @FILE.")
        # Files are told apart by their content, and curl calls JSON a form unless told not to.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        return self._limited(_route_path(scope), headers, receive)

    def _limited(self, path: str, headers: Headers, receive: Receive) -> Receive:
        settings = self._runtime.settings
        setting = "max_rows_mb" if _STREAMED.fullmatch(path) else "max_body_mb"
        megabytes = getattr(settings, setting)
        seen, unfinished = 0, True

        def require_within(size: int) -> None:
            if size > megabytes << 20:
                flag = "--" + setting.replace("_", "-")
                detail = f"The body is over {megabytes} MiB. Send less at a time, or raise {flag}."
                raise HTTPException(413, detail)

        async def limited() -> Message:
            nonlocal seen, unfinished
            try:
                with anyio.fail_after(settings.stall_seconds if unfinished else None):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The upload stalled. Send it again.") from None
            seen += len(message.get("body", b""))
            unfinished = message.get("more_body", False)
            require_within(seen)
            return message

        if (declared := headers.get("content-length", "")).isdecimal():
            require_within(int(declared))
        return limited

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "OTHER"
        route = getattr(scope.get("route"), "path", "other")
        metrics = self._runtime.metrics
        metrics.requests.labels(method, route, status).inc()
        metrics.seconds.labels(method, route).observe(seconds)
        if route not in _PROBES:
            caller = scope.get("state", {}).get("caller")
            fields = {"method": method, "route": route, "names": scope.get("path_params", {})}
            fields |= {"status": status, "seconds": round(seconds, 4)}
            logger.info("request", extra={"fields": fields | {"token_id": caller and caller.token}})

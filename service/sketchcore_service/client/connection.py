"""HTTP requests that outlast a service's absence. Every route is safe to call twice."""

from __future__ import annotations

import random
import time
import warnings
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from sketchcore.errors import SketchError, SketchWarning
from sketchcore.storage import check_name
from sketchcore_service.schemas import is_loopback

Result = TypeVar("Result")
_PASSING = {408, 429, 502, 503, 504}
_LONGEST_PAUSE = 10.0


class ServiceError(SketchError):
    """The service refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


def segment(name: str, what: str) -> str:
    """Return a name as one segment of a URL's path."""
    return quote(check_name(name, what), safe="")


def parsed(response: httpx.Response, kind: type[Result]) -> Result:
    # A later service may send fields that this client does not know.
    return TypeAdapter(kind).validate_json(response.content, extra="ignore")


def given(**fields: Any) -> dict[str, Any]:
    """Return the fields that have a value, as JSON values."""
    held = {name: value for name, value in fields.items() if value is not None}
    return dict(to_jsonable_python(held, exclude_none=True, fallback=lambda array: array.tolist()))


class Connection:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        try:
            base = httpx.URL(url.rstrip("/").removesuffix("/v1") + "/v1")
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise ServiceError(
                f"{url} is not a service's URL. Give one like http://localhost:8000."
            )
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ServiceError("The token has characters that no token has. Copy it again.")
        self._place, self._patience = f"{base.scheme}://{base.netloc.decode()}", patience
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=httpx.Timeout(600, connect=10),
            # A proxy named in the environment cannot reach this machine's loopback.
            trust_env=base.scheme == "https" or not is_loopback(base.host),
        )

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, **request: Any) -> httpx.Response:
        """Return a successful response, trying again for as long as a failure may pass."""
        pause, deadline = 0.1, None
        while True:
            asked = 0.0
            try:
                response = self._http.request(method, path, **request)
            except httpx.TransportError as error:
                cause = str(error).rstrip(".") or type(error).__name__
                failure = ServiceError(f"Cannot reach {self._place}: {cause}. Is it running?")
            else:
                if response.is_success:
                    return response
                failure = self._refusal(response)
                if response.status_code not in _PASSING:
                    raise failure
                if (after := response.headers.get("retry-after", "")).isdecimal():
                    asked = float(after)
            if deadline is None:
                deadline = time.monotonic() + self._patience
                if self._patience:
                    warnings.warn(f"{failure} Trying again.", SketchWarning, stacklevel=3)
            if (left := deadline - time.monotonic()) <= 0:
                raise failure
            time.sleep(min(left, max(asked, pause * random.uniform(0.5, 1))))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _refusal(self, response: httpx.Response) -> ServiceError:
        if response.status_code == 401 and "authorization" not in self._http.headers:
            how = "token= in Python, and --token or SKETCHCORE_TOKEN on the command line"
            return ServiceError(f"{self._place} needs a token. Give it as {how}.", 401)
        if response.headers.get("content-type") == "application/problem+json":
            return ServiceError(response.json()["detail"], response.status_code)
        answer = f"{self._place} answered {response.status_code} {response.reason_phrase}"
        return ServiceError(f"{answer}. Check the URL.", response.status_code)

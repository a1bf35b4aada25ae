"""HTTP requests that outlast a service's absence. Every route is safe to call twice."""

from __future__ import annotations

import random
import time
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar
from urllib.parse import quote, urldefrag

import httpx
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from sketchcore.errors import MessagePart, Option, ReadOption, SketchError, SketchWarning
from sketchcore.storage import check_name
from sketchcore.tables import ReadOptions
from sketchcore_service.credentials import CHALLENGE_HEADER, Challenge, saved_secret
from sketchcore_service.schemas import is_loopback

Result = TypeVar("Result")
_TRANSIENT = {408, 429, 502, 503, 504}
_LONGEST_PAUSE = 10.0


class ServiceError(SketchError):
    """The service refused a request, or could not be reached.

    Parameters
    ----------
    detail : str, or sequence of str and Option
        The cause and the fix.
    status : int, optional

    Attributes
    ----------
    status : int or None
        The HTTP status of a refusal, or None if there was no answer.
    advice : list of Option
        The options that the message advises, if any.

    Examples
    --------
    >>> from sketchcore_service import ServiceError
    >>> try:
    ...     client.collection("absent").summary()
    ... except ServiceError as error:
    ...     print(error.status)
    404
    """

    def __init__(self, detail: str | Sequence[MessagePart], status: int | None = None) -> None:
        super().__init__(*([detail] if isinstance(detail, str) else detail))
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args, self.status)


def _message_part(part: str | dict[str, Any]) -> MessagePart:
    """Read one of the `parts` of a problem document."""
    if isinstance(part, str):
        return part
    kind = ReadOption if part["option"] in ReadOptions.model_fields else Option
    return kind(part["option"], part.get("value"))


def segment(name: str, what: str) -> str:
    """Return a name as one segment of a URL's path."""
    return quote(check_name(name, what), safe="")


def parsed(response: httpx.Response, kind: type[Result]) -> Result:
    # A later service may send fields that this client does not know.
    return TypeAdapter(kind).validate_json(response.content, extra="ignore")


def json_fields(**fields: Any) -> dict[str, Any]:
    """Return the fields that have a value, as JSON values."""
    present = {name: value for name, value in fields.items() if value is not None}
    return dict(
        to_jsonable_python(present, exclude_none=True, fallback=lambda array: array.tolist())
    )


class Connection:
    def __init__(self, url: str, token: str | None, patience: float) -> None:
        url, fragment = urldefrag(url)
        if fragment.startswith("token="):  # The address that the service prints.
            token = token or fragment.removeprefix("token=")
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
        self._origin, self._patience = f"{base.scheme}://{base.netloc.decode()}", patience
        self._has_token = bool(token)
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
            retry_after = 0.0
            try:
                response = self._http.request(method, path, **request)
                if response.status_code == 401 and self._answer_challenge(response):
                    response = self._http.request(method, path, **request)
            except httpx.TransportError as error:
                cause = str(error).rstrip(".") or type(error).__name__
                failure = ServiceError(f"Cannot reach {self._origin}: {cause}. Is it running?")
            else:
                if response.is_success:
                    return response
                failure = self._refusal(response)
                if response.status_code not in _TRANSIENT:
                    raise failure
                if (after := response.headers.get("retry-after", "")).isdecimal():
                    retry_after = float(after)
            if deadline is None:
                deadline = time.monotonic() + self._patience
                if self._patience:
                    warnings.warn(SketchWarning(*failure.args, " Trying again."), stacklevel=3)
            if (left := deadline - time.monotonic()) <= 0:
                raise failure
            time.sleep(min(left, max(retry_after, pause * random.uniform(0.5, 1))))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _answer_challenge(self, response: httpx.Response) -> bool:
        """Sign in to a service that this user started on this machine, and say if it is one."""
        url = self._http.base_url
        challenge = Challenge.parse(response.headers.get(CHALLENGE_HEADER, ""))
        if self._has_token or not challenge or not is_loopback(challenge.host):
            return False
        if url.scheme != "http" or url.host not in ("localhost", challenge.host):
            return False
        if not (secret := saved_secret(challenge.token_id)):
            return False
        # "localhost" has two addresses, and someone else may listen on the other.
        self._http.base_url = url.copy_with(host=challenge.host)
        self._http.headers["Authorization"] = f"Bearer {challenge.answer(secret, url.port or 80)}"
        return True

    def _refusal(self, response: httpx.Response) -> ServiceError:
        if response.status_code == 401 and not self._has_token:
            how = ("Pass ", Option("token"), ". Every command reads it from SKETCHCORE_TOKEN.")
            return ServiceError([f"{self._origin} needs a token. ", *how], 401)
        if response.headers.get("content-type") == "application/problem+json":
            problem = response.json()
            parts = problem.get("parts") or [problem["detail"]]
            return ServiceError([_message_part(part) for part in parts], response.status_code)
        answer = f"{self._origin} answered {response.status_code} {response.reason_phrase}"
        return ServiceError(f"{answer}. Check the URL.", response.status_code)

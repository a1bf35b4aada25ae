"""What an operator can choose. Each field is a flag of `serve`, and a SKETCHCORE_* variable."""

from __future__ import annotations

import base64
import os
import re
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from sketchcore.records import CheckedRecord, Names
from sketchcore_service.schemas import is_loopback


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


class Settings(CheckedRecord):
    """The settings of one service process. Each is also a flag of ``sketchcore serve``.

    Parameters
    ----------
    store : str or path
        A folder or s3:// URL that holds the collections. It is created if absent.
    host : str, default "127.0.0.1"
    port : int, default 8000
        0 picks a free port.
    no_auth : bool, default False
        Make no first token, so that every user of this machine is an admin. It is for loopback
        only, refuses forwarded requests, and does not open a store that has tokens.
    data_root : str or path, optional
        The folder or s3:// URL that jobs may read. Without it, they read nothing.
    scheduler : str, optional
        The address of a Dask scheduler for jobs. Without it, they run on threads.
    **others
        The limits, the webhooks and the log level. ``sketchcore serve --help`` describes each.

    Raises
    ------
    SketchError
        If a value is not valid. The error is also a ValueError.

    Examples
    --------
    >>> Settings(store="store", cache_mb=128).port
    8000
    >>> Settings(store="store", port=80_000)
    Traceback (most recent call last):
    sketchcore.errors.InvalidValueError: Invalid Settings: port: ... equal to 65535.
    """

    store: str = Field(min_length=1, description="A folder or s3:// URL that holds collections.")
    host: str = Field(default="127.0.0.1", description="The address to listen on.")
    port: int = Field(default=8000, ge=0, le=65_535, description="0 picks a free port.")
    no_auth: bool = Field(
        default=False, description="Make no first token: every local user is then an admin."
    )
    data_root: str | None = Field(
        default=None, description="The folder or s3:// URL that jobs may read; by default none."
    )
    scheduler: str | None = Field(
        default=None, description="A Dask scheduler for jobs; by default they run on threads."
    )
    heavy_workers: int = Field(default=2, ge=1, description="Decodes and comparisons at once.")
    heavy_queue: int = Field(default=8, ge=0, description="More that may wait; then 429.")
    heavy_seconds: float = Field(default=300, gt=0, description="Stop one that runs this long.")
    max_jobs: int = Field(default=16, ge=1, description="Unfinished jobs; then 429.")
    cache_mb: int = Field(default=1024, ge=0, description="Memory for sketches and coresets.")
    max_body_mb: int = Field(default=64, ge=1, description="The largest sketch file or JSON body.")
    max_rows_mb: int = Field(
        default=1024, ge=1, description="The largest body of rows, sample or batch of sketches."
    )
    max_decoded_mb: int = Field(
        default=128, ge=1, description="What rows may decode to, beside 100 times their body."
    )
    max_sums_mb: int = Field(
        default=512, ge=1, description="One request's sums, over all its periods and groups."
    )
    stall_seconds: float = Field(default=60, gt=0, description="Give up on a silent upload.")
    job_lease_seconds: float = Field(
        default=30, gt=0, description="A job whose process is silent this long has failed."
    )
    shutdown_seconds: int = Field(default=30, ge=1, description="Time for requests to finish.")
    webhook: Names = Field(
        default=[], repr=False, description="Send alarms here: NAME=URL. It can be repeated."
    )
    webhook_secret: str | None = Field(
        default=None,
        repr=False,
        description="Signs alarms. For several webhooks, 'NAME=SECRET NAME=SECRET'. Safer in the "
        "environment.",
    )
    monitor_seconds: float = Field(default=5, gt=0, description="How often monitors look for work.")
    log_level: Literal["info", "warning", "error"] = Field(
        default="info", description="At info, each request is logged."
    )

    @model_validator(mode="after")
    def _check_no_auth(self) -> Self:
        if self.no_auth and not is_loopback(self.host):
            raise ValueError(
                f"no_auth is for loopback only, and would open the store to anyone on {self.host}; "
                "leave it out, and use the token that the service prints"
            )
        return self

    @model_validator(mode="after")
    def _check_webhooks(self) -> Self:
        if len(set(self.webhook_keys.values()) - {b""}) < len(self.webhook_addresses):
            raise ValueError(
                "a webhook needs webhook_secret, with which each alarm is signed; for several, "
                "give each its own, as 'NAME=SECRET NAME=SECRET'"
            )
        return self

    @property
    def webhook_addresses(self) -> dict[str, str]:
        """Each webhook's URL, by its name."""
        addresses = {}
        for entry in self.webhook:
            named = re.fullmatch(r"(?:([\w.-]{1,64})=)?(https?://[!-~]+)", entry)
            # The message does not quote it, since a webhook's URL is often a secret.
            if not named or not _has_host(named[2]):
                raise ValueError("write each webhook as NAME=URL, with an http or https URL")
            if (name := named[1] or "default") in addresses:
                raise ValueError(f'two webhooks are named "{name}"; write each as NAME=URL')
            addresses[name] = named[2]
        return addresses

    @property
    def webhook_keys(self) -> dict[str, bytes]:
        """Each webhook's secret. Standard Webhooks writes its bytes in base64, after "whsec_"."""
        given, names = self.webhook_secret or "", self.webhook_addresses
        named = dict(each.partition("=")[::2] for each in given.split() if "=" in each)
        secrets = {name: named.get(name, given if len(names) == 1 else "") for name in names}
        return {
            name: base64.b64decode(text[6:]) if text.startswith("whsec_") else text.encode()
            for name, text in secrets.items()
        }

    @classmethod
    def _from_python(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in fields.items()
        }

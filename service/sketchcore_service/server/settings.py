"""What an operator can choose. Each field is a flag of `serve`, and a SKETCHCORE_* variable."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from sketchcore.records import Record


class Settings(Record):
    """The settings of one service process."""

    store: str = Field(min_length=1, description="A folder or s3:// URL that holds collections.")
    host: str = Field(default="127.0.0.1", description="Beyond loopback, tokens are required.")
    port: int = Field(default=8000, ge=0, le=65_535, description="0 picks a free port.")
    data_root: str | None = Field(
        default=None, description="The folder or s3:// URL that jobs may read; by default none."
    )
    scheduler: str | None = Field(
        default=None, description="A Dask scheduler for jobs; by default they run on threads."
    )
    heavy_workers: int = Field(default=2, ge=1, description="Decodes and comparisons at once.")
    heavy_queue: int = Field(default=8, ge=0, description="More that may wait; then 429.")
    max_jobs: int = Field(default=16, ge=1, description="Unfinished jobs; then 429.")
    cache_mb: int = Field(default=512, ge=1, description="Memory for sketches and coresets.")
    max_body_mb: int = Field(default=64, ge=1, description="The largest sketch file or JSON body.")
    max_rows_mb: int = Field(
        default=1024, ge=1, description="The largest body of rows, sample or batch of sketches."
    )
    stall_seconds: float = Field(default=60, gt=0, description="Give up on a silent upload.")
    job_lease_seconds: float = Field(
        default=30, gt=0, description="A job whose process is silent this long has failed."
    )
    shutdown_seconds: int = Field(default=30, ge=1, description="Time for requests to finish.")
    log_level: Literal["info", "warning", "error"] = Field(
        default="info", description="At info, each request is logged."
    )

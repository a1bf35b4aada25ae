"""Metrics and JSON logs. Neither holds a row's value, a body, a query string or a token."""

from __future__ import annotations

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

logger = logging.getLogger("sketchcore.service")


class Metrics:
    """Labels never hold a name that a user chose, so /metrics needs no token."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._counter("requests", "Requests answered.", "method", "route", "status")
        self.contributions = self._counter("submissions", "Acknowledged submissions.", "outcome")
        # Its steps are the exact sizes of the sites' pushes.
        self.for_readers = CollectorRegistry()
        self.rows = Counter(
            "sketchcore_rows", "Rows in new or replaced contributions.", registry=self.for_readers
        )
        self.jobs = self._counter("jobs", "Jobs that this process ran to an end.", "state")
        self.upkeep_failures = self._counter("upkeep_failures", "Failed background passes.")
        self.webhooks = self._counter("webhooks", "Attempts to send an alarm.", "outcome")
        self.open_alarms = Gauge(
            "sketchcore_open_alarms", "Unacknowledged, in the whole store.", registry=self.registry
        )
        self.unsent = Gauge(
            "sketchcore_unsent_notices", "Waiting for a webhook to accept.", registry=self.registry
        )
        self.seconds = Histogram(
            "sketchcore_request_seconds",
            "Time to answer.",
            ["method", "route"],
            registry=self.registry,
        )
        self.admitted = Gauge(
            "sketchcore_pool_requests", "Running or waiting.", ["pool"], registry=self.registry
        )

    def acknowledged(self, outcome: str, rows: int) -> None:
        self.contributions.labels(outcome).inc()
        self.rows.inc(rows)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"sketchcore_{name}", meaning, labels, registry=self.registry)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote a row, so only its kind and place are logged.
            frames = traceback.extract_tb(error.__traceback__)
            line["exception"] = type(error).__name__
            line["trace"] = [f"{Path(f.filename).name}:{f.lineno} {f.name}" for f in frames]
        return json.dumps(line)


def log_as_json(level: str) -> None:
    """Send the process's logs to standard error, one JSON object a line."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    # Dask's messages quote the arguments and exceptions of failed tasks.
    handler.addFilter(lambda record: not record.name.startswith("distributed"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sketchcore").setLevel(level.upper())
    logging.captureWarnings(True)

"""Sending alarms to the addresses that the operator named at start-up, and to no others.

The headers follow Standard Webhooks (standardwebhooks.com), and `text` is what Slack shows.
An address can hold a secret, so only its name is ever stored, logged or shown.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

import httpx

from sketchcore.sketching import span_of, zone_named
from sketchcore.storage import Collection, Notice
from sketchcore_service.schemas import is_loopback
from sketchcore_service.server.monitoring import Metrics, logger
from sketchcore_service.server.settings import Settings

TIMEOUT_SECONDS = 10
REASONS_IN_TEXT = 5
# Slack allows a webhook about one message a second, with short bursts.
MOST_AT_ONCE = 10
LONGEST_PAUSE_SECONDS = 86_400


def body_of(collection: str, notice: Notice, zone: ZoneInfo) -> bytes:
    alarm, is_raised = notice.alarm, notice.alarm.state != "resolved"
    place = " / ".join(filter(None, (collection, alarm.monitor, alarm.member)))
    start, end = alarm.start.astimezone(zone), alarm.end.astimezone(zone)
    if all(span_of(each, "day", zone)[0] == each for each in (alarm.start, alarm.end)):
        window = " to ".join(map(str, sorted({start.date(), end.date() - timedelta(days=1)})))
    else:
        window = f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"
    lines = [f"{'Alarm' if is_raised else 'Resolved'}: {place}, {window} ({zone.key})"]
    lines += [f"• {reason.message}" for reason in alarm.reasons[:REASONS_IN_TEXT] if is_raised]
    # Names come from users' tables. In Slack, <...> would be a link or a mention.
    text = "\n".join(" ".join(line.split())[:500] for line in lines)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    content = {
        "text": text,
        "unfurl_links": False,
        "id": notice.id,
        "type": "alarm.raised" if is_raised else "alarm.resolved",
        "collection": collection,
        "alarm": alarm.model_dump(mode="json"),
    }
    return json.dumps(content).encode()


def _pause_of(retry_after: str) -> float:
    """Read a Retry-After header, which holds seconds or a date."""
    seconds = float(retry_after) if retry_after.isdecimal() else 0.0
    with suppress(ValueError, TypeError, OverflowError):
        seconds = (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 0), LONGEST_PAUSE_SECONDS)


class Webhooks:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._addresses, self._keys = settings.webhook_addresses, settings.webhook_keys
        self._metrics = metrics
        self.names, self.gone = sorted(self._addresses), list[str]()
        # A pause holds for every collection. The store has it for the other processes.
        self._paused = dict.fromkeys(self.names, 0.0)

    def send_due(self, collection: Collection, name: str) -> None:
        for _ in range(MOST_AT_ONCE):
            is_stopped = name in self.gone or time.monotonic() < self._paused[name]
            if is_stopped or (notice := collection.monitors.claim(name)) is None:
                return
            zones = {each.name: each.settings.zone for each in collection.monitors.all()}
            zone = zone_named(zones.get(notice.alarm.monitor) or collection.split.zone)
            outcome, pause = self._post(name, notice.id, body_of(collection.ref.name, notice, zone))
            accepted = isinstance(outcome, int) and 200 <= outcome < 300
            self._paused[name] = time.monotonic() + pause
            self.gone += [name] * (outcome == 410)
            collection.monitors.report(notice, accepted=accepted, pause=timedelta(seconds=pause))
            self._metrics.webhooks.labels("accepted" if accepted else "failed").inc()
            if not accepted:
                fields = {"webhook": name, "attempt": notice.attempts, "outcome": outcome}
                logger.warning("webhook", extra={"fields": fields})
                return

    def _post(self, name: str, id: str, body: bytes) -> tuple[int | str, float]:
        """Return the status or the kind of failure, and any pause. No redirect is followed."""
        sent = str(int(time.time()))
        signature = hmac.digest(self._keys[name], f"{id}.{sent}.".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        url = httpx.URL(self._addresses[name])
        try:
            with httpx.stream(
                "POST",
                url,
                content=body,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                # A proxy named in the environment cannot reach this machine's loopback.
                trust_env=not is_loopback(url.host),
            ) as response:
                return response.status_code, _pause_of(response.headers.get("retry-after", ""))
        except httpx.HTTPError as error:
            return type(error).__name__, 0

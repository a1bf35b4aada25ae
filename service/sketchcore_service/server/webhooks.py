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

import httpx

from sketchcore.storage import Collection, Notice
from sketchcore_service.schemas import is_loopback
from sketchcore_service.server.monitoring import Metrics, logger
from sketchcore_service.server.settings import Settings

TIMEOUT_SECONDS = 10
REASONS_IN_TEXT = 5
# Slack allows a webhook about one message a second, with short bursts.
MOST_AT_ONCE = 10


def body_of(collection: str, notice: Notice) -> bytes:
    alarm, is_raised = notice.alarm, notice.alarm.state != "resolved"
    place = " / ".join(filter(None, (collection, alarm.monitor, alarm.member)))
    window = f"{alarm.start:%Y-%m-%d %H:%M} to {alarm.end:%Y-%m-%d %H:%M} UTC"
    lines = [f"{'Alarm' if is_raised else 'Resolved'}: {place}, {window}"]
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


class Webhooks:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._addresses, self._key = settings.webhook_addresses, settings.webhook_key
        self._metrics = metrics
        self.names = sorted(self._addresses)

    def send_due(self, collection: Collection, name: str) -> None:
        for _ in range(MOST_AT_ONCE):
            if (notice := collection.monitors.claim(name)) is None:
                return
            outcome = self._post(
                self._addresses[name], notice.id, body_of(collection.ref.name, notice)
            )
            accepted = isinstance(outcome, int) and 200 <= outcome < 300
            collection.monitors.report(notice, accepted=accepted)
            self._metrics.webhooks.labels("accepted" if accepted else "failed").inc()
            if not accepted:
                fields = {"webhook": name, "attempt": notice.attempts, "outcome": outcome}
                logger.warning("webhook", extra={"fields": fields})
                return

    def _post(self, address: str, id: str, body: bytes) -> int | str:
        """Return the status, or the kind of failure. No redirect is followed, and no body read."""
        sent = str(int(time.time()))
        signature = hmac.digest(self._key, f"{id}.{sent}.".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": sent,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        url = httpx.URL(address)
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
                return response.status_code
        except httpx.HTTPError as error:
            return type(error).__name__

"""Sends the outbox to the operator's address, signed as Standard Webhooks says. No job or request waits for it."""

import asyncio
import json
import logging
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import httpx
from standardwebhooks import Webhook

from onnxfit import __version__
from onnxfit.core.errors import Problem, one_line
from onnxfit.store import outbox
from onnxfit.store.records import Delivery, now
from onnxfit.store.store import Store

logger = logging.getLogger(__name__)
POLL_SECONDS = 1
_ANSWER_SECONDS = 15
_HOLD = timedelta(seconds=2 * _ANSWER_SECONDS)
_AT_ONCE = 8
_LONGEST_WAIT_SECONDS = 3600
_MOST_TRIES = 84
"""With the waits between them, they take three days."""
_LEAST_SECRET_BYTES = 24


@dataclass(frozen=True)
class WebhookSettings:
    url: str = field(repr=False)
    """It may hold a token, so it is in no message."""
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        if not _is_web_address(self.url):
            raise Problem("invalid_setting", "A webhook needs a `--webhook-url` such as https://HOST/PATH.")
        if len(_key_of(self.secret)) < _LEAST_SECRET_BYTES:
            needed = f"A webhook needs a `--webhook-secret` of {_LEAST_SECRET_BYTES} bytes or more, in base64."
            raise Problem("invalid_setting", f"{needed} `echo whsec_$(openssl rand -base64 32)` makes one.")


def _is_web_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16


def _key_of(secret: str) -> bytes:
    """The library would skip what is not base64, and sign with a key that the receiver may read otherwise."""
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        return b""


class WebhookSender:
    def __init__(self, store: Store, settings: WebhookSettings) -> None:
        self._store = store
        self._url = settings.url
        self._signer = Webhook(settings.secret)
        self._tls = httpx.create_ssl_context()

    def send_due(self) -> None:
        while due := outbox.claim_due(self._store, _AT_ONCE, _HOLD):
            for delivery, failure in zip(due, asyncio.run(self._send_all(due)), strict=True):
                self._settle(delivery, failure)

    async def _send_all(self, due: Sequence[Delivery]) -> list[str | None]:
        async with httpx.AsyncClient(verify=self._tls, follow_redirects=False, timeout=None) as client:
            return await asyncio.gather(*(self._send(client, delivery) for delivery in due))

    async def _send(self, client: httpx.AsyncClient, delivery: Delivery) -> str | None:
        """Return why the message was not accepted, or None. The answer's body is never read."""
        body = json.dumps(delivery.payload)
        sent_at = now()
        headers = {
            "content-type": "application/json",
            "user-agent": f"onnxfit/{__version__}",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": self._signer.sign(delivery.id, sent_at, body),
        }
        try:
            # httpx's own timeout starts anew with each byte.
            async with asyncio.timeout(_ANSWER_SECONDS):
                async with client.stream("POST", self._url, content=body, headers=headers) as response:
                    return None if response.is_success else f"it answered {response.status_code}"
        except TimeoutError:
            return f"it did not answer within {_ANSWER_SECONDS} s"
        except httpx.HTTPError as error:
            return one_line(error)

    def _settle(self, delivery: Delivery, failure: str | None) -> None:
        fields = {"fields": {"job_id": delivery.payload["data"]["id"], "webhook_id": delivery.id}}
        if failure is None:
            outbox.remove(self._store, delivery.id)
            logger.info("The webhook's receiver accepted %s", delivery.payload["type"], extra=fields)
        elif delivery.tries >= _MOST_TRIES:
            outbox.remove(self._store, delivery.id)
            logger.error("The webhook is given up after %d tries: %s", delivery.tries, failure, extra=fields)
        else:
            seconds = min(2 ** (delivery.tries - 1), _LONGEST_WAIT_SECONDS)
            outbox.postpone(self._store, delivery.id, timedelta(seconds=seconds))
            logger.warning("The webhook is sent again in %d s: %s", seconds, failure, extra=fields)

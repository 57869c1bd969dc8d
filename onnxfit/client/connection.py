"""Requests to one service: what is tried again, and how a failure becomes a `ClientError`."""

import ipaddress
import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from onnxfit import __version__
from onnxfit.client.errors import ClientError
from onnxfit.client.results import Failure, Page
from onnxfit.core.errors import one_line

T = TypeVar("T")
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 3.0
_FIRST_CONTACT_SECONDS = 1.0
"""An address that has never answered is more likely wrong than away."""
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_FROM_A_GATEWAY = (429, 502, 503, 504)
_log = logging.getLogger("onnxfit.client")


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, retry_seconds: float) -> None:
        address = _parse_url(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self.patient = httpx.Timeout(timeout, read=None)
        """For requests that the service answers only once it has checked every row."""
        self.http = httpx.Client(
            base_url=address,
            headers={"User-Agent": f"onnxfit/{__version__}"} | _authorization(api_key),
            timeout=timeout,
            trust_env=not _is_this_machine(address.host),  # a proxy cannot reach it
        )
        self._retry_seconds = retry_seconds
        self._reached = False

    def get(self, kind: type[T], path: str, *, deadline: float = math.inf, **query: str | int | None) -> T:
        given = {key: value for key, value in query.items() if value is not None}
        return self.parse(kind, self.send("GET", path, repeatable=True, deadline=deadline, params=given))

    def listed(self, kind: type[Page[T]], path: str, **query: str | None) -> Iterator[T]:
        """Yield every entry of a list. Its pages are fetched as they are needed."""
        cursor = None
        while True:
            page = self.get(kind, path, deadline=math.inf, cursor=cursor, **query)
            yield from page.data
            if not (cursor := page.next_cursor):
                return

    def send(
        self, method: str, path: str, *, repeatable: bool, deadline: float = math.inf, **request: Any
    ) -> httpx.Response:
        def attempt() -> httpx.Response:
            return self.checked(self.http.request(method, path, **request))

        return self.retrying(attempt, repeatable=repeatable, deadline=deadline)

    def retrying(self, attempt: Callable[[], T], *, repeatable: bool, deadline: float = math.inf) -> T:
        """A request that is not `repeatable` is only sent again if it cannot have had an effect."""
        pause = _FIRST_PAUSE_SECONDS
        give_up = None
        while True:
            try:
                return attempt()
            except httpx.RequestError as error:
                unsent = isinstance(error, _NOT_SENT)
                self._reached |= not unsent
                again = repeatable or unsent
                failure = self._unreachable(error, unsent)
                failure.__cause__ = error
            except ClientError as error:
                declined = error.status == 503 and error.code != "unexpected_response"
                again = declined or (repeatable and error.status in _FROM_A_GATEWAY)
                failure = error
            now = time.monotonic()
            first = give_up is None
            if give_up is None:
                seconds = self._retry_seconds if self._reached else min(self._retry_seconds, _FIRST_CONTACT_SECONDS)
                give_up = min(now + seconds, deadline)
            if not again or now >= give_up:
                raise failure
            if first and self._reached:
                _log.warning("%s Trying again for %.0f seconds.", failure.detail, give_up - now)
            time.sleep(min(pause * random.uniform(0.5, 1), give_up - now))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def checked(self, response: httpx.Response) -> httpx.Response:
        self._reached = True
        if response.is_success:
            return response
        try:
            problem = Failure.model_validate_json(response.read())
        except ValidationError:
            moved = f" It points to {response.headers['location']}." if "location" in response.headers else ""
            detail = f"{self.url} answered {response.status_code} {response.reason_phrase}, and not as onnxfit does."
            raise ClientError("unexpected_response", detail + moved, response.status_code) from None
        raise ClientError(
            problem.code,
            problem.detail,
            response.status_code,
            remedies=problem.remedies,
            setting=problem.setting,
            upload=problem.upload,
        )

    def parse(self, kind: type[T], response: httpx.Response) -> T:
        try:
            return TypeAdapter(kind).validate_json(response.content)
        except ValidationError as error:
            detail = f"The answer of {self.url} is not one of onnxfit's. Check the address."
            raise ClientError("unexpected_response", detail, response.status_code) from error

    def _unreachable(self, error: httpx.RequestError, unsent: bool) -> ClientError:
        what = f"Cannot reach {self.url}" if unsent else f"The connection to {self.url} broke"
        return ClientError("unreachable", f"{what}: {one_line(error).rstrip('.')}.")


def _parse_url(url: str) -> httpx.URL:
    url = url.strip()
    invalid = ClientError("invalid_url", f"{url!r} is not an address such as http://127.0.0.1:8000.")
    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
        address.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        raise invalid from None
    if address.scheme not in ("http", "https") or not address.host or (address.port or 0) > 65535:
        raise invalid
    return address.copy_with(query=None, fragment=None)


def _authorization(api_key: str | None) -> dict[str, str]:
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ClientError("invalid_api_key", "The API key has a character that is not printable ASCII. Copy it again.")
    return {"Authorization": f"Bearer {key}"} if key else {}


def _is_this_machine(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

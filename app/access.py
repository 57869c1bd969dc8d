"""Who may use the service. It is decided from the headers, before any of the body is read."""

import hashlib
import hmac
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fastapi import Request, Response

from app.errors import problem_response

COOKIE = "onnxfit_downloads"
MIN_KEY_LENGTH = 16
GUARDED = ("/v1", "/metrics")
_READING = ("GET", "HEAD")


@dataclass(frozen=True)
class Access:
    keys: Sequence[str] = field(default=(), repr=False)
    any_host: bool = False

    def refusal(self, request: Request) -> Response | None:
        if not request.scope["path"].startswith(GUARDED) or self.key_of(request):
            return None
        only_reads = request.method in _READING or (request.method, request.scope["path"]) == ("DELETE", "/v1/session")
        if self.keys and not (only_reads and self._has_cookie(request)):
            detail = "The service needs one of its API keys, in the header `Authorization: Bearer KEY`."
            response = problem_response(401, "unauthorized", detail)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if _is_from_another_site(request):
            return problem_response(403, "cross_site", "Pages of other sites may not use this service.")
        if not (self.keys or self.any_host or _is_loopback(request.headers.get("host", "localhost"))):
            # Another site can point its own name at 127.0.0.1, and then counts as the same origin.
            detail = (
                "Without API keys the service answers only as localhost. Use that name, or have its operator set keys."
            )
            return problem_response(403, "unknown_host", detail)
        return None

    def key_of(self, request: Request) -> str | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matching = [key for key in self.keys if _same(given.strip(), key)]
        return matching[0] if matching and scheme.lower() == "bearer" else None

    def _has_cookie(self, request: Request) -> bool:
        return any(_same(request.cookies.get(COOKIE, ""), cookie_for(key)) for key in self.keys)


def cookie_for(key: str) -> str:
    """Return the cookie for a key. It allows only reading, and does not give the key away."""
    return hmac.new(key.encode(), COOKIE.encode(), "sha256").hexdigest()


def _same(given: str, secret: str) -> bool:
    """Compare in a time that tells neither the secret nor its length."""
    return hmac.compare_digest(hashlib.sha256(given.encode()).digest(), hashlib.sha256(secret.encode()).digest())


def _is_from_another_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers.get("host", "").lower()


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or name.endswith(".localhost") or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False

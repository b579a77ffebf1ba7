"""Role-based access control for routes."""

import ipaddress
import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

from starlette.types import Scope

from mgat.settings import Settings
from mgat_service.http.keys import ADMIN_KEY_FILE, API_KEY_FILE, resolve_keys

Role = Literal["public", "shop", "personal", "admin"]
"""`public` needs no key. `shop` needs either key or, with `no_auth`, a local caller.
`personal` always needs one of the keys, and `admin` the admin key."""
Denial = tuple[int, str]
_ADMIN_KEY_HINT = f"It is MGAT_ADMIN_KEY or, by default, in {ADMIN_KEY_FILE} in the service's home."
_API_KEY_HINT = f"It is MGAT_API_KEY or, by default, in {API_KEY_FILE} in the service's home."
_PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-prefix"
    b" x-forwarded-proto x-forwarded-server x-real-ip x-client-ip true-client-ip cf-connecting-ip"
    b" x-original-uri x-envoy-external-address x-varnish".split()
)


def require_role[Endpoint: Callable[..., object]](role: Role) -> Callable[[Endpoint], Endpoint]:
    """Declare a route's role, below the router's decorator. A route without one is `admin`."""

    def set_role(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["role"] = role
        return endpoint

    return set_role


def is_loopback(host: str) -> bool:
    if host in ("localhost", "127.0.0.1"):
        return True
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class AccessPolicy:
    def __init__(self, settings: Settings) -> None:
        settings = resolve_keys(settings)
        assert settings.admin_key is not None
        self._api_key = settings.api_key.get_secret_value().encode() if settings.api_key else None
        self._admin_key = settings.admin_key.get_secret_value().encode()

    def check_access(self, role: Role, scope: Scope, headers: dict[bytes, bytes]) -> Denial | None:
        """Return the status code and message that deny the request, or None if it satisfies
        `role`."""
        key = headers.get(b"x-api-key") or headers.get(b"authorization", b"")
        key = key.removeprefix(b"Bearer ")
        if key and secrets.compare_digest(key, self._admin_key):
            return None
        if self._api_key is None:
            if reason := _check_local_caller(scope, headers, role):
                return 403, reason
            # A proxy on this machine can look just like a local program.
            if role in ("personal", "admin"):
                return 401, f"Send the admin key in the X-API-Key header. {_ADMIN_KEY_HINT}"
        elif role != "public":
            if not secrets.compare_digest(key, self._api_key):
                return 401, f"Send the API key in the X-API-Key header. {_API_KEY_HINT}"
            if role == "admin":
                return 403, f"This call needs the admin key. {_ADMIN_KEY_HINT}"
        return None


def _check_local_caller(scope: Scope, headers: dict[bytes, bytes], role: Role) -> str | None:
    """Return why a request is denied under `no_auth`, or None if it comes from a local program or
    the dashboard.

    A cross-site page is detected by `Origin` or `Sec-Fetch-Site`, and DNS rebinding by `Host`.
    """
    host = headers.get(b"host", b"localhost")
    # HTTP/1.0 is the only trace of a bare proxy_pass in an nginx that defaults to it.
    is_proxied = scope["http_version"] == "1.0" or not _PROXY_HEADERS.isdisjoint(headers)
    if is_proxied or not _is_loopback_request(host, scope["client"][0]):
        return (
            "With --no-auth, this service answers only direct HTTP/1.1 requests to localhost."
            " Behind a proxy, start it without --no-auth and send the API key."
        )
    is_cross_site = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
    origin = headers.get(b"origin")
    is_cross_origin = origin and origin.lower() != b"http://" + host.lower()
    if role != "public" and (is_cross_site or is_cross_origin):
        return "Pages of other sites may not call this service."
    return None


@lru_cache(maxsize=64)
def _is_loopback_request(host_header: bytes, client_address: str) -> bool:
    host = host_header.decode("latin-1").lower()
    hostname = host if host.endswith("]") else host.rsplit(":", 1)[0]
    return is_loopback(hostname) and is_loopback(client_address)

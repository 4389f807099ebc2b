"""Authorisation of requests that read frames or invoke actions."""

import hmac
import ipaddress
import os
import re
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from odonet_ros.errors import InputError

DEFAULT_ADDRESS = "127.0.0.1"
# Not a ROS parameter, because parameters are published and recorded in bags.
TOKEN_VARIABLE = "ODONET_CONSOLE_TOKEN"


def resolve_token(bind_host: str) -> str:
    """Return the configured token; without one, "" on loopback and a random token elsewhere."""
    if not (token := os.environ.get(TOKEN_VARIABLE)):
        return "" if _is_loopback(bind_host) else secrets.token_urlsafe(16)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,128}", token):  # the error must not reveal the value
        raise InputError(f"{TOKEN_VARIABLE} must be 16 to 128 letters, digits, - or _")
    return token


def get_rejection_reason(headers: Mapping[str, str], token: str) -> str | None:
    """Return why a request with these headers is forbidden, or None if it is authorised."""
    host = headers.get("Host", "")
    # DNS rebinding: another site can resolve its own name to 127.0.0.1, but cannot know a token.
    if not token and not _is_loopback(parse_address(host)[0]):
        return "without a token, the host must be localhost or 127.0.0.1"
    if headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
        return "cross-origin requests are forbidden"
    # Required even without a token: cross-origin, this header needs a CORS preflight, which fails.
    scheme, _, supplied = headers.get("Authorization", "").partition(" ")
    if scheme != "Bearer" or (token and not hmac.compare_digest(supplied.encode(), token.encode())):
        return "open the complete URL that the console printed, with its token"
    return None


def parse_address(address: str) -> tuple[str, int | None]:
    """Split HOST or HOST:PORT. The returned host is "" if `address` is invalid."""
    try:
        parts = urlsplit(f"//{address}")
        is_valid = parts.netloc == address and "@" not in address and not address.isdecimal()
        return (parts.hostname or "") if is_valid else "", parts.port
    except ValueError:
        return "", None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

"""Where a rule finds the identity in a request."""

import re
from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

_HEADER_NAME = re.compile(r"[a-z0-9!#$%&'*+.^_`|~-]+")


class KeySource(NamedTuple):
    """A kind of identity, and the function that reads its value from a request."""

    kind: str
    read: Callable[[Any], Any]


_BY_IP = KeySource("ip", attrgetter("client.identity"))


def by_ip() -> KeySource:
    """One quota for each client address. This is the default."""
    return _BY_IP


def by_user(user_id: Callable[[Any], Any] | None = None) -> KeySource:
    """One quota for each authenticated user, whose id the callback `user_id` may supply."""
    return KeySource("user", user_id or attrgetter("user_id"))


def by_path() -> KeySource:
    """One quota for each path, shared by all callers."""
    return KeySource("path", attrgetter("path"))


def by_header(name: str) -> KeySource:
    """One quota for each value of a header. The value is hashed."""
    lower = str(name).strip().lower()
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(lower):
        raise ValueError(f"{name!r} is not a header name")
    return KeySource(f"header.{lower}", methodcaller("raw_header", lower.encode()))


def as_source(key: KeySource | Callable[..., Any]) -> KeySource:
    if isinstance(key, KeySource):
        return key
    if key in (by_ip, by_user, by_path):
        return as_source(key())
    if key is by_header or not callable(key):
        raise ValueError(
            f"key must be by_ip, by_user, by_path, by_header(name) or a callback, not {key!r}"
        )
    return KeySource("id", key)

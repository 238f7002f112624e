"""Where a rule finds the identity in a request."""

from collections.abc import Callable, Mapping
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple, TypeAlias

from . import _core
from ._identity import IdentityValue

_ID_FIELDS = ("id", "pk", "identity", "sub", "username")


class KeySource(NamedTuple):
    """A kind of identity, and the function that reads its value from a request."""

    kind: str
    read: Callable[[Any], Any]


Key: TypeAlias = KeySource | Callable[..., Any]

BY_IP = KeySource("ip", attrgetter("client.identity"))
BY_USER = KeySource("user", attrgetter("user"))
_BY_PATH = KeySource("path", attrgetter("path"))


def by_ip() -> KeySource:
    """One quota for each client address. This is the default."""
    return BY_IP


def by_user(user: Callable[[Any], Any] | None = None) -> KeySource:
    """One quota for each authenticated user. The callback may supply the user, or its id."""
    return KeySource("user", user) if user else BY_USER


def by_path() -> KeySource:
    """One quota for each path, shared by all callers."""
    return _BY_PATH


def by_header(name: str) -> KeySource:
    """One quota for each value of a header. The value is hashed."""
    lower = _core.header_name(name)
    return KeySource(f"header.{lower}", methodcaller("raw_header", lower))


def as_source(key: Key) -> KeySource:
    if isinstance(key, KeySource):
        return key
    if key in (by_ip, by_user, by_path):
        return as_source(key())
    if key is by_header or not callable(key):
        raise ValueError(
            f"key must be by_ip, by_user, by_path, by_header(name) or a callback, not {key!r}"
        )
    return KeySource("id", key)


def id_of(user: Any) -> IdentityValue | None:
    """The id of whatever an application keeps as its user, or `None` for an anonymous one."""
    if user is None or user is False or user == {}:
        return None
    if isinstance(user, IdentityValue):
        return user
    if _field(user, "is_authenticated") is False:
        return None
    for name in _ID_FIELDS:
        if (found := _field(user, name)) not in (None, ""):
            return str(found)
    if callable(get_id := _field(user, "get_id")):  # All that Flask-Login asks of a user.
        return str(get_id())
    raise TypeError(
        f"the user, a {type(user).__name__}, has none of {', '.join(_ID_FIELDS)}: "
        "use by_user(callback) to say where its id is"
    )


def _field(user: Any, name: str) -> Any:
    try:
        return user.get(name) if isinstance(user, Mapping) else getattr(user, name, None)
    except NotImplementedError:  # Starlette's BaseUser leaves `identity` to subclasses.
        return None

"""The view of an ASGI request that rules and their callbacks get."""

import sys
from collections.abc import Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from ._address import AddressResolver, Client
from ._keys import IdentityValue

Scope: TypeAlias = MutableMapping[str, Any]


def client_of(scope: Scope, resolver: AddressResolver) -> Client:
    forwarded_for = []
    for name, value in scope["headers"]:
        if name == b"x-forwarded-for":
            forwarded_for.append(value.decode("latin-1"))
    peer = scope.get("client")
    return resolver.resolve(peer[0] if peer else None, forwarded_for, scope.get("server"))


def is_preflight(headers: Mapping[str, str]) -> bool:
    """For an `OPTIONS` request. One with a body is no browser's, and may be a call in disguise."""
    has_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"
    return "origin" in headers and "access-control-request-method" in headers and not has_body


def id_of(user: Any) -> Any:
    """The id of whatever an application stores as its user, or `None` for an anonymous one."""
    if user is None or isinstance(user, IdentityValue):
        return user
    if not getattr(user, "is_authenticated", True):
        return None
    if isinstance(user, Mapping):
        found = user.get("id")
    else:
        found = getattr(user, "id", None)
        if found is None:
            try:
                found = getattr(user, "identity", None)
            except NotImplementedError:  # Starlette's BaseUser leaves it to subclasses.
                found = getattr(user, "username", None)
    return None if found is None else str(found)


class Headers(Mapping[str, str]):
    """The first value of each header, under its name in any letter case."""

    def __init__(self, scope: Scope) -> None:
        self._values: dict[str, str] = {}
        for name, value in scope["headers"]:
            self._values.setdefault(name.decode("latin-1").lower(), value.decode("latin-1"))

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class Request:
    """A request without its body. `request["path"]` and `request.get()` read the ASGI scope.

    Under Starlette it also has `app`, `url`, `cookies`, `session` and the rest of a connection.
    """

    __slots__ = ("client", "scope")

    def __init__(self, scope: Scope, client: Client) -> None:
        self.scope = scope
        self.client = client

    def __getattr__(self, name: str) -> Any:
        starlette = sys.modules.get("starlette.requests")
        if starlette is None or name.startswith("_") or name in self.__slots__:
            raise AttributeError(f"the request has no attribute {name!r}")
        return getattr(starlette.HTTPConnection(self.scope), name)

    def __getitem__(self, name: str) -> Any:
        return self.scope[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.scope.get(name, default)

    @property
    def method(self) -> str:
        return str(self.scope.get("method", "GET"))

    @property
    def path(self) -> str:
        return str(self.scope["path"])

    @property
    def address(self) -> str:
        """The client address, as it stands in keys."""
        return self.client.address

    @property
    def headers(self) -> Mapping[str, str]:
        return Headers(self.scope)

    @property
    def query_params(self) -> Mapping[str, str]:
        query = self.scope.get("query_string", b"").decode("latin-1")
        return dict(parse_qsl(query, keep_blank_values=True))

    @property
    def path_params(self) -> Mapping[str, Any]:
        """Empty in a middleware, which runs before routing."""
        return dict(self.scope.get("path_params", {}))

    @property
    def state(self) -> SimpleNamespace:
        """A copy of what earlier middleware and dependencies put in `request.state`."""
        return SimpleNamespace(**self.scope.get("state", {}))

    @property
    def user(self) -> Any:
        """`request.state.user`, or else the user that authentication middleware set."""
        user = self.scope.get("state", {}).get("user")
        return self.scope.get("user") if user is None else user

    @property
    def user_id(self) -> Any:
        return id_of(self.user)

    def raw_header(self, lower_name: bytes) -> bytes | None:
        for name, value in self.scope["headers"]:
            if name == lower_name:
                return bytes(value).strip()
        return None

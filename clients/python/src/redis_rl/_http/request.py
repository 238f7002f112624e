"""The view of a request that guards and callbacks get, over an ASGI scope or a WSGI environ."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from .address import AddressResolver, Client

Scope: TypeAlias = MutableMapping[str, Any]


class Headers(Mapping[str, str]):
    """The first value of each header, under its name in any letter case."""

    def __init__(self, lines: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, str] = {}
        for name, value in lines:
            self._values.setdefault(name.lower(), value)

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class BaseRequest(ABC):
    """What a guard needs of a request. Other attributes are those of the framework's own."""

    __slots__ = ("client",)

    client: Client

    @property
    @abstractmethod
    def method(self) -> str: ...

    @property
    @abstractmethod
    def path(self) -> str:
        """Percent-decoded, without the query."""

    @property
    def path_in_application(self) -> str:
        """The path without the prefix at which the application is mounted."""
        return self.path

    @property
    @abstractmethod
    def user(self) -> Any: ...

    @property
    def has_login_session(self) -> bool:
        """Whether a session holds the user, so that one who appears later has just logged in."""
        return False

    @property
    def address(self) -> str:
        """The client address, as it stands in keys."""
        return self.client.address

    @abstractmethod
    def find_client(self, resolver: AddressResolver) -> Client: ...

    @abstractmethod
    def raw_header(self, lower_name: str) -> bytes | None:
        """The first value of a header."""

    @property
    def is_preflight(self) -> bool:
        """Whether this is a CORS preflight. A browser's has no body, so one with a body counts."""
        header = self.raw_header
        return (
            self.method == "OPTIONS"
            and header("origin") is not None
            and header("access-control-request-method") is not None
            and header("transfer-encoding") is None
            and header("content-length") in (None, b"", b"0")
        )

    def _native(self) -> Any:
        return None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "client" or (native := self._native()) is None:
            raise AttributeError(f"the request has no attribute {name!r}")
        return getattr(native, name)


class ASGIRequest(BaseRequest):
    """A request without its body. `request["path"]` and `request.get()` read the ASGI scope.

    Under Starlette it also has `app`, `url`, `cookies`, `session` and the rest of a connection.
    """

    __slots__ = ("scope",)

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def __getitem__(self, name: str) -> Any:
        return self.scope[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.scope.get(name, default)

    @property
    def method(self) -> str:
        method: str = self.scope.get("method", "GET")
        return method

    @property
    def path(self) -> str:
        return str(self.scope["path"])

    @property
    def path_in_application(self) -> str:
        path, root = self.path, self.scope.get("root_path", "")
        return path[len(root) :] if root and path.startswith(root + "/") else path

    @property
    def headers(self) -> Mapping[str, str]:
        return Headers((n.decode("latin-1"), v.decode("latin-1")) for n, v in self.scope["headers"])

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

    def find_client(self, resolver: AddressResolver) -> Client:
        scope = self.scope
        lines: dict[str, str] = {}
        for name, value in scope["headers"]:
            if name in resolver.raw_names:
                name, value = name.decode(), value.decode("latin-1")
                lines[name] = f"{lines[name]},{value}" if name in lines else value
        peer = scope.get("client")
        return resolver.resolve(peer[0] if peer else None, lines, scope.get("server"))

    def raw_header(self, lower_name: str) -> bytes | None:
        wanted = lower_name.encode()
        for name, value in self.scope["headers"]:
            if name == wanted:
                return bytes(value).strip()
        return None

    def _native(self) -> Any:
        starlette = sys.modules.get("starlette.requests")
        return starlette and starlette.HTTPConnection(self.scope)


class EnvironRequest(BaseRequest):
    """A request whose headers are in a WSGI environ, or in Django's copy of one."""

    __slots__ = ("environ",)

    def __init__(self, environ: MutableMapping[str, Any]) -> None:
        self.environ = environ

    @property
    def method(self) -> str:
        return str(self.environ["REQUEST_METHOD"]).upper()

    @property
    def path(self) -> str:
        return self._decoded("SCRIPT_NAME") + self.path_in_application

    @property
    def path_in_application(self) -> str:
        return self._decoded("PATH_INFO") or "/"

    def find_client(self, resolver: AddressResolver) -> Client:
        environ = self.environ
        lines = {n: environ[v] for n in resolver.names if (v := _variable(n)) in environ}
        return resolver.resolve(environ.get("REMOTE_ADDR"), lines)

    def raw_header(self, lower_name: str) -> bytes | None:
        value: str | None = self.environ.get(_variable(lower_name))
        return None if value is None else value.encode("latin-1", "backslashreplace").strip()

    def _decoded(self, variable: str) -> str:
        return str(self.environ.get(variable, "")).encode("latin-1").decode("utf-8", "replace")


@cache
def _variable(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_LENGTH", "CONTENT_TYPE") else f"HTTP_{name}"

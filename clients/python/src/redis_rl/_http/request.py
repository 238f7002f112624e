"""The view of a request that guards and callbacks get, over an ASGI scope or a WSGI environ."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import parse_qsl

from .._core import Guard, Record, Visit
from .._identity import Identity, ready_identity

logger = logging.getLogger("redis_rl")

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


class Client(NamedTuple):
    address: str
    identity: Identity

    @property
    def host(self) -> str:
        """The address under Starlette's name, since key callbacks often read `client.host`."""
        return self.address


class BaseRequest(ABC):
    """What a guard needs of a request. Other attributes are those of the framework's own."""

    __slots__ = ("_visit",)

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
        return self._visit.address

    @property
    def client(self) -> Client:
        return Client(self.address, ready_identity(self._visit.identity))

    def visit(self, guard: Guard, record: Record, is_around: bool) -> Visit:
        """Guards further in use the address that one around the application has found."""
        paths = (self.path, self.path_in_application) if guard.reads_path else None
        visit = self._visit = guard.visit(record, is_around, paths, *self.head())
        if visit.notice is not None:
            logger.warning("%s", visit.notice)
        return visit

    @abstractmethod
    def head(self) -> tuple[Any, ...]:
        """The method, the headers, the peer's address and, where that is lacking, the server's."""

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

    def head(self) -> tuple[Any, ...]:
        scope = self.scope
        if peer := scope.get("client"):
            return scope.get("method", "GET"), scope["headers"], peer[0]
        return self.method, scope["headers"], None, (scope.get("server") or [None])[0]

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

    def head(self) -> tuple[Any, ...]:
        return self.method, self.environ, self.environ.get("REMOTE_ADDR")

    def _decoded(self, variable: str) -> str:
        return str(self.environ.get(variable, "")).encode("latin-1").decode("utf-8", "replace")

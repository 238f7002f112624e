"""Rate limiting for any WSGI application."""

from collections.abc import Callable, Iterable, Mapping
from http.client import responses
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import parse_qsl

from ._http.blocking import WatchedBody
from ._http.guard import Guard, GuardOptions
from ._http.request import EnvironRequest, Headers
from ._http.state import state_of, with_headers
from ._limiter import Limiter
from ._network.blocking import run
from ._rule import Rules

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["RateLimitMiddleware", "Request"]

_App: TypeAlias = Callable[[dict[str, Any], Any], Iterable[bytes]]


class Request(EnvironRequest):
    """What callbacks get: `method`, `path`, `headers`, `query_params`, `address` and `environ`."""

    __slots__ = ()

    @property
    def user(self) -> Any:
        return self.environ.get("REMOTE_USER")

    @property
    def headers(self) -> Mapping[str, str]:
        return Headers(
            (name.removeprefix("HTTP_").replace("_", "-"), value)
            for name, value in self.environ.items()
            if name.startswith(("HTTP_", "CONTENT_"))
        )

    @property
    def query_params(self) -> Mapping[str, str]:
        return dict(parse_qsl(self.environ.get("QUERY_STRING", ""), keep_blank_values=True))


class RateLimitMiddleware:
    """Limits every request. The decision is in `environ["redis_rl.decision"]`."""

    def __init__(
        self, app: _App, *, limiter: Limiter, rules: Rules, **options: "Unpack[GuardOptions]"
    ) -> None:
        self.app = app
        self._guard = Guard(limiter, Limiter, rules, options)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        state = state_of(environ)
        state.is_watched = True

        def start(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            if state.refund_tests:
                run(state.responded(int(status[:3])))
            return start_response(status, with_headers(state.record, headers, False), *error)

        decision = environ["redis_rl.decision"] = run(self._guard.decide(Request(environ), state))
        body: Iterable[bytes] = []
        try:
            if decision is None or decision.allowed:
                body = self.app(environ, start)
            else:
                status, content, fields = run(self._guard.refuse(decision))
                fields["content-length"] = str(len(content))
                start(f"{status} {responses.get(status, 'Refused')}", list(fields.items()))
                body = [content]
        except Exception:
            run(state.responded(500))
            raise
        finally:
            if isinstance(body, list | tuple):
                run(state.end())
        return WatchedBody(body, state) if state.needs_end else body
